//! Nodes, changes to them, and the terms that select them.

use serde_json::{Value, json};

use super::{Dice, GPU, HUGE_PAGES, IMAGES, NIC, RACK, Scenario};
use crate::objects::{HOSTNAME, PREFERRED, REQUIRED, ZONE};

const CPUS: [&str; 4] = ["1930m", "4", "7.5", "16"];

impl Scenario {
    pub fn nodes(&mut self) -> Vec<Value> {
        let image_share = self.dice.pick([0.0, 0.15, 0.4]);
        let odd_hostname_share = self.dice.pick([0.0, 0.25]);
        let node = |i| node(&mut self.dice, i, image_share, odd_hostname_share);
        (0..self.node_count).map(node).collect()
    }

    pub fn node_patch(&mut self) -> Value {
        let dice = &mut self.dice;
        let label = |key: &str, value: Option<&str>| json!({"metadata": {"labels": {key: value}}});
        match dice.between(0, 4) {
            0 => json!({"spec": {"unschedulable": dice.chance(0.5)}}),
            1 => json!({"spec": {"taints": taints(dice)}}),
            2 => label(ZONE, dice.pick([Some("zone-0"), Some("zone-1"), Some("zone-new"), None])),
            3 => label(RACK, dice.pick([Some("rack-0"), Some("rack-new"), None])),
            _ => label("disk", dice.pick([Some("ssd"), Some("hdd"), None])),
        }
    }

    /// A patch for a node's status. It may leave the node overfilled.
    pub fn node_resize(&mut self) -> Value {
        let gpus = self.dice.pick([Some("0"), Some("2"), None]);
        json!({"allocatable": {"cpu": self.dice.pick(CPUS), GPU: gpus}})
    }

    /// Selects nodes by name, as a DaemonSet's pod does. Two names in one term may conflict.
    pub(super) fn named_node_affinity(&mut self) -> Value {
        let last_node = self.node_count - 1;
        let terms = self.dice.several(3, |dice| {
            let field = |dice: &mut Dice| {
                let operator = dice.pick(["In", "In", "In", "In", "NotIn"]);
                let name = node_name(dice.between(0, last_node));
                json!({"key": "metadata.name", "operator": operator, "values": [name]})
            };
            let most_fields = dice.pick([1, 1, 2]);
            let mut term = if dice.chance(0.2) { node_term(dice) } else { json!({}) };
            term["matchFields"] = dice.several(most_fields, field).into();
            term
        });
        json!({REQUIRED: {"nodeSelectorTerms": terms}})
    }
}

fn node_name(i: usize) -> String {
    format!("node-{i}")
}

fn node(dice: &mut Dice, i: usize, image_share: f64, odd_hostname_share: f64) -> Value {
    let mut labels = dice.map(&[
        (ZONE, 0.92, &["zone-0", "zone-1", "zone-2"]),
        (RACK, 0.9, &["rack-0", "rack-1", "rack-2", "rack-3", "rack-4", "rack-5", ""]),
        ("disk", 0.9, &["ssd", "hdd"]),
        ("generation", 0.95, &["1", "3", "4", "06", "7", "12", "unknown"]),
    ]);
    // Nothing makes a hostname label unique, or present.
    if !dice.chance(odd_hostname_share) {
        labels[HOSTNAME] = node_name(i).into();
    } else if dice.chance(0.6) {
        labels[HOSTNAME] = node_name(dice.between(0, 1)).into();
    }
    let room = dice.map(&[
        ("cpu", 1.0, &CPUS),
        ("memory", 1.0, &["3977220Ki", "8Gi", "17G", "64Gi"]),
        ("pods", 1.0, &["4", "30", "110"]),
        ("ephemeral-storage", 0.9, &["20Gi", "100G"]),
        (GPU, 0.35, &["0", "1", "4", "8"]),
        (NIC, 0.3, &["2", "16"]),
        (HUGE_PAGES, 0.4, &["512Mi", "2Gi"]),
    ]);
    let image = |(_, name, mib): (_, &str, u64)| json!({"names": [name], "sizeBytes": mib << 20});
    let images = dice.subset(IMAGES.map(image), image_share);
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": node_name(i), "labels": labels},
        "spec": {"taints": taints(dice), "unschedulable": dice.chance(0.05)},
        "status": {"capacity": room, "allocatable": room, "images": images},
    })
}

fn taints(dice: &mut Dice) -> Vec<Value> {
    let mut taints = Vec::new();
    for (key, effect, probability) in [
        ("dedicated", "NoSchedule", 0.12),
        ("draining", "NoExecute", 0.05),
        ("spot", "PreferNoSchedule", 0.25),
        ("old", "PreferNoSchedule", 0.15),
    ] {
        if dice.chance(probability) {
            taints.push(json!({"key": key, "value": dice.pick(["a", "b"]), "effect": effect}));
        }
    }
    taints
}

pub(super) fn tolerations(dice: &mut Dice) -> Vec<Value> {
    let options = [
        json!({"key": "dedicated", "value": "a"}),
        json!({"key": "dedicated", "operator": "Exists", "effect": "NoExecute"}),
        json!({"key": "spot", "operator": "Exists"}),
        json!({"key": "old", "operator": "Equal", "value": "b", "effect": "PreferNoSchedule"}),
        json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}),
        json!({"operator": "Exists", "effect": dice.pick(["NoSchedule", "NoExecute", ""])}),
    ];
    dice.subset(options, 0.15)
}

/// A pod's node affinity, or a profile's `addedAffinity`.
pub(super) fn node_affinity(dice: &mut Dice, required_chance: f64, preferred_chance: f64) -> Value {
    let mut affinity = json!({});
    if dice.chance(required_chance) {
        let mut terms = dice.several(3, node_term);
        // An empty term matches nothing.
        terms.extend(dice.subset([json!({})], 0.1));
        affinity[REQUIRED] = json!({"nodeSelectorTerms": terms});
    }
    if dice.chance(preferred_chance) {
        let term = |dice: &mut Dice| {
            let preference = if dice.chance(0.05) { json!({}) } else { node_term(dice) };
            json!({"weight": dice.between(1, 100), "preference": preference})
        };
        affinity[PREFERRED] = dice.several(3, term).into();
    }
    affinity
}

fn node_term(dice: &mut Dice) -> Value {
    let options = [
        json!({"key": "disk", "operator": "In", "values": ["ssd"]}),
        json!({"key": "disk", "operator": "NotIn", "values": ["hdd"]}),
        json!({"key": "disk", "operator": "Exists"}),
        json!({"key": RACK, "operator": "DoesNotExist"}),
        json!({"key": RACK, "operator": "NotIn", "values": ["rack-1", "rack-2"]}),
        json!({"key": "generation", "operator": "Gt", "values": ["3"]}),
        json!({"key": "generation", "operator": "Lt", "values": ["7"]}),
        json!({"key": ZONE, "operator": "In", "values": ["zone-0", "zone-2"]}),
    ];
    json!({"matchExpressions": dice.sample(options, 1, 2)})
}
