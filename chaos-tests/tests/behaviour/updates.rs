//! Changing the policy over gRPC while pods keep coming.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use berth_chaos_tests::api::Api;
use berth_chaos_tests::configuration;
use berth_chaos_tests::objects::{CANDIDATE, With, name, node, pod, text};
use serde_json::{Value, json};

use crate::grpcurl;
use crate::stage::Stage;

const UPDATES: u64 = 100;
const POD_INTERVAL: Duration = Duration::from_millis(50);
/// Room for a quarter of an hour of the stream.
const NODES: usize = 200;
/// On a pod: the version that the last finished `Update` had returned before its creation.
const CREATED_AFTER: &str = "example.invalid/created-after";

fn scoring(strategy: &str) -> String {
    let fit = json!({"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": strategy}}});
    configuration(&[json!({"schedulerName": CANDIDATE, "pluginConfig": [fit]})]).to_string()
}

fn create_after(api: &Api, name: &str, version: u64) -> Result<Value> {
    let mark = json!({"metadata": {"annotations": {CREATED_AFTER: version.to_string()}}});
    api.create(&pod(name, json!({"cpu": "10m"})).with(mark))
}

/// Creates pods until the other end of `stop` is dropped, and returns how many.
fn stream(api: &Api, returned: &AtomicU64, stop: Receiver<()>) -> Result<u64> {
    let mut created = 0;
    while stop.recv_timeout(POD_INTERVAL) == Err(RecvTimeoutError::Timeout) {
        create_after(api, &format!("stream-{created}"), returned.load(Ordering::SeqCst))?;
        created += 1;
    }
    Ok(created)
}

#[test]
#[ignore = "needs etcd, kube-apiserver and grpcurl"]
fn a_hundred_updates_lose_no_pod_and_each_holds_once_it_has_returned() -> Result<()> {
    let nodes: Vec<_> = (0..NODES).map(|i| node(&format!("node-{i}"), "8", "8Gi")).collect();
    let mut stage = Stage::start(&nodes)?;
    stage.logged("scheduling has begun")?;
    let before = stage.status("the workers", |status| status["workers"][1].is_object())?;

    let returned = AtomicU64::new(1);
    let streamed = thread::scope(|scope| {
        let (running, stop) = mpsc::channel();
        let streaming = scope.spawn(|| stream(stage.api(), &returned, stop));
        for (version, strategy) in
            (2..2 + UPDATES).zip(["MostAllocated", "LeastAllocated"].iter().cycle())
        {
            let reply =
                stage.call("ConfigService/Update", json!({"document": scoring(strategy)}))?;
            assert_eq!(reply["version"], version.to_string(), "{reply}");
            assert_eq!(reply["unacknowledgedWorkers"], Value::Null, "{reply}");
            returned.store(version, Ordering::SeqCst);
            // However slow the stream, every version has a pod right behind it.
            create_after(stage.api(), &format!("after-{version}"), version)?;
        }
        drop(running);
        streaming.join().expect("the stream of pods panicked")
    })?;

    stage.all_bound()?;
    let pods = stage.api().pods()?;
    assert_eq!(pods.len() as u64, streamed + UPDATES);
    for pod in &pods {
        let version = |key| text(&pod["metadata"]["annotations"][key]).parse::<u64>();
        let (floor, used) = (version(CREATED_AFTER)?, version("berth.dev/policy-version")?);
        assert!(
            used >= floor,
            "{} came after version {floor}, and was placed under {used}",
            name(pod)
        );
    }
    // A restart would begin a new term, and count its placements from zero.
    let after = stage.status("an empty queue", |status| status["queue"] == json!({}))?;
    assert_eq!(after["term"], before["term"]);
    assert_eq!(after["placed"], pods.len().to_string());
    Ok(())
}

#[test]
#[ignore = "needs etcd, kube-apiserver and grpcurl"]
fn grpcurl_finds_the_services_with_their_comments_and_their_health() -> Result<()> {
    let stage = Stage::start_with_flags(&[], &[])?;
    let address = stage.berth.address.to_string();
    let listed = grpcurl::run(&[&address, "list"])?;
    for service in ["berth.v1.ConfigService", "berth.v1.StatusService"] {
        assert!(listed.lines().any(|line| line == service), "{listed}");
        let request = json!({"service": service}).to_string();
        let health = grpcurl::run(&["-d", &request, &address, "grpc.health.v1.Health/Check"])?;
        assert!(health.contains("\"SERVING\""), "{health}");
    }
    for (symbol, comment) in [
        ("berth.v1.ConfigService", "// Checks a policy, commits it"),
        ("berth.v1.UpdateRequest", "// Refuse the update unless"),
        ("berth.v1.StatusResponse", "// The member that answered"),
    ] {
        let described = grpcurl::run(&[&address, "describe", symbol])?;
        assert!(described.contains(comment), "{described}");
    }
    Ok(())
}
