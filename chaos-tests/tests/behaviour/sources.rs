//! Files and ConfigMaps that hold the policy.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::Result;
use berth_chaos_tests::configuration;
use berth_chaos_tests::objects::{CANDIDATE, With, node, pod, text};
use berth_chaos_tests::process::scratch_folder;
use serde_json::{Value, json};

use crate::stage::{Stage, default_configuration};

const WATCH: &str = "--policy-configmap=default/policy";

/// Policies are told apart by their backoff.
fn document(backoff_seconds: u32) -> String {
    default_configuration().with(json!({"podMaxBackoffSeconds": backoff_seconds})).to_string()
}

fn config_map(document: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "policy", "namespace": "default"},
        "data": {"policy.yaml": document},
    })
}

fn edit(stage: &Stage, document: &str) -> Result<()> {
    let map = config_map(document);
    stage.api().patch(&map, &map)
}

#[track_caller]
fn expect_active(stage: &mut Stage, version: u32, document: &str) -> Result<Value> {
    let version = version.to_string();
    stage.status(&format!("version {version}"), |status| status["policyVersion"] == version)?;
    let policy = stage.call("ConfigService/Get", json!({}))?["policy"].take();
    assert_eq!(policy["document"], document);
    Ok(policy)
}

fn source_error(stage: &mut Stage, part: &str) -> Result<Value> {
    stage.status(part, |status| text(&status["sources"][0]["error"]).contains(part))
}

#[test]
#[ignore = "needs etcd, kube-apiserver and grpcurl"]
fn a_config_maps_edit_applies_and_a_bad_one_is_explained() -> Result<()> {
    let map = config_map(&document(11));
    let mut stage = Stage::start_with_flags(&[WATCH], std::slice::from_ref(&map))?;
    assert_eq!(expect_active(&mut stage, 1, &document(11))?["source"], "configmap:default/policy");
    edit(&stage, &document(12))?;
    expect_active(&mut stage, 2, &document(12))?;

    let typo = "podMaxBackofSeconds";
    edit(&stage, &default_configuration().with(json!({typo: 13})).to_string())?;
    source_error(&mut stage, typo)?;
    stage.logged(typo)?;
    let event = stage.event(&map, "PolicyRejected")?;
    assert_eq!((text(&event["type"]), text(&event["regarding"]["kind"])), ("Warning", "ConfigMap"));
    assert!(text(&event["note"]).contains(typo), "{event}");
    expect_active(&mut stage, 2, &document(12))?;

    edit(&stage, &document(13))?;
    expect_active(&mut stage, 3, &document(13))?;
    stage.status("the error to clear", |status| status["sources"][0]["error"].is_null())?;
    Ok(())
}

#[test]
#[ignore = "needs etcd, kube-apiserver and grpcurl"]
fn a_config_map_may_appear_late_and_go_again() -> Result<()> {
    let mut stage = Stage::start_with_flags(&[WATCH], &[])?;
    assert_eq!(source_error(&mut stage, "does not exist")?["profiles"], json!(["berth"]));
    let map = stage.api().create(&config_map(&document(11)))?;
    expect_active(&mut stage, 2, &document(11))?;
    stage.api().delete(&map)?;
    source_error(&mut stage, "does not exist")?;
    expect_active(&mut stage, 2, &document(11)).map(drop)
}

#[test]
#[ignore = "needs etcd, kube-apiserver and grpcurl"]
fn an_edit_that_would_strand_pods_is_reported_once_and_applies_when_they_are_gone() -> Result<()> {
    let pods = [pod("first", json!({})), pod("second", json!({}))];
    let objects = [config_map(&document(11)), node("only", "1", "1Gi"), pods[0].clone()];
    let mut stage = Stage::start_with_flags(&[WATCH], &objects)?;
    let renamed = configuration(&[json!({"schedulerName": "other"})]).to_string();
    edit(&stage, &renamed)?;
    assert_eq!(source_error(&mut stage, "1 pod(s)")?["profiles"], json!([CANDIDATE]));
    stage.api().create(&pods[1])?;
    source_error(&mut stage, "2 pod(s)")?;

    stage.api().delete_all(&pods)?;
    expect_active(&mut stage, 2, &renamed)?;
    assert_eq!(stage.api().list("/api/v1/events?fieldSelector=reason%3DPolicyRejected")?.len(), 1);
    Ok(())
}

/// As the kubelet does it: a new folder, and then one link renamed over another.
fn project(mount: &Path, revision: &str, document: &str) -> Result<()> {
    fs::create_dir(mount.join(revision))?;
    fs::write(mount.join(revision).join("policy.yaml"), document)?;
    symlink(revision, mount.join("..data_tmp"))?;
    Ok(fs::rename(mount.join("..data_tmp"), mount.join("..data"))?)
}

#[test]
#[ignore = "needs etcd, kube-apiserver and grpcurl"]
fn a_file_is_read_again_after_a_symlink_swap_and_on_sighup() -> Result<()> {
    let mount = scratch_folder()?;
    let file = mount.path().join("policy.yaml");
    project(mount.path(), "..first", &document(11))?;
    symlink("..data/policy.yaml", &file)?;
    let mut stage = Stage::start_with_flags(&[&format!("--config={}", file.display())], &[])?;
    expect_active(&mut stage, 1, &document(11))?;

    project(mount.path(), "..second", &document(12))?;
    fs::remove_dir_all(mount.path().join("..first"))?;
    expect_active(&mut stage, 2, &document(12))?;

    fs::write(&file, document(13))?;
    stage.berth.process.hang_up()?;
    expect_active(&mut stage, 3, &document(13)).map(drop)
}

#[test]
#[ignore = "needs etcd, kube-apiserver and grpcurl"]
fn a_config_map_wins_over_a_file_at_the_first_start_and_then_the_last_edit_does() -> Result<()> {
    let folder = scratch_folder()?;
    let file = folder.path().join("policy.yaml");
    fs::write(&file, document(11))?;
    let flags = [WATCH, &format!("--config={}", file.display())];
    let mut stage = Stage::start_with_flags(&flags, &[config_map(&document(12))])?;
    expect_active(&mut stage, 1, &document(12))?;
    fs::write(&file, document(13))?;
    expect_active(&mut stage, 2, &document(13)).map(drop)
}
