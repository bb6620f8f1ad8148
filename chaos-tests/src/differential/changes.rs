//! Fills the cluster with a scenario's nodes and residents, and keeps changing them.

use anyhow::Result;
use serde_json::{Value, json};

use super::scenario::{NAMESPACES, Scenario};
use crate::api::Api;
use crate::objects::{self, With, items, name};

const GRACE_SECONDS: u32 = 3600;

/// Which of a scheduler's watches carry a change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Watch {
    PodsOnly,
    Other,
}

pub(super) struct Cluster<'a> {
    api: &'a Api,
    nodes: Vec<Value>,
    /// Not in the cluster at present. Pods bound to them stay, and count again if they return.
    absent_nodes: Vec<Value>,
    residents: Vec<Value>,
}

impl<'a> Cluster<'a> {
    pub fn populate(api: &'a Api, scenario: &mut Scenario) -> Result<Self> {
        for namespace in NAMESPACES {
            api.patch(&objects::namespace(namespace), &scenario.namespace_patch())?;
        }
        let mut nodes = scenario.nodes();
        let mut residents = Vec::new();
        for i in 0..nodes.len() {
            let node = name(scenario.dice.pick_from(&nodes));
            let pod = scenario.pod(&format!("resident-{i}"));
            residents.push(pod.with(json!({"spec": {"nodeName": node}})));
        }
        let absent_nodes = nodes.extract_if(.., |node| may_move(node) && scenario.dice.chance(0.1));
        let absent_nodes = absent_nodes.collect();
        api.create_all(&nodes)?;
        api.create_all(&residents)?;
        for pod in &residents {
            if scenario.dice.chance(0.2) {
                api.patch_status(pod, &scenario.resize_status(pod))?;
            }
            if scenario.dice.chance(0.15) {
                api.delete_with_grace(pod, GRACE_SECONDS)?;
            }
        }
        Ok(Self { api, nodes, absent_nodes, residents })
    }

    pub fn add_residents(&mut self, pods: impl IntoIterator<Item = Value>) {
        self.residents.extend(pods);
    }

    /// Makes up to two random changes.
    pub fn change(&mut self, scenario: &mut Scenario) -> Result<Watch> {
        if scenario.dice.chance(0.6) {
            // Ties make the residents differ between runs. A fork keeps that from shifting the
            // rest of the scenario.
            self.change_resident(scenario.fork())?;
        }
        let mut dice = scenario.dice.fork();
        match dice.between(0, 19) {
            0..=3 => self.api.patch(dice.pick_from(&self.nodes), &scenario.node_patch())?,
            4 => self.api.patch_status(dice.pick_from(&self.nodes), &scenario.node_resize())?,
            5 => self
                .api
                .patch(&objects::namespace(dice.pick(NAMESPACES)), &scenario.namespace_patch())?,
            6 => self.remove_node(dice.between(0, self.nodes.len() - 1))?,
            7 => self.add_node()?,
            _ => return Ok(Watch::PodsOnly),
        }
        Ok(Watch::Other)
    }

    fn change_resident(&mut self, mut scenario: Scenario) -> Result<()> {
        if self.residents.is_empty() {
            return Ok(());
        }
        let kind = scenario.dice.between(0, 7);
        let i = scenario.dice.between(0, self.residents.len() - 1);
        let pod = &self.residents[i];
        match kind {
            0 => self.api.patch(pod, &scenario.pod_patch()),
            1 => self.api.patch_status(pod, &scenario.resize_status(pod)),
            2 => self.api.delete_with_grace(pod, GRACE_SECONDS),
            3 => self.api.patch_status(&self.residents.remove(i), &json!({"phase": "Succeeded"})),
            _ => self.api.delete(&self.residents.remove(i)),
        }
    }

    fn remove_node(&mut self, i: usize) -> Result<()> {
        if may_move(&self.nodes[i]) && self.nodes.len() > 1 {
            self.api.delete(&self.nodes[i])?;
            self.absent_nodes.push(self.nodes.remove(i));
        }
        Ok(())
    }

    fn add_node(&mut self) -> Result<()> {
        if let Some(node) = self.absent_nodes.pop() {
            self.api.create(&node)?;
            self.nodes.push(node);
        }
        Ok(())
    }
}

/// When a node that holds an image comes or goes, kube-scheduler updates the other holders' count
/// only as each of them next changes. That history is not part of what Berth promises to match.
fn may_move(node: &Value) -> bool {
    items(&node["status"]["images"]).is_empty()
}
