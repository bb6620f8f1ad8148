//! This member's copy of the cluster, kept by the feed. Followers keep one too.

use std::hash::Hash;
use std::time::Instant;

use berth_cluster::Change;
use berth_engine::{ClusterState, Reasons};
use foldhash::HashSet;

use super::pods::Pods;
use super::queue::Retries;

pub struct Mirror {
    pub state: ClusterState,
    pub pods: Pods,
    /// The resourceVersion that the pod watch has reached.
    pub position: u64,
    /// Every kind has been listed.
    pub is_synced: bool,
    /// A list of pods has been asked for, and has not come.
    pub awaits_list: bool,
}

impl Mirror {
    pub fn new(retries: Retries) -> Self {
        Self {
            state: ClusterState::default(),
            pods: Pods::new(retries),
            position: 0,
            is_synced: false,
            awaits_list: false,
        }
    }

    /// Never during a round, which must see the cluster as the workers saw it.
    pub fn apply(&mut self, change: Change, now: Instant) {
        let Self { state, pods, .. } = self;
        let mut cured = Reasons::NONE;
        match change {
            Change::Pods { pods: list, position, requested } => {
                missing(pods.names(), list.iter().map(|pod| &pod.id))
                    .iter()
                    .for_each(|id| pods.remove(state, id));
                list.into_iter().for_each(|pod| pods.put(state, pod, now));
                self.position = position;
                self.awaits_list &= !requested;
            }
            Change::Pod(pod) => {
                self.position = self.position.max(pod.resource_version);
                pods.put(state, pod, now);
            }
            Change::PodDeleted { id, position } => {
                self.position = self.position.max(position);
                pods.remove(state, &id);
            }
            Change::PodBookmark { position } => self.position = self.position.max(position),
            Change::Nodes(list) => {
                for name in missing(state.node_names(), list.iter().map(|node| &node.name)) {
                    cured |= state.remove_node(&name);
                }
                list.into_iter().for_each(|node| {
                    pods.cures.node_changed(&node.name.clone(), state.put_node(node))
                });
            }
            Change::Node(node) => pods.cures.node_changed(&node.name.clone(), state.put_node(node)),
            Change::NodeDeleted(name) => cured = state.remove_node(&name),
            Change::Namespaces(list) => {
                for name in
                    missing(state.namespace_names(), list.iter().map(|namespace| &namespace.name))
                {
                    cured |= state.set_namespace(name, None);
                }
                list.into_iter()
                    .for_each(|it| cured |= state.set_namespace(it.name, Some(it.labels)));
            }
            Change::Namespace(namespace) => {
                cured = state.set_namespace(namespace.name, Some(namespace.labels))
            }
            Change::NamespaceDeleted(name) => cured = state.set_namespace(name, None),
            Change::Groups(kind, list) => {
                for id in missing(state.group_names(kind), list.iter().map(|group| &group.id)) {
                    cured |= state.remove_group(kind, id);
                }
                list.into_iter().for_each(|group| cured |= state.put_group(group));
            }
            Change::Group(group) => cured = state.put_group(group),
            Change::GroupDeleted(kind, id) => cured = state.remove_group(kind, id),
            Change::Synced => self.is_synced = true,
        }
        self.pods.cures.add(cured);
    }
}

/// What was known and is not in a new list, in a repeatable order.
fn missing<'a, K: Clone + Hash + Ord + 'a>(
    known: impl Iterator<Item = &'a K>,
    listed: impl Iterator<Item = &'a K>,
) -> Vec<K> {
    let listed: HashSet<_> = listed.collect();
    let mut missing: Vec<_> = known.filter(|key| !listed.contains(key)).cloned().collect();
    missing.sort_unstable();
    missing
}
