//! Short ways to write nodes and pods.

use std::sync::Arc;

use berth_engine::model::*;
use berth_policy::selector::{NODE_NAME_FIELD, NodeTerm, Requirement};
use berth_policy::{SpreadRule, WhenUnsatisfiable};

pub const HOST: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const MIB: i64 = 1 << 20;
pub const GIB: i64 = 1 << 30;

pub fn labels(pairs: &[(&str, &str)]) -> Labels {
    pairs.iter().copied().collect()
}

pub fn app(name: &str) -> Selector {
    Selector::from(&labels(&[("app", name)]))
}

pub fn amounts(cpu_millis: i64, memory_bytes: i64) -> Resources {
    [(Resource::Cpu, cpu_millis), (Resource::Memory, memory_bytes)].into_iter().collect()
}

pub fn node(name: &str, cpu_millis: i64, memory_bytes: i64, extra_labels: &[(&str, &str)]) -> Node {
    Node {
        name: name.into(),
        labels: labels(&[&[(HOST, name)], extra_labels].concat()),
        allocatable: amounts(cpu_millis, memory_bytes),
        max_pods: 110,
        ..Node::default()
    }
}

pub fn named(node: &str) -> NodeTerm {
    NodeTerm {
        match_fields: vec![Requirement::equals(NODE_NAME_FIELD.into(), node.into())],
        ..NodeTerm::default()
    }
}

pub fn spread_rule(key: &str, max_skew: i32, when_unsatisfiable: WhenUnsatisfiable) -> SpreadRule {
    SpreadRule {
        topology_key: key.into(),
        max_skew,
        when_unsatisfiable,
        min_domains: 1,
        honor_node_affinity: true,
        honor_node_taints: false,
    }
}

pub fn term(kind: AffinityKind, key: &str, app_name: &str) -> AffinityTerm {
    let pods = PodSelector {
        selector: Some(app(app_name)),
        namespaces: vec!["default".into()],
        namespace_selector: None,
    };
    AffinityTerm { kind, topology_key: key.into(), pods }
}

/// A pod of one container.
pub fn pod(app_name: &str, requests: Resources) -> Pod {
    let or = |resource, stand_in| {
        Some(requests.get(resource)).filter(|amount| *amount > 0).unwrap_or(stand_in)
    };
    let non_zero = NonZero {
        cpu_millis: or(&Resource::Cpu, 100),
        memory_bytes: or(&Resource::Memory, 200 * MIB),
    };
    let mut score_requests = requests.clone();
    score_requests.set(&Resource::Cpu, non_zero.cpu_millis);
    score_requests.set(&Resource::Memory, non_zero.memory_bytes);
    Pod {
        demand: Arc::new(Demand {
            fit_requests: requests.clone(),
            score_requests,
            images: vec!["app".into()],
            ..Demand::default()
        }),
        footprint: Arc::new(Footprint {
            namespace: "default".into(),
            labels: labels(&[("app", app_name)]),
            requests,
            non_zero,
            ..Footprint::default()
        }),
        ..Pod::default()
    }
}

pub trait PodExt {
    fn on(self, node: &str) -> Pod;
    fn asking(self, edit: impl FnOnce(&mut Demand)) -> Pod;
    fn having(self, edit: impl FnOnce(&mut Footprint)) -> Pod;
}

impl PodExt for Pod {
    fn on(self, node: &str) -> Pod {
        Pod { node_name: Some(node.into()), ..self }
    }

    fn asking(mut self, edit: impl FnOnce(&mut Demand)) -> Pod {
        edit(Arc::make_mut(&mut self.demand));
        self
    }

    fn having(mut self, edit: impl FnOnce(&mut Footprint)) -> Pod {
        edit(Arc::make_mut(&mut self.footprint));
        self
    }
}
