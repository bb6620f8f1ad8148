//! Builds Kubernetes objects as JSON, and reads the few fields that tests ask about.

use serde_json::{Value, json};

pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
/// The profile that the scheduler under test serves.
pub const CANDIDATE: &str = "candidate";
const IMAGE: &str = "example.invalid/app:1";

/// Adds to a built object.
pub trait With {
    /// Merges maps key by key. Anything else in `extra` replaces what was there.
    #[must_use]
    fn with(self, extra: Value) -> Value;
}

impl With for Value {
    fn with(self, extra: Value) -> Value {
        match (self, extra) {
            (Value::Object(mut fields), Value::Object(extra)) => {
                for (key, value) in extra {
                    let field = fields.entry(key).or_insert(Value::Null);
                    *field = field.take().with(value);
                }
                Value::Object(fields)
            }
            (_, extra) => extra,
        }
    }
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

pub fn node(name: &str, cpu: &str, memory: &str) -> Value {
    let room = json!({"cpu": cpu, "memory": memory, "pods": "110"});
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOSTNAME: name}},
        "status": {"capacity": room, "allocatable": room},
    })
}

/// A pod for [`CANDIDATE`] in the default namespace, with one container.
pub fn pod(name: &str, requests: Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {
            "schedulerName": CANDIDATE,
            "containers": [{"name": "main", "image": IMAGE, "resources": {"requests": requests}}],
        },
    })
}

/// A ReplicaSet, StatefulSet or ReplicationController that selects `labels`.
pub fn controller(kind: &str, namespace: &str, name: &str, labels: &Value) -> Value {
    let (version, selector) = match kind {
        "ReplicationController" => ("v1", labels.clone()),
        _ => ("apps/v1", json!({"matchLabels": labels})),
    };
    json!({
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"selector": selector, "template": {
            "metadata": {"labels": labels},
            "spec": {"containers": [{"name": "main", "image": IMAGE}]},
        }},
    })
}

/// What to add to a pod to make `controller` its owner. Schedulers find the owner by name, so the
/// uid need not be real.
pub fn owned_by(controller: &Value) -> Value {
    json!({"metadata": {"ownerReferences": [{
        "apiVersion": controller["apiVersion"],
        "kind": controller["kind"],
        "name": name(controller),
        "uid": name(controller),
        "controller": true,
    }]}})
}

pub fn binding(pod: &Value, node: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": name(pod)},
        "target": {"kind": "Node", "name": node},
    })
}

/// A string field; empty if it is absent.
pub fn text(field: &Value) -> &str {
    field.as_str().unwrap_or_default()
}

/// A list field; empty if it is absent.
pub fn items(field: &Value) -> &[Value] {
    field.as_array().map_or(&[], Vec::as_slice)
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// The etcd revision of an object's last write, or at which a list was read.
pub fn revision(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap_or_default()
}

pub fn node_of(pod: &Value) -> Option<&str> {
    pod["spec"]["nodeName"].as_str()
}

pub fn scheduled_condition(pod: &Value) -> Option<&Value> {
    items(&pod["status"]["conditions"]).iter().find(|condition| condition["type"] == "PodScheduled")
}
