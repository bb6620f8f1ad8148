//! Changing who is in the cluster, and who leads it.

use raft::eraftpb::{ConfChange, ConfChangeType};

use super::Replica;
use crate::limits::APPEND_BYTES;
use crate::wire::raft_proposal;
use crate::{Durability, Error, MemberChange, MemberId, Membership, Payload, Refusal};
use crate::{Snapshot, Store};

/// The members at the snapshot, and after each change applied since.
pub(super) struct History {
    base: Membership,
    changes: Vec<(u64, Membership)>,
}

impl History {
    pub fn new(snapshot: &Snapshot) -> Self {
        Self { base: snapshot.members.clone(), changes: Vec::new() }
    }

    pub fn at(&self, index: u64) -> &Membership {
        let change = self.changes.iter().rfind(|(changed, _)| *changed <= index);
        change.map_or(&self.base, |(_, members)| members)
    }

    pub fn changed_by(&self, index: u64) -> bool {
        self.changes.first().is_some_and(|(changed, _)| *changed <= index)
    }

    pub fn compact(&mut self, snapshot: &Snapshot) {
        self.base = snapshot.members.clone();
        self.changes.retain(|(changed, _)| *changed > snapshot.index);
    }
}

impl<S: Store> Replica<S> {
    /// The members that Raft is working with, which may be ahead of the events.
    pub fn members(&self) -> &Membership {
        self.history.at(u64::MAX)
    }

    /// Appends `change`. [`Event::Members`](crate::Event::Members) follows if it commits.
    pub fn change_members(&mut self, change: MemberChange) -> Result<(), Refusal> {
        self.leading_term().ok_or(Refusal::NotLeader)?;
        // Raft would turn the change into an empty entry, and report success.
        let raft = &self.node.raft;
        if raft.has_pending_conf() || !raft.apply_to_current_term() {
            return Err(Refusal::Busy);
        }
        let next = self.members().with(&change)?;
        let alive = next.voters().filter(|&id| self.is_alive(id)).count();
        match change {
            MemberChange::Remove(id) if id == self.id => Err(Refusal::RemovesLeader),
            MemberChange::Remove(_) if 2 * alive <= next.voters().count() => {
                Err(Refusal::LosesQuorum)
            }
            // The larger quorum could not commit until it had caught up.
            MemberChange::Promote(id) if !self.is_caught_up(id) => Err(Refusal::NotCaughtUp(id)),
            _ => {
                let entry = raft_proposal(&Payload::Change(change));
                self.append(vec![entry]).map_err(|_| Refusal::Busy)
            }
        }
    }

    /// Starts handing over to `successor`, or else to the live voter furthest along. Commands
    /// wait meanwhile, and go on in order if it has not taken over within an election timeout.
    pub fn transfer_leader(&mut self, successor: Option<MemberId>) -> Result<(), Refusal> {
        self.leading_term().ok_or(Refusal::NotLeader)?;
        let fitness = |id: &MemberId| {
            (self.is_alive(*id), self.node.raft.prs().get(id.0).map(|progress| progress.matched))
        };
        let chosen = self
            .members()
            .voters()
            .filter(|&id| id != self.id && successor.is_none_or(|wanted| wanted == id))
            .max_by_key(fitness)
            .ok_or(Refusal::NoSuccessor)?;
        self.node.transfer_leader(chosen.0);
        Ok(())
    }

    fn is_caught_up(&self, id: MemberId) -> bool {
        self.node.raft.prs().get(id.0).is_some_and(|progress| {
            self.is_alive(id)
                && progress.matched + 1 >= self.node.raft.raft_log.first_index()
                && self.retained().bytes_between(progress.matched, self.committed()) <= APPEND_BYTES
        })
    }

    pub(super) fn apply_through(&mut self, last: u64) -> Result<(), Error> {
        let mut changed = false;
        for index in self.applied() + 1..=last {
            let payload = self.retained().entry(index).map(|entry| &entry.payload);
            if let Some(Payload::Change(change)) = payload {
                self.apply_change(index, &change.clone())?;
                changed = true;
            }
        }
        self.node.advance_apply_to(last);
        // Otherwise a restart could bring back a quorum whose members have since been shut down.
        if changed { self.store_applied(Durability::Synced) } else { Ok(()) }
    }

    fn apply_change(&mut self, index: u64, change: &MemberChange) -> Result<(), Error> {
        // The leader checked it. If it fails even so, it fails on every member alike.
        let Ok(members) = self.members().with(change) else { return Ok(()) };
        self.history.changes.push((index, members));
        let change_type = match change {
            MemberChange::AddLearner { .. } => ConfChangeType::AddLearnerNode,
            MemberChange::Promote(_) => ConfChangeType::AddNode,
            MemberChange::Remove(_) => ConfChangeType::RemoveNode,
            MemberChange::SetAddress { .. } => return Ok(()),
        };
        let change = ConfChange { change_type, node_id: change.member().0, ..Default::default() };
        self.node.apply_conf_change(&change).map_err(|error| self.internal(error))?;

        // A member can be elected with its own removal in its log. Raft would let it go on leading.
        if let Some(term) = self.leading_term()
            && !self.node.raft.promotable()
        {
            self.node.raft.become_follower(term, raft::INVALID_ID);
        }
        Ok(())
    }
}
