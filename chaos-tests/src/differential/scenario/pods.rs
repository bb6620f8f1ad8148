//! Puts a pod together from its parts.

use serde_json::{Value, json};

use super::{APPS, CONTROLLER_KINDS, NAMESPACES, Scenario, nodes, owner, resources, topology};
use crate::objects::{self, With, ZONE};

impl Scenario {
    /// A pod that lacks only its name.
    pub(super) fn template(&mut self) -> Value {
        let node_affinity = match self.dice.chance(0.08) {
            true => self.named_node_affinity(),
            false => nodes::node_affinity(&mut self.dice, 0.2, 0.4),
        };
        let dice = &mut self.dice;
        let (namespace, app) = (dice.pick(NAMESPACES), dice.pick(APPS));
        let labels = dice.map(&[("revision", 0.9, &["a", "b"]), ("canary", 0.3, &["yes"])]);
        let mut spec = resources::containers_and_requests(dice).with(json!({
            // The oracle's answers must not change the cluster.
            "preemptionPolicy": "Never",
            "tolerations": nodes::tolerations(dice),
            "nodeSelector": dice.map(&[("disk", 0.12, &["ssd", "hdd"]), (ZONE, 0.05, &["zone-1"])]),
            "affinity": topology::pod_affinities(dice, app),
        }));
        spec["affinity"]["nodeAffinity"] = node_affinity;
        if dice.chance(0.4) {
            spec["topologySpreadConstraints"] = topology::spread_constraints(dice, app).into();
        }
        let pod = objects::pod("", json!({})).with(json!({
            "metadata": {"namespace": namespace, "labels": labels.with(json!({"app": app}))},
            "spec": spec,
        }));
        match dice.chance(0.6) {
            true => {
                pod.with(objects::owned_by(&owner(dice.pick(CONTROLLER_KINDS), namespace, app)))
            }
            false => pod,
        }
    }

    pub fn pod_patch(&mut self) -> Value {
        let canary = self.dice.pick([Some("yes"), None]);
        json!({"metadata": {"labels": {"app": self.dice.pick(APPS), "canary": canary}}})
    }
}
