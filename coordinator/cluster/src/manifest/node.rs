//! Nodes.

use berth_engine::model::{Image, Name, Node, Taint, TaintEffect};

use super::amounts::Amounts;
use super::lenient::lenient;
use super::metadata::Metadata;

lenient! {
    pub(crate) struct NodeManifest {
        pub metadata: Metadata,
        spec: NodeSpec,
        status: NodeStatus,
    }

    struct NodeSpec {
        taints: Vec<TaintManifest>,
        unschedulable: bool,
    }

    struct TaintManifest {
        key: Name,
        value: Name,
        effect: Name,
    }

    struct NodeStatus {
        capacity: Amounts,
        allocatable: Option<Amounts>,
        images: Vec<ImageManifest>,
    }

    struct ImageManifest {
        names: Vec<Name>,
        size_bytes: i64,
    }
}

impl NodeManifest {
    pub fn into_model(self) -> Node {
        let Self { metadata, spec, status } = self;
        let allocatable = status.allocatable.unwrap_or(status.capacity);
        let taints = spec.taints.into_iter().map(|taint| Taint {
            key: taint.key,
            value: taint.value,
            // Whatever an unknown effect means, keeping pods off the node does no harm.
            effect: taint_effect(&taint.effect).unwrap_or(TaintEffect::NoSchedule),
        });
        let images = status.images.into_iter().flat_map(|image| {
            let size_bytes = image.size_bytes.max(0);
            image.names.into_iter().map(move |name| Image { name, size_bytes })
        });
        Node {
            name: metadata.name,
            labels: metadata.labels.0,
            taints: taints.collect(),
            unschedulable: spec.unschedulable,
            allocatable: allocatable.rounded(),
            max_pods: allocatable.get("pods").unwrap_or_default().units(),
            images: images.collect(),
        }
    }
}

pub(super) fn taint_effect(name: &str) -> Option<TaintEffect> {
    match name {
        "NoSchedule" => Some(TaintEffect::NoSchedule),
        "PreferNoSchedule" => Some(TaintEffect::PreferNoSchedule),
        "NoExecute" => Some(TaintEffect::NoExecute),
        _ => None,
    }
}
