//! NodeResourcesFit and BalancedAllocation over whole columns.
//!
//! Vector units cannot divide integers, so this works in `f64`. Multiplying by 100, then dividing,
//! then truncating gives the integer result while every amount is below [`LIMIT`]. A stored
//! reciprocal would not, and neither would a fused multiply-add, which Rust never introduces.

use std::ops::Range;

use multiversion::multiversion;
use smallvec::SmallVec;

use super::columns::{Columns, ResourceColumns};
use crate::framework::Pipeline;
use crate::model::{Load, Node, Resource, Resources};
use crate::plugins::balanced_allocation;
use crate::plugins::node_resources_fit::{Curve, is_scored};
use crate::protocol::Query;
use crate::reasons::Reasons;

/// 64 TiB. Larger amounts take the integer path.
const LIMIT: i64 = 1 << 46;
/// Nodes to a block: small enough that a block's temporaries stay in the first-level cache.
const BLOCK: usize = 256;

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
    free_pods: Option<&'a [f64]>,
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

pub struct Temporaries([[f64; BLOCK]; 4]);

impl Default for Temporaries {
    fn default() -> Self {
        Self([[0.0; BLOCK]; 4])
    }
}

/// Writes each node's shortfall, as [`Reasons`], and the weighted sum of its two scores.
#[multiversion(targets("x86_64+avx512f+avx512vl+avx512dq", "x86_64+avx2"))]
pub fn vectorised(
    task: &Task<'_>,
    temporaries: &mut Temporaries,
    shortfalls: &mut [u64],
    scores: &mut [f64],
) {
    run(task, temporaries, shortfalls, scores);
}

#[inline(never)]
pub fn portable(
    task: &Task,
    temporaries: &mut Temporaries,
    shortfalls: &mut [u64],
    scores: &mut [f64],
) {
    run(task, temporaries, shortfalls, scores);
}

// Everything below is inlined, so that each caller above compiles it for its own CPU. The loops
// index slices of one known length and select rather than branch, which lets them vectorise.

#[inline(always)]
fn run(task: &Task, temporaries: &mut Temporaries, shortfalls: &mut [u64], scores: &mut [f64]) {
    let blocks = shortfalls.chunks_mut(BLOCK).zip(scores.chunks_mut(BLOCK));
    for (number, (shortfalls, scores)) in blocks.enumerate() {
        let range = number * BLOCK..number * BLOCK + scores.len();
        filter(task, range.clone(), shortfalls);
        scores.fill(0.0);
        if !task.allocation.is_empty() {
            add_allocation(task, range.clone(), temporaries, scores);
        }
        if !task.balance.is_empty() {
            add_balance(task, range, temporaries, scores);
        }
    }
}

#[inline(always)]
fn filter(task: &Task, range: Range<usize>, shortfalls: &mut [u64]) {
    let Some(free_pods) = task.free_pods else { return shortfalls.fill(0) };
    for (shortfall, free) in shortfalls.iter_mut().zip(&free_pods[range.clone()]) {
        *shortfall = if *free < 1.0 { Reasons::TOO_MANY_PODS.0 } else { 0 };
    }
    for (position, term) in task.fit.iter().enumerate() {
        let reason = Reasons::insufficient(position).0;
        let nodes =
            term.columns.capacity[range.clone()].iter().zip(&term.columns.requested[range.clone()]);
        for (shortfall, (capacity, requested)) in shortfalls.iter_mut().zip(nodes) {
            *shortfall |= if term.amount > capacity - requested { reason } else { 0 };
        }
    }
}

#[inline(always)]
fn add_allocation(
    task: &Task,
    range: Range<usize>,
    temporaries: &mut Temporaries,
    scores: &mut [f64],
) {
    let n = scores.len();
    let [sums, weights, parts, _] = temporaries.0.each_mut().map(|array| &mut array[..n]);
    sums.fill(0.0);
    weights.fill(0.0);
    let scores_free_room = matches!(task.curve, Curve::Least);
    // RequestedToCapacityRatio leaves out the resources that score 0.
    let least_counted = if matches!(task.curve, Curve::Ratio(_)) { 1.0 } else { 0.0 };
    for term in &task.allocation {
        let capacity = &term.columns.capacity[range.clone()][..n];
        let scored = &term.columns.scored[range.clone()][..n];
        for i in 0..n {
            let used = lesser(scored[i] + term.amount, capacity[i]);
            let part = if scores_free_room { capacity[i] - used } else { used };
            parts[i] = (part * 100.0 / capacity[i]).trunc();
        }
        if let Curve::Ratio(table) = task.curve {
            for part in parts.iter_mut() {
                *part = table[(*part as usize).min(100)].into();
            }
        }
        for i in 0..n {
            let counts = (capacity[i] > 0.0) & (parts[i] >= least_counted);
            sums[i] += if counts { parts[i] * term.weight } else { 0.0 };
            weights[i] += if counts { term.weight } else { 0.0 };
        }
    }
    // The quotient of two small integers is never within a rounding error of a half, unless it is
    // one, so adding a half and truncating rounds it.
    let half = least_counted / 2.0;
    for i in 0..n {
        let mean = (sums[i] / weights[i] + half).trunc();
        scores[i] += if weights[i] > 0.0 { mean * task.allocation_weight } else { 0.0 };
    }
}

#[inline(always)]
fn add_balance(
    task: &Task,
    range: Range<usize>,
    temporaries: &mut Temporaries,
    scores: &mut [f64],
) {
    let n = scores.len();
    let [counts, totals, gaps, squares] = temporaries.0.each_mut().map(|array| &mut array[..n]);
    counts.fill(0.0);
    totals.fill(0.0);
    gaps.fill(0.0);
    for term in &task.balance {
        let capacity = &term.columns.capacity[range.clone()][..n];
        let requested = &term.columns.requested[range.clone()][..n];
        for i in 0..n {
            let fraction = lesser((requested[i] + term.amount) / capacity[i], 1.0);
            let fraction = if capacity[i] > 0.0 { fraction } else { 0.0 };
            // With two fractions this ends as their difference, up to its sign.
            gaps[i] = fraction - gaps[i].abs();
            totals[i] += fraction;
            counts[i] += if capacity[i] > 0.0 { 1.0 } else { 0.0 };
        }
    }
    for i in 0..n {
        gaps[i] = if counts[i] == 2.0 { (gaps[i] / 2.0).abs() } else { 0.0 };
    }
    if task.balance.len() > 2 {
        squares.fill(0.0);
        for term in &task.balance {
            let capacity = &term.columns.capacity[range.clone()][..n];
            let requested = &term.columns.requested[range.clone()][..n];
            for i in 0..n {
                let offset =
                    lesser((requested[i] + term.amount) / capacity[i], 1.0) - totals[i] / counts[i];
                squares[i] += if capacity[i] > 0.0 { offset * offset } else { 0.0 };
            }
        }
        for i in 0..n {
            gaps[i] = if counts[i] > 2.0 { (squares[i] / counts[i]).sqrt() } else { gaps[i] };
        }
    }
    for i in 0..n {
        scores[i] += ((1.0 - gaps[i]) * 100.0).trunc() * task.balance_weight;
    }
}

/// One instruction, where `f64::min` spends three on NaNs that are masked out anyway.
#[inline(always)]
fn lesser(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}
