//! Finds the selectors that may match a set of labels without trying them all.

use berth_policy::selector::{Operator, Requirement};
use foldhash::HashMap;

use crate::model::{Labels, Name, Selector};

/// Each selector is filed under the labels that satisfy one of its `In` requirements.
pub struct SelectorIndex<T> {
    anchored: HashMap<(Name, Name), Vec<T>>,
    unanchored: Vec<T>,
}

impl<T> Default for SelectorIndex<T> {
    fn default() -> Self {
        Self { anchored: HashMap::default(), unanchored: Vec::new() }
    }
}

impl<T: Clone + PartialEq> SelectorIndex<T> {
    pub fn insert(&mut self, selector: &Selector, item: T) {
        // The least crowded anchor is likely the most selective.
        let crowd = |anchor: &&Requirement| -> usize {
            labels_of(anchor).filter_map(|label| self.anchored.get(&label)).map(Vec::len).sum()
        };
        match anchors(selector).min_by_key(crowd) {
            Some(anchor) => labels_of(anchor).for_each(|label| {
                let items = self.anchored.entry(label).or_default();
                // A requirement may repeat a value.
                if items.last() != Some(&item) {
                    items.push(item.clone());
                }
            }),
            None => self.unanchored.push(item),
        }
    }

    pub fn remove(&mut self, selector: &Selector, item: &T) {
        self.unanchored.retain(|other| other != item);
        for label in anchors(selector).flat_map(labels_of) {
            if let Some(items) = self.anchored.get_mut(&label) {
                items.retain(|other| other != item);
                if items.is_empty() {
                    self.anchored.remove(&label);
                }
            }
        }
    }

    /// Every item whose selector matches, once each, and some others.
    pub fn candidates<'a>(&'a self, labels: &'a Labels) -> impl Iterator<Item = &'a T> {
        labels.iter().filter_map(|label| self.anchored.get(label)).flatten().chain(&self.unanchored)
    }
}

pub fn anchors(selector: &Selector) -> impl Iterator<Item = &Requirement> {
    selector.requirements().iter().filter(|requirement| requirement.operator == Operator::In)
}

pub fn labels_of(anchor: &Requirement) -> impl Iterator<Item = (Name, Name)> {
    anchor.values.iter().map(|value| (anchor.key.clone(), value.clone()))
}
