//! Profiles come, go and are renamed without stranding pods.

use berth_coordinator::Options;
use berth_proto::UpdateRequest;
use serde_json::json;
use tempfile::TempDir;
use tonic::Code;

use crate::member::{Member, document, preset};
use crate::objects::{all_bound, cluster, idle_cluster, node, pod, profiles, v1};
use crate::sources::file;

#[tokio::test]
async fn dropping_a_profile_that_has_pods_needs_force() {
    let mut resident = pod("resident", "bound");
    resident["spec"]["nodeName"] = "node-0".into();
    let (_folder, member) =
        Member::new(cluster([node(0), resident, pod("waiting", "pending")])).await;
    member.update(document(profiles(&["berth", "bound", "pending", "idle"]))).await.unwrap();
    member.update(document(profiles(&["berth", "bound", "pending"]))).await.unwrap();
    for (dropped, kept) in [("bound", "pending"), ("pending", "bound")] {
        for dry_run in [true, false] {
            let request = UpdateRequest { dry_run, ..document(profiles(&["berth", kept])) };
            let status = member.update(request).await.unwrap_err();
            assert_eq!(status.code(), Code::FailedPrecondition, "{dropped}");
            assert!(status.message().contains(&format!("{dropped:?}")), "{status}");
        }
    }
    assert_eq!(member.rollback(1).await.unwrap_err().code(), Code::FailedPrecondition);
    member.update(UpdateRequest { force: true, ..document(profiles(&["berth"])) }).await.unwrap();
    assert_eq!(member.status_now().await.profiles, ["berth"]);
}

#[tokio::test]
async fn a_new_profile_takes_the_pods_that_were_waiting_for_it() {
    let cluster = cluster([node(0), pod("job", "batch")]);
    let (_folder, mut member) = Member::new(cluster.clone()).await;
    member.add_workers(1).await;
    member.update(document(profiles(&["berth", "batch"]))).await.unwrap();
    all_bound(&cluster).await;
    assert_eq!(cluster.policy_version(&cluster.pods()[0].id), Some(2));
}

#[tokio::test]
async fn a_nameless_profile_is_default_scheduler_at_first_and_then_keeps_the_running_name() {
    let nameless = |seconds: u32| v1(json!({"podMaxBackoffSeconds": seconds}));
    let folder = TempDir::new().unwrap();
    let member =
        Member::start(folder.path(), idle_cluster(), file(folder.path(), &nameless(11))).await;
    assert_eq!(member.status_now().await.profiles, ["default-scheduler"]);
    member.update(document(profiles(&["mine"]))).await.unwrap();
    assert!(member.update(document(nameless(12))).await.unwrap().changed);
    assert_eq!(member.status_now().await.profiles, ["mine"]);
}

#[tokio::test]
async fn the_scheduler_name_holds_in_every_version() {
    let named = |name: &'static str| {
        move |options: &mut Options| options.scheduler_name = Some(name.into())
    };
    let (folder, member) = Member::new(idle_cluster()).await;
    member.update(preset("pack")).await.unwrap();
    member.coordinator.shut_down().await.unwrap();

    let member = Member::start(folder.path(), idle_cluster(), named("mine")).await;
    assert_eq!(member.status_now().await.profiles, ["mine"]);
    assert!(member.get(0).await.resolved.contains("MostAllocated"), "renaming undid the update");
    assert!(member.rollback(1).await.unwrap().changed);
    assert_eq!(member.status_now().await.profiles, ["mine"]);
    for (name, written, served) in [
        ("a sole profile", &["other"][..], &["mine"][..]),
        ("default-scheduler among several", &["batch", "default-scheduler"], &["batch", "mine"]),
    ] {
        member.update(document(profiles(written))).await.unwrap();
        assert_eq!(member.status_now().await.profiles, served, "{name}");
    }
    let ambiguous = member.update(document(profiles(&["a", "b"]))).await.unwrap_err();
    assert_eq!(ambiguous.code(), Code::InvalidArgument);
    let before = member.history().await;
    member.coordinator.shut_down().await.unwrap();

    let member = Member::start(folder.path(), idle_cluster(), named("mine")).await;
    assert_eq!(member.history().await, before);
}

#[tokio::test]
async fn a_new_scheduler_name_finds_its_profile_among_several() {
    let folder = TempDir::new().unwrap();
    let with_file = file(folder.path(), &profiles(&["batch", "default-scheduler"]));
    for name in ["first", "second"] {
        let member = Member::start(folder.path(), idle_cluster(), |options| {
            with_file(options);
            options.scheduler_name = Some(name.into());
        })
        .await;
        assert_eq!(member.status_now().await.profiles, ["batch", name]);
        assert!(!member.rollback(1).await.unwrap().changed);
        member.coordinator.shut_down().await.unwrap();
    }
}
