//! What has happened since the last round that could help a pod which fits nowhere.

use berth_engine::model::{Name, Pod};
use berth_engine::{ClusterState, Reasons};

use super::queue::{Queue, Ticket};

/// Past this many nodes with new room, trying the pods is cheaper than testing each against each.
const MAX_FREED_NODES: usize = 16;

#[derive(Default)]
pub struct Cures {
    reasons: Reasons,
    freed: Vec<Name>,
}

impl Cures {
    pub fn add(&mut self, reasons: Reasons) {
        self.reasons |= reasons;
    }

    /// It may raise a spread's minimum, or be the pod that another must join.
    pub fn pod_arrived(&mut self) {
        self.add(Reasons::SPREAD_SKEW | Reasons::POD_AFFINITY | Reasons::SERVICE_AFFINITY);
    }

    pub fn pod_left(&mut self, node: &Name) {
        self.add(
            Reasons::PORTS | Reasons::SPREAD_SKEW | Reasons::INTER_POD | Reasons::SERVICE_AFFINITY,
        );
        if self.freed.len() == MAX_FREED_NODES {
            self.add(Reasons::FIT);
        } else if !self.freed.contains(node) {
            self.freed.push(node.clone());
        }
    }

    pub fn apply<'a>(
        self,
        queue: &mut Queue,
        state: &ClusterState,
        pod_of: impl Fn(Ticket) -> Option<&'a Pod>,
    ) {
        queue.cure(self.reasons, |_| true);
        if !self.freed.is_empty() {
            let may_fit = |pod: &Pod| self.freed.iter().any(|node| state.may_have_room(node, pod));
            queue.cure(Reasons::FIT, |ticket| pod_of(ticket).is_some_and(may_fit));
        }
    }
}
