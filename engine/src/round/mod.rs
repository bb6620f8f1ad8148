//! One round: a batch of pods, decided exactly as if each were scored alone against every node.
//!
//! [`Round::plan`] groups the pods by signature and makes one [`Query`] for each. Workers survey
//! their shards as they stand at the start of the round. [`Round::decide`] then takes the pods in
//! order, and corrects the surveys for what the batch has done so far:
//!
//! - Nodes that the batch has changed are *touched*. They are skipped in the workers' lists, and
//!   surveyed afresh for each pod: as they were, to leave their classes, and as they are, to join
//!   new ones.
//! - Cross-node filters and normalisation run over the corrected classes.
//! - The last entry of a truncated list bounds what its worker did not send. If a bound beats the
//!   best known node, the batch is cut there. The first pod is never cut.

mod census;
mod pace;
mod plan;
mod standings;
mod touched;

use std::sync::Arc;

use foldhash::HashMap;

pub(crate) use self::census::{Census, Facets};
pub use self::pace::Pace;
use self::plan::{Choice, Plan, Queries};
pub(crate) use self::standings::Standing;
use self::standings::Standings;
use self::touched::Touched;
use crate::framework::Framework;
use crate::model::Pod;
use crate::protocol::{Query, Survey};
use crate::reasons::Reasons;
use crate::state::{ClusterState, Resident, Subject};

#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    /// The pod now takes room on a node.
    Placed(Resident),
    /// It fits no node. Only a change that cures one of `reasons` is worth another try.
    Unschedulable { message: Arc<str>, reasons: Reasons },
    /// It cannot be judged, and will not be until the pod or the policy changes.
    Unsupported { message: Arc<str> },
}

/// The workers' shards do not add up to the leader's cluster.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the workers' surveys disagree with the leader: {0}")]
pub struct Disagreement(pub(crate) &'static str);

pub struct Outcome {
    /// For the first pods of the batch. The rest were cut, and belong in the next round.
    pub decisions: Vec<Decision>,
    /// Why the batch was cut, if the workers are at fault. The decisions made still hold.
    pub disagreement: Option<Disagreement>,
}

pub struct Round {
    framework: Arc<Framework>,
    /// Each pod, with the position of its plan.
    pods: Vec<(Arc<Pod>, usize)>,
    plans: Vec<Plan>,
    queries: Queries,
}

impl Round {
    /// Each pod comes with the position of its profile in the policy.
    ///
    /// Nothing else may change `state` until the round is decided or dropped. Drain the state's
    /// changes to the workers after this, and before the queries.
    pub fn plan(
        state: &mut ClusterState,
        framework: &Arc<Framework>,
        batch: impl IntoIterator<Item = (Arc<Pod>, usize)>,
    ) -> Self {
        state.counters.begin_round();
        let mut pods: Vec<_> = batch.into_iter().collect();
        let mut firsts = Vec::new();
        let mut signatures = HashMap::default();
        let plan_of: Vec<usize> = (pods.iter())
            .map(|(pod, profile)| {
                *signatures.entry((*profile, &pod.footprint, &pod.demand)).or_insert_with(|| {
                    firsts.push((pod, *profile));
                    firsts.len() - 1
                })
            })
            .collect();
        // A pod's terms bear on the pods after it, so their keys must be in play from the start.
        for term in firsts.iter().flat_map(|(pod, _)| &pod.footprint.affinity_terms) {
            state.counter(Subject::Holders(term.clone()));
        }
        let mut queries = Queries::default();
        let plans: Vec<_> = (firsts.into_iter())
            .map(|(pod, profile)| Plan::new(state, framework, profile, pod, &mut queries))
            .collect();
        for (position, (entry, plan)) in pods.iter_mut().zip(plan_of).enumerate() {
            entry.1 = plan;
            if let Plan::Judged(judge) = &plans[plan] {
                queries.last_pods[judge.query] = position;
            }
        }
        Self { framework: framework.clone(), pods, plans, queries }
    }

    pub fn pods(&self) -> impl ExactSizeIterator<Item = &Arc<Pod>> {
        self.pods.iter().map(|(pod, _)| pod)
    }

    /// The queries in the order of their first pods, each with the position of its last pod.
    pub fn queries(&self) -> impl ExactSizeIterator<Item = (&Query, usize)> {
        self.queries.list.iter().zip(self.queries.last_pods.iter().copied())
    }

    /// Takes one reply from each worker. A reply answers the queries in order, and may stop early
    /// to stay small, which cuts the batch.
    pub fn decide(&mut self, state: &mut ClusterState, replies: Vec<Vec<Survey>>) -> Outcome {
        let mut decisions = Vec::with_capacity(self.pods.len());
        let disagreement = self.decide_into(&mut decisions, state, replies).err();
        Outcome { decisions, disagreement }
    }

    fn decide_into(
        &mut self,
        decisions: &mut Vec<Decision>,
        state: &mut ClusterState,
        replies: Vec<Vec<Survey>>,
    ) -> Result<(), Disagreement> {
        let mut replies: Vec<_> = replies.into_iter().map(Vec::into_iter).collect();
        let answered = replies.iter().map(ExactSizeIterator::len).min().unwrap_or(0);
        let mut standings = Vec::with_capacity(answered);
        for query in self.queries.list.iter().take(answered) {
            standings.push(Standings::merge(
                state,
                query,
                replies.iter_mut().filter_map(Iterator::next),
            )?);
        }
        let mut touched = Touched::new(&self.framework, &self.queries.list);
        for (pod, plan) in &self.pods {
            let judge = match &mut self.plans[*plan] {
                Plan::Judged(judge) => judge,
                Plan::Refused(refusal) => {
                    decisions.push(refusal.decision());
                    continue;
                }
            };
            let (query, Some(standings)) =
                (&self.queries.list[judge.query], standings.get_mut(judge.query))
            else {
                return if decisions.is_empty() {
                    Err(Disagreement("a reply is empty"))
                } else {
                    Ok(())
                };
            };
            standings.correct(state, query, &mut touched)?;
            match judge.choose(state, &self.framework, pod, query, standings)? {
                Choice::Node(node) => {
                    decisions.push(Decision::Placed(touched.place(state, node, pod)?))
                }
                Choice::Refused(refusal) => decisions.push(refusal.decision()),
                Choice::Cut if touched.is_empty() => return Err(Disagreement("a list is empty")),
                Choice::Cut => break,
            }
        }
        Ok(())
    }
}
