//! Berth's decisions against the real kube-scheduler's, on seeded random clusters.

use std::convert::identity;
use std::env::{self, VarError};
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use berth_chaos_tests::Program;
use berth_chaos_tests::differential::{Candidate, Differential};
use berth_chaos_tests::objects::With;
use serde_json::{Value, json};

#[test]
#[ignore = "needs etcd, kube-apiserver and kube-scheduler"]
fn berth_decides_as_kube_scheduler_does() -> Result<()> {
    expect_agreement("berth_decides", 1..=12, |seed| Program::Berth {
        workers: 1 + seed as usize % 4,
    })
}

/// Shows that the judge raises no false alarm.
#[test]
#[ignore = "needs etcd, kube-apiserver and kube-scheduler"]
fn kube_scheduler_agrees_with_itself() -> Result<()> {
    expect_agreement("agrees_with_itself", 1..=2, |_| Program::KubeScheduler)
}

#[test]
#[ignore = "needs etcd, kube-apiserver and kube-scheduler"]
fn a_candidate_with_other_weights_is_caught() -> Result<()> {
    fn reweigh(profile: Value) -> Value {
        let balance_above_all = json!([{"name": "NodeResourcesBalancedAllocation", "weight": 100}]);
        profile.with(json!({"plugins": {"score": {"enabled": balance_above_all}}}))
    }
    let candidate = Candidate { program: Program::KubeScheduler, profile: reweigh };
    let report = Differential::start()?.run(&candidate, 1)?;
    for part in ["backlog-", "single-"] {
        let caught = |wrong: &String| wrong.contains("best is") && wrong.contains(part);
        assert!(
            report.wrong.iter().any(caught),
            "no {part} pod was found on a worse node: {report}"
        );
    }
    Ok(())
}

fn expect_agreement(
    test: &str,
    default_seeds: RangeInclusive<u64>,
    program: fn(u64) -> Program,
) -> Result<()> {
    let seeds = chosen_seeds()?.unwrap_or(default_seeds);
    let differential = Differential::start()?;
    let mut replays = Vec::new();
    for seed in seeds {
        let replay =
            format!("BERTH_SEEDS={seed} cargo test -p berth-chaos-tests -- --ignored {test}");
        let candidate = Candidate { program: program(seed), profile: identity };
        let report =
            differential.run(&candidate, seed).with_context(|| format!("to replay: {replay}"))?;
        println!("seed {seed}: {report}");
        if !report.wrong.is_empty() {
            replays.push(replay);
        }
    }
    ensure!(replays.is_empty(), "wrong decisions; to replay:\n{}", replays.join("\n"));
    Ok(())
}

fn chosen_seeds() -> Result<Option<RangeInclusive<u64>>> {
    let text = match env::var("BERTH_SEEDS") {
        Err(VarError::NotPresent) => return Ok(None),
        text => text?,
    };
    let (first, last) = text.split_once('-').unwrap_or((&text, &text));
    let seeds = first.parse().ok().zip(last.parse().ok()).filter(|(first, last)| first <= last);
    let (first, last) = seeds.context("BERTH_SEEDS must be N or FIRST-LAST")?;
    Ok(Some(first..=last))
}
