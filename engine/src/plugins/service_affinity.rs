//! ServiceAffinity, retired upstream: a Service's pods stay on nodes with equal label values.

use crate::ids::CounterId;
use crate::model::{Labels, Name, Node, Pod, Selector};
use crate::state::{ClusterState, PodFilter, Subject};

/// The values that a node must have: the pod's own choice for each key, or else its peer's node's.
pub fn pinned_labels(keys: &[Name], pod: &Pod, peer: Option<&Node>) -> Labels {
    let own = &pod.demand.node_rules.node_selector;
    let value = |key: &Name| own.get(key).or_else(|| peer?.labels.get(key)).cloned();
    keys.iter().filter_map(|key| Some((key.clone(), value(key)?))).collect()
}

/// Counts the pod's peers: the pods of its namespace that carry all its labels. A pod that no
/// Service selects has none.
pub fn peers(state: &mut ClusterState, pod: &Pod) -> Option<CounterId> {
    let footprint = &pod.footprint;
    state.groups.services_of(footprint).next()?;
    let filter = PodFilter::within(&footprint.namespace, Selector::from(&footprint.labels));
    Some(state.counter(Subject::Pods(filter)))
}

/// Upstream takes any peer. The first node by name makes the choice repeatable.
pub fn peer_node(state: &ClusterState, peers: CounterId) -> Option<&Node> {
    let nodes = state.counters.counts(peers).keys().filter_map(|id| state.node(*id));
    nodes.min_by_key(|node| &node.name).map(|node| &**node)
}
