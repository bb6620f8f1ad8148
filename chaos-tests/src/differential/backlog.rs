//! Judges how a candidate drained a backlog, by rebuilding its result one pod at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::judge::{Judge, Opinion};
use super::oracle::Oracle;
use super::outcome::Outcome;
use crate::Scheduler;
use crate::api::Api;
use crate::objects::{With, name, revision};

/// Nothing announces the last retry. Queues look at their backoffs once a second.
const QUIET: Duration = Duration::from_millis(1500);
/// Bounds the search for an order of retries, which is exponential when there is none.
const MOST_DEAD_ENDS: usize = 64;

struct Decision<'a> {
    pod: &'a Value,
    outcome: Outcome,
    /// Of the pod's last write. Binds are concurrent, so this only hints at the order of decisions.
    revision: u64,
}

impl Decision<'_> {
    /// Puts the pod back where the candidate had bound it, if anywhere.
    fn restore(&self, api: &Api) -> Result<()> {
        let Some(node) = self.outcome.node() else { return Ok(()) };
        api.create(&self.pod.clone().with(json!({"spec": {"nodeName": node}}))).map(drop)
    }
}

/// `backlog` is already in the cluster, and is listed by falling priority. Returns the pods of it
/// that are left resident.
pub(super) fn check(
    api: &Api,
    candidate: &mut Scheduler,
    judge: &mut Judge,
    backlog: &[Value],
) -> Result<Vec<Value>> {
    let decisions = wait_until_drained(api, candidate, backlog)?;
    // Pending pods go first, or they would take the room that the others free.
    api.delete_all(&api.unbound_pods()?)?;
    let bound = decisions.iter().filter(|decision| decision.outcome.node().is_some());
    let mut residents: Vec<Value> = bound.map(|decision| decision.pod.clone()).collect();
    api.delete_all(&residents)?;

    // A pod that fitted nowhere in its turn may have been tried again after all the others.
    let (mut placed_later, mut refused_later) = (Vec::new(), Vec::new());
    for decision in &decisions {
        let opinion = judge.oracle.review(decision.pod, &decision.outcome)?;
        match (opinion.objection(&decision.outcome), &opinion, &decision.outcome) {
            (Some(_), Opinion::Refuses(_), Outcome::Bound(_)) => placed_later.push(decision),
            (Some(_), Opinion::Refuses(_), Outcome::Refused(_)) => refused_later.push(decision),
            (objection, ..) => {
                judge.record(decision.pod, &decision.outcome, objection);
                decision.restore(api)?;
            }
        }
    }

    placed_later.sort_by_key(|decision| decision.revision);
    let mut search = OrderSearch { api, oracle: &mut judge.oracle, dead_ends: BTreeSet::new() };
    let explained = search.restore_all(&placed_later)?;
    for decision in &placed_later {
        let objection = (!explained).then(|| {
            residents.retain(|pod| pod != decision.pod);
            let outcome = &decision.outcome;
            format!(
                "{outcome:?}, but it fits nowhere in its turn, and no order of retries is right"
            )
        });
        judge.record(decision.pod, &decision.outcome, objection);
    }
    for Decision { pod, outcome, .. } in refused_later {
        let objection = judge.oracle.review(pod, outcome)?.objection(outcome);
        // The refusal may date from between two placed retries, and nothing tells which two.
        if objection.is_none() || placed_later.is_empty() {
            judge.record(pod, outcome, objection);
        }
    }
    Ok(residents)
}

fn wait_until_drained<'a>(
    api: &Api,
    candidate: &mut Scheduler,
    backlog: &'a [Value],
) -> Result<Vec<Decision<'a>>> {
    let (mut last_write, mut last_change) = (None, Instant::now());
    let pods = candidate.process.wait_for("the backlog to drain", || {
        let pods = api.pods()?;
        let write = pods.iter().map(revision).max();
        if write != last_write {
            (last_write, last_change) = (write, Instant::now());
        }
        let decided = pods.iter().all(|pod| Outcome::of(pod).is_some());
        Ok((decided && last_change.elapsed() > QUIET).then_some(pods))
    })?;
    let by_name: BTreeMap<&str, &Value> = pods.iter().map(|pod| (name(pod), pod)).collect();
    let decision = |pod| {
        let live = by_name.get(name(pod))?;
        Some(Decision { pod, outcome: Outcome::of(live)?, revision: revision(live) })
    };
    backlog.iter().map(decision).collect::<Option<_>>().context("a pod of the backlog is gone")
}

/// Looks for an order in which every retried pod went to a best node.
struct OrderSearch<'a, 'b> {
    api: &'a Api,
    oracle: &'a mut Oracle<'b>,
    /// Sets of remaining pods, each by their revisions, for which there is no such order.
    dead_ends: BTreeSet<Vec<u64>>,
}

impl OrderSearch<'_, '_> {
    /// Restores all the pods if there is such an order, and otherwise none.
    fn restore_all(&mut self, remaining: &[&Decision]) -> Result<bool> {
        let key: Vec<u64> = remaining.iter().map(|decision| decision.revision).collect();
        for (i, next) in remaining.iter().enumerate() {
            if self.dead_ends.contains(&key) || self.dead_ends.len() >= MOST_DEAD_ENDS {
                break;
            }
            if self.oracle.review(next.pod, &next.outcome)?.objection(&next.outcome).is_none() {
                next.restore(self.api)?;
                if self.restore_all(&[&remaining[..i], &remaining[i + 1..]].concat())? {
                    return Ok(true);
                }
                self.api.delete(next.pod)?;
            }
        }
        self.dead_ends.insert(key);
        Ok(remaining.is_empty())
    }
}
