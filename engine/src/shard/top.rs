//! Picks the best few of many ranks.

use crate::ids::Rank;
use crate::protocol::Candidate;

#[derive(Default)]
pub struct Top {
    wanted: usize,
    ranks: Vec<Rank>,
    /// No rank whose [`coarse`](Rank::coarse) form is below this can be among the best.
    pub threshold: f64,
}

impl Top {
    pub fn start(&mut self, wanted: usize) {
        self.wanted = wanted;
        self.ranks.clear();
        self.threshold = if wanted == 0 { f64::INFINITY } else { f64::MIN };
    }

    pub fn offer(&mut self, rank: Rank) {
        self.ranks.push(rank);
        // Pruning at twice the size makes its cost constant for each offer.
        if self.ranks.len() >= 2 * self.wanted {
            self.prune();
        }
    }

    pub fn finish(&mut self) -> Vec<Candidate> {
        self.prune();
        self.ranks.sort_unstable_by(|a, b| b.cmp(a));
        self.ranks.iter().map(|rank| Candidate { node: rank.node(), score: rank.score() }).collect()
    }

    fn prune(&mut self) {
        if self.wanted > 0 && self.ranks.len() > self.wanted {
            self.threshold =
                self.ranks.select_nth_unstable_by(self.wanted - 1, |a, b| b.cmp(a)).1.coarse();
        }
        self.ranks.truncate(self.wanted);
    }
}
