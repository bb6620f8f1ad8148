//! What pods request: containers, sidecars, pod-level resources, overhead and resizes.

use serde_json::{Value, json};

use super::{Dice, GPU, HUGE_PAGES, IMAGES, NIC, RUNTIME_CLASS, Scenario};
use crate::objects::{With, items};

impl Scenario {
    /// The status of a pod whose containers hold other amounts than its spec now asks for.
    pub fn resize_status(&mut self, pod: &Value) -> Value {
        let dice = &mut self.dice;
        let mut statuses = |containers: &Value| -> Vec<Value> {
            items(containers).iter().map(|container| container_status(dice, container)).collect()
        };
        let status = json!({
            "containerStatuses": statuses(&pod["spec"]["containers"]),
            "initContainerStatuses": statuses(&pod["spec"]["initContainers"]),
        });
        let reason = dice.pick(["Infeasible", "Deferred"]);
        let pending = json!({"type": "PodResizePending", "status": "True", "reason": reason});
        status.with(json!({"conditions": dice.subset([pending], 0.6)}))
    }
}

fn container_status(dice: &mut Dice, container: &Value) -> Value {
    let amounts = |dice: &mut Dice| {
        dice.map(&[("cpu", 0.8, &["10m", "400m", "2"]), ("memory", 0.8, &["32Mi", "2Gi"])])
    };
    let mut status = json!({"name": container["name"], "allocatedResources": amounts(dice)});
    // Without this, the allocated amounts do not count.
    if dice.chance(0.8) {
        status["resources"] = json!({"requests": amounts(dice)});
    }
    status
}

/// The part of a pod's spec that holds its containers and requests.
pub(super) fn containers_and_requests(dice: &mut Dice) -> Value {
    let pod_level = dice.chance(0.15);
    let container = |dice: &mut Dice, name: String| {
        let resources = if pod_level { small_resources(dice) } else { resources(dice) };
        json!({
            "name": name,
            "image": dice.pick(IMAGES).0,
            "resources": resources,
        })
    };
    let mut containers: Vec<Value> =
        (0..dice.pick([1, 1, 2])).map(|i| container(dice, format!("main-{i}"))).collect();
    if dice.chance(0.15) {
        containers[0]["ports"] = host_port(dice, [80, 443]);
    }
    let mut init_containers = Vec::new();
    for i in 0..dice.pick([0, 0, 0, 0, 0, 1, 2, 3]) {
        let mut init = container(dice, format!("init-{i}"));
        if dice.chance(0.5) {
            init["restartPolicy"] = "Always".into();
        }
        // Only a sidecar's port is held.
        if i == 0 && dice.chance(0.3) {
            init["ports"] = host_port(dice, [443, 9090]);
        }
        init_containers.push(init);
    }
    let mut spec = json!({"containers": containers, "initContainers": init_containers});
    if pod_level {
        spec["resources"] = pod_level_resources(dice);
    }
    if dice.chance(0.15) {
        spec["runtimeClassName"] = RUNTIME_CLASS.into();
    }
    spec
}

fn resources(dice: &mut Dice) -> Value {
    let requests = dice.map(&[
        ("cpu", 0.85, &["0", "50m", "0.25", "333m", "700m", "1", "3"]),
        ("memory", 0.85, &["0", "64Mi", "300M", "1Gi", "1.5Gi", "5e9", "1000000500m"]),
        ("ephemeral-storage", 0.12, &["1Gi", "9Gi"]),
    ]);
    // Huge pages are valid only beside cpu or memory. The API server copies limits to requests.
    let huge_page_chance = if requests["cpu"].is_null() { 0.0 } else { 0.07 };
    let limits = dice.map(&[
        (GPU, 0.1, &["0", "1", "2"]),
        (NIC, 0.05, &["1"]),
        (HUGE_PAGES, huge_page_chance, &["128Mi", "1Gi"]),
    ]);
    json!({"requests": requests, "limits": limits})
}

/// Five of these stay within any pod-level request, as validation demands.
fn small_resources(dice: &mut Dice) -> Value {
    json!({
        "requests": dice.map(&[("cpu", 0.5, &["0", "150m"]), ("memory", 0.5, &["64Mi", "200M"])]),
        "limits": dice.map(&[(GPU, 0.1, &["1"])]),
    })
}

fn pod_level_resources(dice: &mut Dice) -> Value {
    let (cpu, memory) = (dice.pick(["750m", "2"]), dice.pick(["1G", "3Gi"]));
    dice.pick([
        json!({"requests": {"cpu": cpu}}),
        json!({"requests": {"memory": memory}}),
        json!({"requests": {"cpu": cpu, "memory": memory}}),
        json!({"limits": {"cpu": cpu, "memory": memory}}),
        json!({"limits": {"memory": memory, HUGE_PAGES: "256Mi"}}),
    ])
}

fn host_port(dice: &mut Dice, ports: [u16; 2]) -> Value {
    let port = dice.map(&[
        ("protocol", 0.5, &["TCP", "UDP"]),
        ("hostIP", 0.6, &["0.0.0.0", "127.0.0.2", "127.0.0.3"]),
    ]);
    json!([port.with(json!({"containerPort": 8080, "hostPort": dice.pick(ports)}))])
}
