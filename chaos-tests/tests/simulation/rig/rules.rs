//! Whether a pod may go to a node, worked out with none of the engine's code.

use berth_engine::model::{Node, Pod, Resource};

use super::api::ApiServer;
use super::objects::{App, ZONE};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Capacity,
    NodeSelector,
    AntiAffinity,
    Affinity,
    Spread,
}

/// A pod that is bound to a node, or may yet be.
pub type Occupant<'a> = (&'a Pod, &'a Node);

pub fn bound<'a>(api: &'a ApiServer, pods: impl Iterator<Item = &'a Pod>) -> Vec<Occupant<'a>> {
    pods.filter_map(|pod| Some((pod, &api.known_nodes[pod.node_name.as_ref()?]))).collect()
}

/// The first rule that the pod would break there.
pub fn broken_rule(api: &ApiServer, pod: &Pod, node: &Node, others: &[Occupant]) -> Option<Rule> {
    let cpu = |pod: &Pod| pod.footprint.requests.get(&Resource::Cpu);
    let is_selected = |node: &Node| node.labels.contains_all(&pod.demand.node_rules.node_selector);
    let neighbours = || others.iter().filter(|other| other.1.name == node.name).map(|it| it.0);
    let app = App::of(pod);
    let alike_in_zone = |node: &Node| {
        let zone = node.labels.get(ZONE);
        let alike = others.iter().filter(|it| App::of(it.0) == app);
        Vec::from_iter(alike.filter(|it| it.1.labels.get(ZONE) == zone).map(|it| it.0))
    };
    let spread_count =
        |node| alike_in_zone(node).iter().filter(|pod| !pod.footprint.terminating).count();
    let is_skewed = || {
        let mut eligible = api.known_nodes.values().filter(|node| is_selected(node));
        eligible.any(|other| spread_count(other) < spread_count(node))
    };
    let free = node.allocatable.get(&Resource::Cpu) - neighbours().map(cpu).sum::<i64>();
    match app {
        _ if cpu(pod) > free.max(0) => Some(Rule::Capacity),
        _ if !is_selected(node) => Some(Rule::NodeSelector),
        App::OnePerHost if neighbours().any(|it| App::of(it) == app) => Some(Rule::AntiAffinity),
        App::OnePerZone if !alike_in_zone(node).is_empty() => Some(Rule::AntiAffinity),
        App::Companion if neighbours().all(|it| App::of(it) != App::Plain) => Some(Rule::Affinity),
        App::Spread if is_skewed() => Some(Rule::Spread),
        _ => None,
    }
}
