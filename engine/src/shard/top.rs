//! Picks the best few of many nodes.

use super::Slot;
use crate::ids::Rank;
use crate::protocol::Candidate;

/// The score of a node that is not a candidate.
pub const OUT: f64 = f64::NEG_INFINITY;
/// With few candidates wanted, this many runs still let the second pass skip most nodes.
const MIN_RUNS: usize = 16;

/// By slot.
#[derive(Clone, Copy)]
pub struct Scored<'a> {
    pub scores: &'a [f64],
    pub ties: &'a [f64],
    pub ranks: &'a [Rank],
}

impl Scored<'_> {
    /// Never orders two nodes against their ranks, though it may tie them.
    fn key(&self, slot: Slot) -> f64 {
        self.scores[slot as usize] + self.ties[slot as usize]
    }

    pub fn rank(&self, slot: Slot) -> Rank {
        self.ranks[slot as usize].plus(self.scores[slot as usize] as i64)
    }
}

#[derive(Default)]
pub struct Top {
    maxima: Vec<f64>,
    sorted_maxima: Vec<f64>,
    passing: Vec<Slot>,
    ranks: Vec<Rank>,
}

impl Top {
    /// The best `wanted` of the slots that are not [`OUT`], and the number that are.
    ///
    /// The slots are cut into runs. The `wanted`th best of the runs' maxima is a bar that at least
    /// `wanted` nodes reach, and seldom many more, so only those are ranked and sorted.
    pub fn of_slots(
        &mut self,
        slots: &[Slot],
        nodes: Scored,
        wanted: usize,
    ) -> (Vec<Candidate>, usize) {
        let nodes = Scored { ties: &nodes.ties[..nodes.scores.len()], ..nodes };
        let runs = slots.chunks(slots.len().div_ceil((2 * wanted).max(MIN_RUNS)).max(1));
        let mut out = 0;
        self.maxima.clear();
        // The loop that runs for every node and signature. It has no branch to mispredict.
        self.maxima.extend(runs.clone().map(|run| {
            run.iter().map(|slot| nodes.key(*slot)).fold(OUT, |best, key| {
                out += usize::from(key == OUT);
                if key > best { key } else { best }
            })
        }));
        if wanted == 0 {
            return (Vec::new(), out);
        }
        let mut bar = f64::MIN;
        if wanted <= self.maxima.len() {
            self.sorted_maxima.clone_from(&self.maxima);
            bar = bar.max(
                *self.sorted_maxima.select_nth_unstable_by(wanted - 1, |a, b| b.total_cmp(a)).1,
            );
        }
        self.ranks.clear();
        for (run, _) in runs.zip(&self.maxima).filter(|(_, best)| **best >= bar) {
            // Gathered without a branch too: where in its run the best node lies cannot be predicted.
            self.passing.resize(self.passing.len().max(run.len()), 0);
            let mut count = 0;
            for slot in run {
                self.passing[count] = *slot;
                count += usize::from(nodes.key(*slot) >= bar);
            }
            self.ranks.extend(self.passing[..count].iter().map(|slot| nodes.rank(*slot)));
        }
        (self.finish(wanted), out)
    }

    pub fn of_ranks(&mut self, ranks: impl Iterator<Item = Rank>, wanted: usize) -> Vec<Candidate> {
        self.ranks.clear();
        self.ranks.extend(ranks.filter(|_| wanted > 0));
        self.finish(wanted)
    }

    fn finish(&mut self, wanted: usize) -> Vec<Candidate> {
        if self.ranks.len() > 2 * wanted {
            self.ranks.select_nth_unstable_by(wanted, |a, b| b.cmp(a));
            self.ranks.truncate(wanted);
        }
        self.ranks.sort_unstable_by(|a, b| b.cmp(a));
        let best = self.ranks.iter().take(wanted);
        best.map(|rank| Candidate { node: rank.node(), score: rank.score() }).collect()
    }
}
