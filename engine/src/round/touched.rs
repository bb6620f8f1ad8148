//! The nodes that a batch has changed, as they were at the start of the round and as they are.

use std::sync::Arc;

use foldhash::HashSet;

use super::Disagreement;
use crate::framework::Framework;
use crate::ids::{CounterId, NodeId};
use crate::model::Pod;
use crate::protocol::{Query, Survey};
use crate::shard::{Depth, Shard, ShardError};
use crate::state::{ClusterState, Resident};

pub struct Touched {
    nodes: HashSet<NodeId>,
    before: Shard,
    after: Shard,
    /// The counters that the round's queries read.
    counters: HashSet<CounterId>,
}

impl From<ShardError> for Disagreement {
    fn from(_: ShardError) -> Self {
        Self("a touched node cannot be surveyed")
    }
}

impl Touched {
    pub fn new(framework: &Arc<Framework>, queries: &[Query]) -> Self {
        let counters = queries.iter().flat_map(|query| {
            query.images.iter().map(|(holders, _)| holders).chain(&query.counters)
        });
        Self {
            nodes: HashSet::default(),
            before: Shard::new(framework.clone()),
            after: Shard::new(framework.clone()),
            counters: counters.copied().collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.nodes.contains(&node)
    }

    pub fn as_they_were(&mut self, query: &Query) -> Result<Survey, ShardError> {
        self.before.survey(query, Depth::Sizes)
    }

    pub fn as_they_are(&mut self, query: &Query) -> Result<Survey, ShardError> {
        self.after.survey(query, Depth::Best)
    }

    pub fn place(
        &mut self,
        state: &mut ClusterState,
        id: NodeId,
        pod: &Pod,
    ) -> Result<Resident, ShardError> {
        let (node, _, load) = state.row(id).ok_or(ShardError::UnknownNode(id))?;
        if self.nodes.insert(id) {
            self.before.put_node(id, node.clone());
            self.after.put_node(id, node.clone());
            self.before.set_load(id, load.clone())?;
            for &counter in &self.counters {
                if let Some(&count) = state.counters.counts(counter).get(&id) {
                    self.before.set_count(counter, id, count);
                    self.after.set_count(counter, id, count);
                }
            }
        }
        let mut load = load.clone();
        load.add(&pod.footprint);
        self.after.set_load(id, load)?;
        let (resident, raised) = state.settle(id, &pod.footprint);
        for counter in raised {
            state.counters.record(counter, id);
            if self.counters.contains(&counter) {
                self.after.set_count(counter, id, state.counters.count(counter, id));
            }
        }
        Ok(resident)
    }
}
