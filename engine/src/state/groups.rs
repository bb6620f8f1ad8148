//! Services and controllers, whose selectors say which pods default spreading keeps apart.

use foldhash::HashMap;

use super::selector_index::SelectorIndex;
use crate::model::{Footprint, GroupKind, NamespacedName, Pod, Selector};
use crate::plugins::topology_spread;

#[derive(Default)]
pub struct Groups {
    selectors: HashMap<(GroupKind, NamespacedName), Selector>,
    services: SelectorIndex<NamespacedName>,
}

impl Groups {
    pub fn names(&self, kind: GroupKind) -> impl Iterator<Item = &NamespacedName> {
        self.selectors.keys().filter(move |key| key.0 == kind).map(|key| &key.1)
    }

    /// An empty selector removes the group. Returns whether anything changed.
    pub fn set(&mut self, kind: GroupKind, id: NamespacedName, selector: Selector) -> bool {
        let key = (kind, id);
        if self.selectors.get(&key).map_or(selector.is_empty(), |old| *old == selector) {
            return false;
        }
        if let Some(old) = self.selectors.remove(&key).filter(|_| kind == GroupKind::Service) {
            self.services.remove(&old, &key.1);
        }
        if !selector.is_empty() {
            if kind == GroupKind::Service {
                self.services.insert(&selector, key.1.clone());
            }
            self.selectors.insert(key, selector);
        }
        true
    }

    /// The selectors of the Services that select a pod.
    pub fn services_of<'a>(&'a self, pod: &'a Footprint) -> impl Iterator<Item = &'a Selector> {
        (self.services.candidates(&pod.labels))
            .filter(|id| id.namespace == pod.namespace)
            .filter_map(|id| self.selectors.get(&(GroupKind::Service, id.clone())))
            .filter(|selector| selector.matches(&pod.labels))
    }

    pub fn default_selector(&self, pod: &Pod) -> Selector {
        let controller = pod.demand.controller.as_ref().and_then(|(kind, name)| {
            let id = NamespacedName::new(pod.footprint.namespace.clone(), name.clone());
            Some((*kind, self.selectors.get(&(*kind, id))?))
        });
        topology_spread::default_selector(self.services_of(&pod.footprint), controller)
    }
}
