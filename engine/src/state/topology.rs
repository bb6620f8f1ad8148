//! Nodes' topology domains as numbers. They hold until a node's labels or taints change.

use std::hash::Hash;
use std::sync::Arc;

use berth_policy::SpreadRule;
use berth_policy::selector::NodeAffinity;
use foldhash::{HashMap, HashSet};
use slab::Slab;
use smallvec::SmallVec;

use super::{Site, nodes_of};
use crate::ids::NodeId;
use crate::model::{Name, Node, NodeRules, Toleration};
use crate::plugins::{node_affinity, taint_toleration};

/// Each cache starts afresh when it has this many entries, or describes this many nodes in all.
const MAX_ENTRIES: usize = 1024;
const MAX_CACHED_NODES: usize = 64 << 20;

pub type Domain = u32;

/// One label key.
pub struct Topology {
    domains: Vec<Domain>,
    /// The domain of the empty value, if a node has it.
    pub blank: Option<Domain>,
    /// Set if most domains are one node, as with hostnames. It holds the other domains' values, in order.
    pub shared_values: Option<Arc<[Name]>>,
    /// By domain: it is one node, and classes hold its count in place of its value.
    is_single: Vec<bool>,
}

impl Topology {
    const NO_DOMAIN: Domain = Domain::MAX;

    pub fn domain(&self, node: NodeId) -> Option<Domain> {
        self.domains.get(node.index()).copied().filter(|domain| *domain != Self::NO_DOMAIN)
    }

    pub fn is_single(&self, domain: Domain) -> bool {
        self.is_single.get(domain as usize).is_some_and(|is_single| *is_single)
    }

    /// Equal for the nodes that this key does not put in different classes.
    pub fn coordinate(&self, node: NodeId) -> u32 {
        self.domain(node).map_or(0, |domain| if self.is_single(domain) { 1 } else { 2 + domain })
    }

    fn new(key: &str, sites: &Slab<Site>) -> Self {
        let mut domains = vec![Self::NO_DOMAIN; sites.capacity()];
        let mut numbers = HashMap::<&str, Domain>::default();
        let mut is_single = Vec::new();
        for (id, node) in nodes_of(sites) {
            let Some(value) = node.labels.get(key) else { continue };
            let domain = *numbers.entry(value).or_insert(is_single.len() as Domain);
            domains[id.index()] = domain;
            match is_single.get_mut(domain as usize) {
                Some(is_single) => *is_single = false,
                // The system defaults put unlabelled nodes in the blank domain, so it may be shared.
                None => is_single.push(!value.is_empty()),
            }
        }
        let shared = numbers.iter().filter(|(_, domain)| !is_single[**domain as usize]);
        let mut shared: Vec<_> = shared.map(|(value, _)| Name::new(value)).collect();
        shared.sort_unstable();
        let shared_values = (2 * shared.len() < numbers.len()).then(|| shared.into());
        if shared_values.is_none() {
            is_single.clear();
        }
        Self { domains, blank: numbers.get("").copied(), shared_values, is_single }
    }
}

/// Decides which nodes' pods a spread constraint counts.
#[derive(PartialEq, Eq, Hash)]
pub struct Eligibility {
    key: Name,
    required_keys: SmallVec<[Name; 2]>,
    /// Only the node selector and the required affinity are set.
    selection: NodeRules,
    tolerations: Option<Vec<Toleration>>,
}

impl Eligibility {
    pub fn new(rule: &SpreadRule, required_keys: SmallVec<[Name; 2]>, pod: &NodeRules) -> Self {
        let mut selection = NodeRules::default();
        if rule.honor_node_affinity {
            selection.node_selector = pod.node_selector.clone();
            selection.affinity =
                NodeAffinity { required: pod.affinity.required.clone(), preferred: Vec::new() };
        }
        let tolerations = rule.honor_node_taints.then(|| pod.tolerations.clone());
        Self { key: rule.topology_key.clone(), required_keys, selection, tolerations }
    }

    fn admits(&self, node: &Node) -> bool {
        node_affinity::selects(&self.selection, node)
            && self.required_keys.iter().all(|key| node.labels.get(key).is_some())
            && self.tolerations.as_ref().is_none_or(|all| taint_toleration::admits(node, all))
    }
}

pub struct Eligible {
    nodes: Vec<bool>,
    /// The number of domains that have an eligible node.
    pub domains: usize,
}

impl Eligible {
    pub fn contains(&self, node: NodeId) -> bool {
        self.nodes.get(node.index()).is_some_and(|is_eligible| *is_eligible)
    }

    fn new(eligibility: &Eligibility, topology: &Topology, sites: &Slab<Site>) -> Self {
        let mut nodes = vec![false; sites.capacity()];
        let mut domains = HashSet::default();
        for (id, _) in nodes_of(sites).filter(|(_, node)| eligibility.admits(node)) {
            nodes[id.index()] = true;
            domains.extend(topology.domain(id));
        }
        Self { nodes, domains: domains.len() }
    }
}

#[derive(Default)]
pub struct Topologies {
    topologies: HashMap<Name, Arc<Topology>>,
    eligible: HashMap<Eligibility, Arc<Eligible>>,
}

impl Topologies {
    pub fn clear(&mut self) {
        self.topologies.clear();
        self.eligible.clear();
    }

    pub(super) fn topology(&mut self, key: &Name, sites: &Slab<Site>) -> Arc<Topology> {
        cached(&mut self.topologies, key.clone(), sites.len(), |key| Topology::new(key, sites))
    }

    pub(super) fn eligible(
        &mut self,
        eligibility: Eligibility,
        sites: &Slab<Site>,
    ) -> Arc<Eligible> {
        let topology = self.topology(&eligibility.key, sites);
        cached(&mut self.eligible, eligibility, sites.len(), |it| {
            Eligible::new(it, &topology, sites)
        })
    }
}

fn cached<K: Eq + Hash, V>(
    cache: &mut HashMap<K, Arc<V>>,
    key: K,
    nodes: usize,
    build: impl FnOnce(&K) -> V,
) -> Arc<V> {
    if cache.len() >= MAX_ENTRIES || cache.len() * nodes >= MAX_CACHED_NODES {
        cache.clear();
    }
    cache.entry(key).or_insert_with_key(|key| Arc::new(build(key))).clone()
}
