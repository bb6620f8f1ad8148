//! What each call does, and how it refuses.

use berth_coordinator::DefaultScheduler;
use berth_proto::*;
use futures::future::join_all;
use serde_json::json;
use tempfile::TempDir;
use tonic::Code;

use crate::member::{Member, document, eventually, preset, seconds};
use crate::objects::{backoff, idle_cluster, profiles, v1};

#[tokio::test]
async fn a_refused_update_has_its_code_and_changes_nothing() {
    let folder = TempDir::new().unwrap();
    let forbid = |options: &mut berth_coordinator::Options| {
        options.default_scheduler = DefaultScheduler::Forbidden
    };
    let member = Member::start(folder.path(), idle_cluster(), forbid).await;
    let pointer = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1alpha1",
        "kind": "KubeSchedulerConfiguration",
        "algorithmSource": {"policy": {"file": {"path": "policy.json"}}},
    });
    let good = || document(backoff(11));
    let invalid = [
        ("nothing", UpdateRequest::default(), "either"),
        ("both", UpdateRequest { preset: "pack".into(), ..good() }, "either"),
        ("a typo", document(v1(json!({"profile": []}))), "profiles"),
        ("too large", document(" ".repeat(berth_policy::MAX_DOCUMENT_BYTES + 1)), "larger than"),
        ("only a pointer", document(pointer), "policy.json"),
        ("an unknown preset", preset("pak"), "pack"),
        ("an unknown profile", UpdateRequest { profile: "x".into(), ..preset("pack") }, "berth"),
        ("a long note", UpdateRequest { note: "n".repeat(1025), ..good() }, "note"),
        ("a long author", UpdateRequest { author: "a".repeat(257), ..good() }, "author"),
        ("a negative hold", UpdateRequest { hold: seconds(-1), ..good() }, "hold"),
        ("an endless timeout", UpdateRequest { timeout: seconds(i64::MAX), ..good() }, "timeout"),
    ];
    let stale = |request| UpdateRequest { expected_version: Some(7), ..request };
    let others = [
        (Code::Aborted, ("a stale document", stale(good()), "is 1, not 7")),
        (Code::Aborted, ("a stale preset", stale(preset("pack")), "is 1, not 7")),
        (
            Code::FailedPrecondition,
            ("twins", document(profiles(&["default-scheduler"])), "--leader-elect=false"),
        ),
    ];
    for (code, (name, request, part)) in
        invalid.map(|case| (Code::InvalidArgument, case)).into_iter().chain(others)
    {
        for dry_run in [false, true] {
            let status =
                member.update(UpdateRequest { dry_run, ..request.clone() }).await.unwrap_err();
            assert_eq!(status.code(), code, "{name}: {status}");
            assert!(status.message().contains(part), "{name}: {status}");
        }
    }
    assert_eq!(member.history().await.len(), 1);
}

#[tokio::test]
async fn a_version_outside_the_history_is_not_found() {
    let (_folder, member) = Member::new(idle_cluster()).await;
    for (name, status) in [
        ("get", member.config().get(GetRequest { version: 2 }).await.unwrap_err()),
        ("watch", member.config().watch(WatchRequest { after_version: 2 }).await.unwrap_err()),
        ("rollback", member.rollback(2).await.unwrap_err()),
        ("rollback from the first", member.rollback(0).await.unwrap_err()),
    ] {
        assert_eq!(status.code(), Code::NotFound, "{name}: {status}");
    }
}

#[tokio::test]
async fn a_member_that_is_stopping_is_unavailable() {
    let (_folder, member) = Member::new(idle_cluster()).await;
    member.coordinator.close().await;
    assert_eq!(member.update(preset("pack")).await.unwrap_err().code(), Code::Unavailable);
}

#[tokio::test]
async fn a_commit_that_outlasts_its_timeout_exceeds_the_deadline() {
    let (_folder, member) = Member::new(idle_cluster()).await;
    let timeout = Some(prost_types::Duration { seconds: 0, nanos: 1 });
    // A commit can beat even this, since timers are coarse. A crowd of them cannot for long.
    let status = eventually("a late commit", async || {
        let hurried =
            |number| member.update(UpdateRequest { timeout, ..document(backoff(number)) });
        join_all((11..31).map(hurried)).await.into_iter().find_map(Result::err)
    });
    assert_eq!(status.await.code(), Code::DeadlineExceeded);
}

#[tokio::test]
async fn dry_runs_and_equal_policies_make_no_version_and_a_rollback_does() {
    let (_folder, member) = Member::new(idle_cluster()).await;
    let dry = UpdateRequest { dry_run: true, hold: seconds(60), ..document(backoff(11)) };
    let dry = member.update(dry).await.unwrap();
    assert_eq!((dry.version, dry.changed, dry.changes.len(), dry.hold), (1, true, 1, None));

    let signed = UpdateRequest {
        author: "ada".into(),
        note: "why".into(),
        expected_version: Some(1),
        ..document(backoff(11))
    };
    let real = member.update(signed).await.unwrap();
    assert_eq!((real.version, real.changed, real.changes), (2, true, dry.changes));
    let equal = member.update(document(format!("# Saved again.\n{}", backoff(11)))).await.unwrap();
    assert_eq!((equal.version, equal.changed, equal.changes.len()), (2, false, 0));

    assert_eq!(member.rollback(0).await.unwrap().version, 3);
    assert_eq!(member.rollback(2).await.unwrap().version, 4);
    let history = member.history().await;
    let sources = Vec::from_iter(history.iter().map(|version| &version.source[..]));
    assert_eq!(sources, ["default", "api", "rollback:1", "rollback:2"]);
    assert_eq!((&*history[1].author, &*history[1].note), ("ada", "why"));
    assert_eq!((&history[2].resolved, &*history[2].author), (&history[0].resolved, "127.0.0.1"));
    assert_eq!(history[3].document, backoff(11));
}

#[tokio::test]
async fn of_updates_that_expect_one_version_only_one_lands() {
    let (_folder, member) = Member::new(idle_cluster()).await;
    let rival = |number| {
        member.update(UpdateRequest { expected_version: Some(1), ..document(backoff(number)) })
    };
    let refusals = join_all((11..19).map(rival)).await.into_iter().filter_map(Result::err);
    assert_eq!(Vec::from_iter(refusals.map(|status| status.code())), [Code::Aborted; 7]);
    assert_eq!(member.get(0).await.version, 2);
}

#[tokio::test]
async fn presets_that_race_for_different_profiles_all_land() {
    let (_folder, member) = Member::new(idle_cluster()).await;
    let names = ["a", "b", "c", "d", "e", "f"];
    member.update(document(profiles(&names))).await.unwrap();
    let pack = |name: &str| member.update(UpdateRequest { profile: name.into(), ..preset("pack") });
    for reply in join_all(names.map(pack)).await {
        assert!(reply.unwrap().changed);
    }
    assert_eq!(member.get(0).await.resolved.matches("MostAllocated").count(), names.len());
}

#[tokio::test]
async fn validate_answers_with_every_problem_and_changes_nothing() {
    let (_folder, member) = Member::new(idle_cluster()).await;
    let validate = async |document| {
        member.config().validate(ValidateRequest { document }).await.unwrap().into_inner()
    };
    let bad = validate(v1(json!({"profile": [], "extender": []}))).await;
    assert_eq!((bad.valid, bad.errors.len(), bad.errors[0].line), (false, 2, 1));
    let good = validate(backoff(11)).await;
    assert!(good.valid);
    assert_eq!(member.update(document(backoff(11))).await.unwrap().version, 2);
    assert_eq!(member.get(2).await.resolved, good.resolved);
}
