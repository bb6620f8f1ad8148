//! NodeResourcesFit and BalancedAllocation over whole columns.
//!
//! Vector units cannot divide integers, so this works in `f64`. Multiplying by 100, then dividing,
//! then truncating gives the integer result while every amount is below [`LIMIT`]. A stored
//! reciprocal would not, and neither would a fused multiply-add, which Rust never introduces.

use multiversion::multiversion;
use smallvec::SmallVec;

use super::columns::{Columns, LANES, ResourceColumns};
use super::top::OUT;
use crate::framework::Pipeline;
use crate::model::{Load, Node, Resource, Resources};
use crate::plugins::balanced_allocation;
use crate::plugins::node_resources_fit::{Curve, is_scored};
use crate::protocol::Query;
use crate::reasons::Reasons;

/// 64 TiB. Larger amounts take the integer path.
const LIMIT: i64 = 1 << 46;

/// Which form of the resource arithmetic a shard runs. All give the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    /// The widest vectors that this CPU has, found at run time.
    Vectorised,
    /// The same code, compiled for any CPU.
    Portable,
    /// One node at a time, in integers.
    Integer,
}

pub fn holds_node(node: &Node, load: &Load) -> bool {
    holds(&node.allocatable)
        && holds(&load.requested)
        && load.non_zero.cpu_millis.max(load.non_zero.memory_bytes) < LIMIT
}

pub fn holds_query(query: &Query) -> bool {
    holds(&query.fit_requests) && holds(&query.score_requests) && holds(&query.balance_requests)
}

fn holds(amounts: &Resources) -> bool {
    amounts.largest() < LIMIT
}

/// The resources whose columns a query reads.
pub fn resources<'a>(
    pipeline: &'a Pipeline,
    query: &'a Query,
) -> impl Iterator<Item = Resource> + 'a {
    let scored = pipeline.fit_scorer.resources.iter().map(|(resource, _)| resource);
    let scored = scored.chain(&pipeline.balanced_resources).cloned();
    query.fit_requests.iter().map(|(resource, _)| resource).chain(scored)
}

/// A pod's amount of one resource, beside the nodes'.
struct Term<'a> {
    columns: &'a ResourceColumns,
    amount: f64,
    weight: f64,
}

type Terms<'a> = SmallVec<[Term<'a>; 4]>;

/// A query, bound to a shard's columns.
pub struct Task<'a> {
    /// `None` if the Fit filter is off.
    free_pods: Option<&'a [Lanes]>,
    fit: Terms<'a>,
    curve: &'a Curve,
    allocation: Terms<'a>,
    allocation_weight: f64,
    balance: Terms<'a>,
    balance_weight: f64,
}

impl<'a> Task<'a> {
    /// The columns of [`resources`] must exist.
    pub fn new(
        columns: &'a Columns,
        pipeline: &'a Pipeline,
        query: &Query,
        with_scores: bool,
    ) -> Self {
        let term = |resource: &Resource, requests: &Resources, weight: i64| {
            let columns = columns.get(resource).filter(|_| is_scored(resource, requests))?;
            Some(Term { columns, amount: requests.get(resource) as f64, weight: weight as f64 })
        };
        let mut task = Self {
            free_pods: pipeline.filters(Reasons::FIT).then_some(&columns.free_pods[..]),
            fit: Terms::new(),
            curve: &pipeline.fit_scorer.curve,
            allocation: Terms::new(),
            allocation_weight: pipeline.weights.fit as f64,
            balance: Terms::new(),
            balance_weight: pipeline.weights.balance as f64,
        };
        let Query { fit_requests, score_requests, balance_requests, .. } = query;
        task.fit.extend(
            fit_requests.iter().filter_map(|(resource, _)| term(&resource, fit_requests, 1)),
        );
        if with_scores && pipeline.weights.fit != 0 {
            let weighted = pipeline.fit_scorer.resources.iter();
            task.allocation.extend(
                weighted.filter_map(|(resource, weight)| term(resource, score_requests, *weight)),
            );
        }
        let balanced = &pipeline.balanced_resources;
        if with_scores
            && pipeline.weights.balance != 0
            && balanced_allocation::applies(balanced, balance_requests)
        {
            task.balance
                .extend(balanced.iter().filter_map(|resource| term(resource, balance_requests, 1)));
        }
        task
    }
}

/// Writes each node's shortfall, as [`Reasons`], and the weighted sum of its two scores, or
/// [`OUT`] if it falls short.
#[multiversion(targets("x86_64+avx512f+avx512vl+avx512dq", "x86_64+avx2"))]
pub fn vectorised(task: &Task<'_>, shortfalls: &mut [[u64; LANES]], scores: &mut [Lanes]) {
    run(task, shortfalls, scores);
}

#[inline(never)]
pub fn portable(task: &Task, shortfalls: &mut [[u64; LANES]], scores: &mut [Lanes]) {
    run(task, shortfalls, scores);
}

// Everything below is inlined, so that each caller above compiles it for its own CPU. Each loop
// over the lanes becomes a few vector instructions, as long as it has no branch: masks do the choosing.

type Lanes = [f64; LANES];

#[inline(always)]
fn run(task: &Task, shortfalls: &mut [[u64; LANES]], scores: &mut [Lanes]) {
    // Three short loops rather than one long one, so that the CPU overlaps their iterations' divisions.
    for (at, (shortfalls, scores)) in shortfalls.iter_mut().zip(&mut *scores).enumerate() {
        *shortfalls = shortfall(task, at);
        for i in 0..LANES {
            scores[i] = only_if(shortfalls[i] != 0, OUT);
        }
    }
    if let Some(pair) =
        universal_pair(&task.allocation).filter(|_| !matches!(task.curve, Curve::Ratio(_)))
    {
        add_pair_allocation(task, pair, scores.as_flattened_mut());
    } else if !task.allocation.is_empty() {
        for (at, scores) in scores.iter_mut().enumerate() {
            add_weighted(scores, allocation(task, at), task.allocation_weight);
        }
    }
    if let Some(pair) = universal_pair(&task.balance) {
        add_pair_balance(task, pair, scores.as_flattened_mut());
    } else if !task.balance.is_empty() {
        for (at, scores) in scores.iter_mut().enumerate() {
            add_weighted(scores, balance(task, at), task.balance_weight);
        }
    }
}

/// Two resources that every node has, as cpu and memory are. They need no masks, which are most of
/// the work.
#[inline(always)]
fn universal_pair<'a>(terms: &'a [Term<'a>]) -> Option<&'a [Term<'a>; 2]> {
    terms.as_array().filter(|pair| pair.iter().all(|term| term.columns.lacking.is_empty()))
}

#[inline(always)]
fn add_pair_allocation(task: &Task, [a, b]: &[Term; 2], scores: &mut [f64]) {
    let n = scores.len();
    let (capacity_a, scored_a) =
        (&a.columns.capacity.as_flattened()[..n], &a.columns.scored.as_flattened()[..n]);
    let (capacity_b, scored_b) =
        (&b.columns.capacity.as_flattened()[..n], &b.columns.scored.as_flattened()[..n]);
    let (amounts, weights) = ((a.amount, b.amount), (a.weight, b.weight));
    let (scores_free_room, weight) = (matches!(task.curve, Curve::Least), task.allocation_weight);
    // A reciprocal is exact enough here: the added half keeps the quotient clear of every integer.
    let per_weight = 1.0 / (a.weight + b.weight);
    for i in 0..n {
        let sum = percentage(scores_free_room, scored_a[i] + amounts.0, capacity_a[i]) * weights.0
            + percentage(scores_free_room, scored_b[i] + amounts.1, capacity_b[i]) * weights.1;
        scores[i] += ((sum + 0.5) * per_weight).trunc() * weight;
    }
}

#[inline(always)]
fn add_pair_balance(task: &Task, [a, b]: &[Term; 2], scores: &mut [f64]) {
    let n = scores.len();
    let (capacity_a, requested_a) =
        (&a.columns.capacity.as_flattened()[..n], &a.columns.requested.as_flattened()[..n]);
    let (capacity_b, requested_b) =
        (&b.columns.capacity.as_flattened()[..n], &b.columns.requested.as_flattened()[..n]);
    let (amounts, weight) = ((a.amount, b.amount), task.balance_weight);
    for i in 0..n {
        let gap = lesser((requested_a[i] + amounts.0) / capacity_a[i], 1.0)
            - lesser((requested_b[i] + amounts.1) / capacity_b[i], 1.0);
        scores[i] += ((1.0 - (gap / 2.0).abs()) * 100.0).trunc() * weight;
    }
}

/// The whole percentage of a resource that is free, or that is used.
#[inline(always)]
fn percentage(of_free_room: bool, used: f64, capacity: f64) -> f64 {
    ((only_if(of_free_room, capacity) - lesser(used, capacity)).abs() * 100.0 / capacity).trunc()
}

#[inline(always)]
fn add_weighted(totals: &mut Lanes, scores: Lanes, weight: f64) {
    for i in 0..LANES {
        totals[i] += scores[i] * weight;
    }
}

#[inline(always)]
fn shortfall(task: &Task, at: usize) -> [u64; LANES] {
    let mut reasons = [0; LANES];
    let Some(free_pods) = task.free_pods else { return reasons };
    let free_pods = free_pods[at];
    for i in 0..LANES {
        reasons[i] = mask(free_pods[i] < 1.0) & Reasons::TOO_MANY_PODS.0;
    }
    for (position, term) in task.fit.iter().enumerate() {
        let (capacity, requested) = (term.columns.capacity[at], term.columns.requested[at]);
        let reason = Reasons::insufficient(position).0;
        for i in 0..LANES {
            reasons[i] |= mask(term.amount > capacity[i] - requested[i]) & reason;
        }
    }
    reasons
}

#[inline(always)]
fn allocation(task: &Task, at: usize) -> Lanes {
    let (mut sums, mut weights) = ([0.0; LANES], [0.0; LANES]);
    let scores_free_room = matches!(task.curve, Curve::Least);
    // RequestedToCapacityRatio leaves out the resources that score 0, and rounds their mean.
    let (least_counted, half) =
        if matches!(task.curve, Curve::Ratio(_)) { (1.0, 0.5) } else { (0.0, 0.0) };
    for term in &task.allocation {
        let (capacity, scored) = (term.columns.capacity[at], term.columns.scored[at]);
        let mut parts = [0.0; LANES];
        for i in 0..LANES {
            parts[i] = percentage(scores_free_room, scored[i] + term.amount, capacity[i]);
        }
        if let Curve::Ratio(table) = task.curve {
            parts = look_up(table, parts);
        }
        for i in 0..LANES {
            let counts = (capacity[i] > 0.0) & (parts[i] >= least_counted);
            sums[i] += only_if(counts, parts[i] * term.weight);
            weights[i] += only_if(counts, term.weight);
        }
    }
    // A quotient of two small integers is never within a rounding error of a half unless it is one.
    for i in 0..LANES {
        sums[i] = only_if(weights[i] > 0.0, (sums[i] / weights[i] + half).trunc());
    }
    sums
}

/// Not inlined: its scalar loads would keep the code around it from being vectorised.
#[inline(never)]
fn look_up(table: &[u8; 101], percentages: Lanes) -> Lanes {
    percentages.map(|percentage| table[(percentage as u32).min(100) as usize].into())
}

#[inline(always)]
fn balance(task: &Task, at: usize) -> Lanes {
    let [mut counts, mut totals, mut deviations] = [[0.0f64; LANES]; 3];
    for term in &task.balance {
        let (capacity, fractions) = (term.columns.capacity[at], fractions(term, at));
        for i in 0..LANES {
            let fraction = only_if(capacity[i] > 0.0, fractions[i]);
            // With two fractions this ends as their difference.
            deviations[i] = (fraction - deviations[i]).abs();
            totals[i] += fraction;
            counts[i] += only_if(capacity[i] > 0.0, 1.0);
        }
    }
    for i in 0..LANES {
        deviations[i] = only_if(counts[i] == 2.0, deviations[i] / 2.0);
    }
    if task.balance.len() > 2 {
        let mut squares = [0.0; LANES];
        for term in &task.balance {
            let (capacity, fractions) = (term.columns.capacity[at], fractions(term, at));
            for i in 0..LANES {
                let offset = fractions[i] - totals[i] / counts[i];
                squares[i] += only_if(capacity[i] > 0.0, offset * offset);
            }
        }
        for i in 0..LANES {
            deviations[i] += only_if(counts[i] > 2.0, (squares[i] / counts[i]).sqrt());
        }
    }
    for deviation in &mut deviations {
        *deviation = ((1.0 - *deviation) * 100.0).trunc();
    }
    deviations
}

#[inline(always)]
fn fractions(term: &Term, at: usize) -> Lanes {
    let (capacity, mut fractions) = (term.columns.capacity[at], term.columns.requested[at]);
    for i in 0..LANES {
        fractions[i] = lesser((fractions[i] + term.amount) / capacity[i], 1.0);
    }
    fractions
}

#[inline(always)]
fn mask(condition: bool) -> u64 {
    u64::from(condition).wrapping_neg()
}

/// The value or 0, even if the value is not a number.
#[inline(always)]
fn only_if(condition: bool, value: f64) -> f64 {
    f64::from_bits(mask(condition) & value.to_bits())
}

/// One instruction, where `f64::min` spends three on NaNs that are masked out anyway.
#[inline(always)]
fn lesser(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}
