//! Answers a query: filters and scores every node, then sorts the nodes into classes.

use foldhash::HashMap;

use super::kernel::{self, Kernel, Task, Temporaries};
use super::top::Top;
use super::view::View;
use super::{Row, Shard, ShardError, Slot};
use crate::framework::Pipeline;
use crate::ids::{CounterId, NodeId, Rank};
use crate::plugins::{balanced_allocation, image_locality, node_ports, node_resources_fit};
use crate::protocol::{Class, Counts, Query, Survey, Traits};
use crate::reasons::{Reasons, Tally};

/// The integer path takes about this many times as long for a node as the kernel does.
const KERNEL_ADVANTAGE: usize = 32;
/// In place of a shortfall: the node has counts, and is already in a class.
const COUNTED: u64 = 1 << 63;

/// How many candidates a survey lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// None. Nothing is scored.
    Sizes,
    /// The best of each class.
    Best,
    /// About this many if all nodes are in one class, and fewer of each if there are several.
    About(u32),
}

impl Depth {
    fn of_class(self, size: usize, all: usize) -> usize {
        match self {
            Self::Sizes => 0,
            Self::Best => 1,
            // Pods may spread over the classes or all go to one: the root serves both tolerably.
            Self::About(n) => 1 + (f64::from(n) * (size as f64 / all as f64).sqrt()) as usize,
        }
    }
}

/// Buffers that surveys reuse.
#[derive(Default)]
pub struct Scratch {
    temporaries: Box<Temporaries>,
    shortfalls: Vec<u64>,
    scores: Vec<f64>,
    failures: Vec<u64>,
    worths: HashMap<Slot, i64>,
    counted: Vec<(Slot, CounterPosition, u32)>,
    members: Vec<(usize, Reasons, Counts, Rank)>,
    top: Top,
}

type CounterPosition = u32;

impl Shard {
    pub fn survey(&mut self, query: &Query, depth: Depth) -> Result<Survey, ShardError> {
        let profile = query.lens.profile;
        let pipeline =
            self.framework.pipeline(profile).ok_or(ShardError::UnknownProfile(profile))?;
        let view = self.views.get(&query.lens, pipeline, &self.rows);
        let mut survey = Survey { classes: Vec::new(), rejected: view.settled.clone() };
        if view.open == 0 {
            return Ok(survey);
        }
        let scratch = &mut self.scratch;
        scratch.shortfalls.resize(self.rows.len(), 0);
        scratch.scores.resize(self.rows.len(), 0.0);
        let is_sparse = view.open * KERNEL_ADVANTAGE < self.rows.len();
        let uses_kernel =
            self.kernel != Kernel::Integer && !is_sparse && kernel::holds_query(query);
        if uses_kernel {
            self.columns.require(kernel::resources(pipeline, query), &self.rows);
            let task = Task::new(&self.columns, pipeline, query, depth != Depth::Sizes);
            let run =
                if self.kernel == Kernel::Portable { kernel::portable } else { kernel::vectorised };
            run(&task, &mut scratch.temporaries, &mut scratch.shortfalls, &mut scratch.scores);
        }
        let mut scan = Scan {
            rows: &self.rows,
            slots: &self.slots,
            counts: &self.counts,
            ties: &self.columns.ties,
            pipeline,
            view,
            query,
            depth,
            scratch,
            tallied: pipeline.ahead_of(query.lens.cross_node),
            survey: &mut survey,
        };
        if uses_kernel {
            self.oversized.iter().for_each(|id| scan.judge_in_integers(self.slots[id]));
        } else {
            open_slots(view).for_each(|slot| scan.judge_in_integers(slot));
        }
        scan.judge_ports();
        scan.score_images();
        scan.classify_counted();
        (0..view.groups.len()).for_each(|group| scan.classify_rest(group));
        Ok(survey)
    }
}

fn open_slots(view: &View) -> impl Iterator<Item = Slot> {
    view.groups.iter().flat_map(|group| &group.slots).copied()
}

/// One survey in progress.
struct Scan<'a> {
    rows: &'a [Row],
    slots: &'a HashMap<NodeId, Slot>,
    counts: &'a HashMap<CounterId, HashMap<NodeId, u32>>,
    ties: &'a [f64],
    pipeline: &'a Pipeline,
    view: &'a View,
    query: &'a Query,
    depth: Depth,
    scratch: &'a mut Scratch,
    /// The rejections that no cross-node filter can come ahead of.
    tallied: Reasons,
    survey: &'a mut Survey,
}

impl<'a> Scan<'a> {
    fn judge_in_integers(&mut self, slot: Slot) {
        let (Row { node, load, .. }, pipeline, query) =
            (&self.rows[slot as usize], self.pipeline, self.query);
        let shortfall = node_resources_fit::shortfall(node, load, &query.fit_requests);
        let allocation = pipeline.fit_scorer.score(node, load, &query.score_requests);
        let balance = balanced_allocation::score(
            &pipeline.balanced_resources,
            node,
            load,
            &query.balance_requests,
        );
        self.scratch.shortfalls[slot as usize] = shortfall.when(pipeline.filters(Reasons::FIT)).0;
        self.scratch.scores[slot as usize] =
            (allocation * pipeline.weights.fit + balance * pipeline.weights.balance) as f64;
    }

    fn judge_ports(&mut self) {
        if self.query.host_ports.is_empty() || !self.pipeline.filters(Reasons::PORTS) {
            return;
        }
        for slot in open_slots(self.view).map(|slot| slot as usize) {
            let is_free =
                node_ports::admits(&self.rows[slot].load.host_ports, &self.query.host_ports);
            self.scratch.shortfalls[slot] |= Reasons::PORTS.when(!is_free).0;
        }
    }

    fn score_images(&mut self) {
        if self.query.images.is_empty() || self.depth == Depth::Sizes {
            return;
        }
        for &(holders, worth) in &self.query.images {
            for (slot, _) in self.nonzero(holders) {
                let total = self.scratch.worths.entry(slot).or_default();
                *total = total.saturating_add(worth);
            }
        }
        for (slot, worth) in self.scratch.worths.drain() {
            let score = image_locality::score(worth, self.query.containers);
            self.scratch.scores[slot as usize] += (score * self.pipeline.weights.images) as f64;
        }
    }

    fn nonzero(&self, counter: CounterId) -> impl Iterator<Item = (Slot, u32)> + use<'a> {
        let slots = self.slots;
        let counts = self.counts.get(&counter).into_iter().flatten();
        counts.filter_map(move |(id, count)| Some((*slots.get(id)?, *count)))
    }

    /// Takes out the nodes that have a count above zero. They are usually few.
    fn classify_counted(&mut self) {
        if self.query.counters.is_empty() {
            return;
        }
        let mut counted = std::mem::take(&mut self.scratch.counted);
        let mut members = std::mem::take(&mut self.scratch.members);
        for (position, counter) in (0..).zip(&self.query.counters) {
            counted.extend(self.nonzero(*counter).map(|(slot, count)| (slot, position, count)));
        }
        if self.query.counters.len() > 1 {
            counted.sort_unstable_by_key(|entry| entry.0);
        }
        for entries in counted.chunk_by(|a, b| a.0 == b.0) {
            let slot = entries[0].0;
            let Some(group) = self.view.group_of(slot) else { continue };
            let shortfall = std::mem::replace(&mut self.scratch.shortfalls[slot as usize], COUNTED);
            let mut counts = Counts::from_elem(0, self.query.counters.len());
            entries.iter().for_each(|&(_, position, count)| counts[position as usize] = count);
            let rank = rank(&self.rows[slot as usize], self.scratch.scores[slot as usize]);
            members.push((group, self.verdict(group, shortfall), counts, rank));
        }
        members.sort_unstable_by(|a, b| (a.0, a.1, &a.2).cmp(&(b.0, b.1, &b.2)));
        for class in members.chunk_by(|a, b| (a.0, a.1, &a.2) == (b.0, b.1, &b.2)) {
            let (group, verdict, counts, _) = &class[0];
            self.scratch.top.start(self.depth.of_class(class.len(), self.view.open));
            class.iter().for_each(|member| self.scratch.top.offer(member.3));
            self.report(*group, *verdict, counts.clone(), class.len());
        }
        counted.clear();
        members.clear();
        (self.scratch.counted, self.scratch.members) = (counted, members);
    }

    /// The loop that runs for every node and signature.
    fn classify_rest(&mut self, group: usize) {
        let slots = &self.view.groups[group].slots;
        let Scratch { shortfalls, scores, failures, top, .. } = &mut *self.scratch;
        top.start(self.depth.of_class(slots.len(), self.view.open));
        if failures.len() < slots.len() {
            failures.resize(slots.len(), 0);
        }
        let mut failed = 0;
        for slot in slots.iter().map(|slot| *slot as usize) {
            let shortfall = shortfalls[slot];
            // Written without a branch, which a half-full cluster would mispredict.
            failures[failed] = shortfall;
            failed += usize::from(shortfall != 0);
            if (scores[slot] + self.ties[slot] >= top.threshold) & (shortfall == 0) {
                top.offer(rank(&self.rows[slot], scores[slot]));
            }
        }
        let mut by_shortfall = Tally::default();
        for shortfall in failures[..failed].iter().filter(|shortfall| **shortfall != COUNTED) {
            by_shortfall.add(Reasons(*shortfall), 1);
        }
        let zeros = Counts::from_elem(0, self.query.counters.len());
        for (shortfall, nodes) in by_shortfall.0 {
            self.report(group, self.verdict(group, shortfall.0), zeros.clone(), nodes as usize);
        }
        if failed < slots.len() {
            self.report(group, self.verdict(group, 0), zeros, slots.len() - failed);
        }
    }

    fn verdict(&self, group: usize, shortfall: u64) -> Reasons {
        self.pipeline.first(self.view.groups[group].traits.rejection | Reasons(shortfall))
    }

    /// If the nodes pass, `top` must hold their best.
    fn report(&mut self, group: usize, rejection: Reasons, counts: Counts, size: usize) {
        if rejection.intersects(self.tallied) {
            return self.survey.rejected.add(rejection, size as i64);
        }
        let group = &self.view.groups[group];
        self.survey.classes.push(Class {
            example: self.rows[group.slots[0] as usize].id,
            traits: Traits { rejection, ..group.traits },
            counts,
            size: size as u32,
            candidates: if rejection.is_empty() { self.scratch.top.finish() } else { Vec::new() },
        });
    }
}

fn rank(row: &Row, score: f64) -> Rank {
    Rank::new(score as i64, row.tie, row.id)
}
