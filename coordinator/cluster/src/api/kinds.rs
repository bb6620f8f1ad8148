//! The kinds that the feed follows: where each is served, and the changes that it makes.

use berth_engine::model::{GroupKind, Namespace, Node, Pod, PodGroup};
use serde::de::DeserializeOwned;

use crate::Change;
use crate::manifest::{
    AppsGroupManifest, CoreGroupManifest, Metadata, NamespaceManifest, NodeManifest, PodManifest,
    Sharing,
};

pub(super) trait Kind: Send {
    type Manifest: DeserializeOwned + Send;
    type Model: Send;

    const FIELD_SELECTOR: Option<&'static str> = None;

    fn path(&self) -> &'static str;
    fn metadata(manifest: &Self::Manifest) -> &Metadata;
    fn convert(&mut self, manifest: Self::Manifest) -> Self::Model;
    fn listed(&self, objects: Vec<Self::Model>, position: u64, requested: bool) -> Change;
    fn changed(&self, object: Self::Model) -> Change;
    fn deleted(&self, metadata: &Metadata) -> Change;

    /// Whether the object still exists, but counts as deleted.
    fn is_finished(_manifest: &Self::Manifest) -> bool {
        false
    }

    /// Keeps decisions from resting on an object that was only partly readable.
    fn quarantine(_object: &mut Self::Model) {}

    fn bookmark(_position: u64) -> Option<Change> {
        None
    }
}

#[derive(Default)]
pub(super) struct Pods(Sharing);

impl Kind for Pods {
    type Manifest = PodManifest;
    type Model = Pod;

    const FIELD_SELECTOR: Option<&'static str> =
        Some("status.phase!=Succeeded,status.phase!=Failed");

    fn path(&self) -> &'static str {
        "/api/v1/pods"
    }

    fn metadata(manifest: &PodManifest) -> &Metadata {
        &manifest.metadata
    }

    fn convert(&mut self, manifest: PodManifest) -> Pod {
        manifest.into_model(&mut self.0)
    }

    fn listed(&self, pods: Vec<Pod>, position: u64, requested: bool) -> Change {
        Change::Pods { pods, position, requested }
    }

    fn changed(&self, pod: Pod) -> Change {
        Change::Pod(pod)
    }

    fn deleted(&self, metadata: &Metadata) -> Change {
        Change::PodDeleted { id: metadata.id(), position: metadata.resource_version.0 }
    }

    fn is_finished(manifest: &PodManifest) -> bool {
        manifest.is_finished()
    }

    fn quarantine(pod: &mut Pod) {
        pod.gated = pod.node_name.is_none();
    }

    fn bookmark(position: u64) -> Option<Change> {
        Some(Change::PodBookmark { position })
    }
}

pub(super) struct Nodes;

impl Kind for Nodes {
    type Manifest = NodeManifest;
    type Model = Node;

    fn path(&self) -> &'static str {
        "/api/v1/nodes"
    }

    fn metadata(manifest: &NodeManifest) -> &Metadata {
        &manifest.metadata
    }

    fn convert(&mut self, manifest: NodeManifest) -> Node {
        manifest.into_model()
    }

    fn listed(&self, nodes: Vec<Node>, _: u64, _: bool) -> Change {
        Change::Nodes(nodes)
    }

    fn changed(&self, node: Node) -> Change {
        Change::Node(node)
    }

    fn deleted(&self, metadata: &Metadata) -> Change {
        Change::NodeDeleted(metadata.name.clone())
    }

    fn quarantine(node: &mut Node) {
        node.unschedulable = true;
    }
}

pub(super) struct Namespaces;

impl Kind for Namespaces {
    type Manifest = NamespaceManifest;
    type Model = Namespace;

    fn path(&self) -> &'static str {
        "/api/v1/namespaces"
    }

    fn metadata(manifest: &NamespaceManifest) -> &Metadata {
        &manifest.metadata
    }

    fn convert(&mut self, manifest: NamespaceManifest) -> Namespace {
        manifest.into_model()
    }

    fn listed(&self, namespaces: Vec<Namespace>, _: u64, _: bool) -> Change {
        Change::Namespaces(namespaces)
    }

    fn changed(&self, namespace: Namespace) -> Change {
        Change::Namespace(namespace)
    }

    fn deleted(&self, metadata: &Metadata) -> Change {
        Change::NamespaceDeleted(metadata.name.clone())
    }
}

/// A kind of Service or controller, read through the manifest `M`.
pub(super) struct Groups<M> {
    kind: GroupKind,
    path: &'static str,
    convert: fn(M, GroupKind) -> PodGroup,
}

pub(super) const SERVICES: Groups<CoreGroupManifest> = Groups {
    kind: GroupKind::Service,
    path: "/api/v1/services",
    convert: CoreGroupManifest::into_model,
};
pub(super) const REPLICATION_CONTROLLERS: Groups<CoreGroupManifest> = Groups {
    kind: GroupKind::ReplicationController,
    path: "/api/v1/replicationcontrollers",
    convert: CoreGroupManifest::into_model,
};
pub(super) const REPLICA_SETS: Groups<AppsGroupManifest> = Groups {
    kind: GroupKind::ReplicaSet,
    path: "/apis/apps/v1/replicasets",
    convert: AppsGroupManifest::into_model,
};
pub(super) const STATEFUL_SETS: Groups<AppsGroupManifest> = Groups {
    kind: GroupKind::StatefulSet,
    path: "/apis/apps/v1/statefulsets",
    convert: AppsGroupManifest::into_model,
};

impl<M: DeserializeOwned + AsRef<Metadata> + Send> Kind for Groups<M> {
    type Manifest = M;
    type Model = PodGroup;

    fn path(&self) -> &'static str {
        self.path
    }

    fn metadata(manifest: &M) -> &Metadata {
        manifest.as_ref()
    }

    fn convert(&mut self, manifest: M) -> PodGroup {
        (self.convert)(manifest, self.kind)
    }

    fn listed(&self, groups: Vec<PodGroup>, _: u64, _: bool) -> Change {
        Change::Groups(self.kind, groups)
    }

    fn changed(&self, group: PodGroup) -> Change {
        Change::Group(group)
    }

    fn deleted(&self, metadata: &Metadata) -> Change {
        Change::GroupDeleted(self.kind, metadata.id())
    }
}
