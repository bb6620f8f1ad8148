//! Processes die while a backlog drains. The pods fill the nodes exactly, so room that is counted
//! twice leaves a pod pending, and room that is forgotten overfills a node.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, ensure};
use berth_chaos_tests::objects::{CANDIDATE, With, node, node_of, pod};
use berth_chaos_tests::{Program, configuration};
use serde_json::{Value, json};

use crate::stage::{BERTH, Stage};

const NODES: usize = 30;
const PODS_PER_NODE: usize = 10;
const PODS: usize = NODES * PODS_PER_NODE;

fn nodes(numbers: Range<usize>) -> Vec<Value> {
    numbers.map(|i| node(&format!("node-{i}"), &PODS_PER_NODE.to_string(), "64Gi")).collect()
}

fn pods(numbers: Range<usize>) -> Vec<Value> {
    numbers.map(|i| pod(&format!("pod-{i}"), json!({"cpu": "1"}))).collect()
}

/// Packing keeps nodes full when the fault comes, so that one forgotten pod is enough to show.
fn packing() -> Value {
    let fit = json!({"scoringStrategy": {"type": "MostAllocated"}});
    configuration(&[json!({
        "schedulerName": CANDIDATE,
        "plugins": {"score": {"disabled": [{"name": "NodeResourcesBalancedAllocation"}]}},
        "pluginConfig": [{"name": "NodeResourcesFit", "args": fit}],
    })])
}

/// Binds slowly enough for a fault to land in mid-backlog.
fn slow_packing() -> Value {
    packing().with(json!({"clientConnection": {"qps": 30, "burst": 5}}))
}

fn wait_for_first_binds(stage: &mut Stage) -> Result<()> {
    stage.wait_for("the first binds", |api| {
        let bound = api.list("/api/v1/pods?fieldSelector=spec.nodeName!%3D")?;
        Ok((bound.len() > PODS_PER_NODE).then_some(()))
    })
}

fn expect_every_node_exactly_full(stage: &mut Stage) -> Result<()> {
    stage.all_bound()?;
    let pods = stage.api().pods()?;
    let mut loads = BTreeMap::new();
    for node in pods.iter().filter_map(node_of) {
        *loads.entry(node).or_insert(0) += 1;
    }
    assert_eq!(Vec::from_iter(loads.values().copied()), [PODS_PER_NODE; NODES], "{loads:?}");
    Ok(())
}

#[test]
#[ignore = "needs etcd and kube-apiserver"]
fn berth_is_killed_and_restarted_on_its_data() -> Result<()> {
    let cluster = [nodes(0..NODES), pods(0..PODS)].concat();
    let mut stage = Stage::start_with(BERTH, slow_packing(), &cluster)?;
    wait_for_first_binds(&mut stage)?;
    stage.berth.process.kill()?;
    ensure!(!stage.api().unbound_pods()?.is_empty(), "the backlog drained before the kill");
    stage.berth.process.restart()?;
    expect_every_node_exactly_full(&mut stage)
}

#[test]
#[ignore = "needs etcd and kube-apiserver"]
fn a_worker_process_is_killed() -> Result<()> {
    let cluster = [nodes(0..NODES), pods(0..PODS / 3)].concat();
    let mut stage = Stage::start_with(Program::Berth { workers: 0 }, packing(), &cluster)?;
    // Alone at first, the victim is sure to hold nodes.
    let mut victim = stage.berth.start_worker()?;
    stage.all_bound()?;
    let mut survivor = stage.berth.start_worker()?;

    stage.api().create_all(&pods(PODS / 3..PODS * 2 / 3))?;
    victim.ensure_running()?;
    victim.kill()?;
    stage.api().create_all(&pods(PODS * 2 / 3..PODS))?;
    expect_every_node_exactly_full(&mut stage)?;
    survivor.ensure_running()
}

#[test]
#[ignore = "needs etcd and kube-apiserver"]
fn the_api_server_is_killed_and_restarted() -> Result<()> {
    let cluster = [nodes(0..NODES / 2), pods(0..PODS / 2)].concat();
    let mut stage = Stage::start_with(BERTH, slow_packing(), &cluster)?;
    wait_for_first_binds(&mut stage)?;
    stage.plane.restart_api_server()?;
    // Only watches that were opened again can bring these.
    stage.api().create_all(&[nodes(NODES / 2..NODES), pods(PODS / 2..PODS)].concat())?;
    expect_every_node_exactly_full(&mut stage)
}
