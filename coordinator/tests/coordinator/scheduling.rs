//! A new policy shows in where pods go.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::member::{Member, document, eventually, preset};
use crate::objects::{GPU, all_bound, cluster, node, pod, snapshot, v1};

const NODES: usize = 6;

fn replica_set() -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": {"namespace": "default", "name": "web"},
        "spec": {"selector": {"matchLabels": {"app": "web"}}},
    })
}

fn replica(number: usize, gpus: u32) -> Value {
    let mut pod = pod(&format!("web-{number}"), "berth");
    pod["metadata"]["labels"] = json!({"app": "web"});
    pod["metadata"]["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web", "controller": true}]);
    pod["spec"]["containers"][0]["resources"]["requests"][GPU] = gpus.to_string().into();
    pod
}

fn resident(node: usize, requests: Value) -> Value {
    let mut pod = pod(&format!("resident-{node}"), "other");
    pod["spec"]["nodeName"] = format!("node-{node}").into();
    pod["spec"]["containers"][0]["resources"]["requests"] = requests;
    pod
}

/// Switches to a preset from another, rolls out six replicas, and counts them by node number.
async fn roll_out(name: &str, gpus: u32, residents: &[Value]) -> BTreeMap<usize, usize> {
    let cluster = cluster((0..NODES).map(node).chain([replica_set()]).chain(residents.to_vec()));
    let (_folder, mut member) = Member::new(cluster.clone()).await;
    member.add_workers(2).await;
    member.update(preset(if name == "pack" { "pack-zones" } else { "pack" })).await.unwrap();
    member.update(preset(name)).await.unwrap();
    cluster.create_pods(snapshot((0..NODES).map(|number| replica(number, gpus))).pods);
    all_bound(&cluster).await;
    let mut counts = BTreeMap::new();
    for pod in &cluster.pods()[residents.len()..] {
        assert_eq!(cluster.policy_version(&pod.id), Some(3));
        let number = pod.node_name.as_ref().unwrap().trim_start_matches("node-").parse().unwrap();
        *counts.entry(number).or_default() += 1;
    }
    counts
}

#[tokio::test]
async fn presets_spread_or_pack_the_pods_of_a_replica_set() {
    for (name, by_node, zones) in
        [("spread", &[1; 6][..], 3), ("pack", &[6], 1), ("pack-zones", &[2; 3], 3)]
    {
        let counts = roll_out(name, 0, &[]).await;
        assert_eq!(Vec::from_iter(counts.values().copied()), by_node, "{name}");
        let mut used = Vec::from_iter(counts.keys().map(|node| node / 2));
        used.dedup();
        assert_eq!(used.len(), zones, "{name}");
    }
}

#[tokio::test]
async fn gpu_pack_follows_the_gpus_where_pack_follows_the_cores() {
    let residents =
        [resident(1, json!({"cpu": "8", "memory": "8Gi"})), resident(4, json!({GPU: "1"}))];
    for (name, node) in [("pack", 1), ("gpu-pack", 4)] {
        assert_eq!(roll_out(name, 1, &residents).await, BTreeMap::from([(node, 6)]), "{name}");
    }
}

#[tokio::test]
async fn an_unschedulable_pod_is_tried_again_under_a_new_policy() {
    let mut tainted = node(0);
    tainted["spec"] = json!({"taints": [{"key": "reserved", "effect": "NoSchedule"}]});
    let cluster = cluster([tainted, pod("web", "berth")]);
    let (_folder, mut member) = Member::new(cluster.clone()).await;
    member.add_workers(1).await;
    let refusal = eventually("the refusal", async || cluster.pods().remove(0).not_scheduled).await;
    assert!(refusal.message.contains("taint"), "{refusal:?}");

    let plugins = json!({"multiPoint": {"disabled": [{"name": "TaintToleration"}]}});
    member.update(document(v1(json!({"profiles": [{"plugins": plugins}]})))).await.unwrap();
    all_bound(&cluster).await;
    assert_eq!(cluster.policy_version(&cluster.pods()[0].id), Some(2));
}
