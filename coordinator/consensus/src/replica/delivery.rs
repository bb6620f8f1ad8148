//! Events for the application. Each is worked out when it is asked for, so none queues up here.

use bytes::Bytes;

use super::Replica;
use crate::{Event, MemberId, Payload, Snapshot, Store};

pub(super) struct Delivery {
    /// The last entry that the application has been given, or has no need of.
    pub index: u64,
    restore: Option<Bytes>,
    members_due: bool,
    announced: Role,
}

/// What the application believes.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Leading { term: u64 },
    Following { term: u64, leader: MemberId },
    Leaderless,
}

impl Delivery {
    pub fn new(snapshot: &Snapshot) -> Self {
        Self {
            index: snapshot.index,
            restore: snapshot.state.clone(),
            members_due: !snapshot.members.members.is_empty(),
            announced: Role::Leaderless,
        }
    }

    /// Skips whatever is undelivered, which `snapshot` includes.
    pub fn restart_from(&mut self, snapshot: &Snapshot) {
        *self = Self { announced: self.announced, ..Self::new(snapshot) };
    }
}

impl<S: Store> Replica<S> {
    /// The next event, as of the last [`process`](Self::process).
    pub fn next_event(&mut self) -> Option<Event> {
        if self.failure.is_some() {
            return None;
        }
        loop {
            let event = self
                .following_event()
                .or_else(|| self.snapshot_event())
                .or_else(|| self.leading_event())
                .or_else(|| self.reads.next_ready(self.delivery.index))
                .or_else(|| self.snapshot_request());
            if event.is_some() || self.delivery.index >= self.applied() {
                return event;
            }
            self.delivery.index += 1;
            if let Some(event) = self.entry_event(self.delivery.index) {
                return Some(event);
            }
        }
    }

    fn following_event(&mut self) -> Option<Event> {
        let (term, leader) = (self.node.raft.term, MemberId(self.node.raft.leader_id));
        if leader == self.id && self.delivery.announced == (Role::Leading { term }) {
            return None;
        }
        let leader = (leader.0 != raft::INVALID_ID && leader != self.id).then_some(leader);
        let role = leader.map_or(Role::Leaderless, |leader| Role::Following { term, leader });
        (std::mem::replace(&mut self.delivery.announced, role) != role)
            .then_some(Event::Following { term, leader })
    }

    fn snapshot_event(&mut self) -> Option<Event> {
        let index = self.delivery.index;
        if let Some(state) = self.delivery.restore.take() {
            return Some(Event::Restored { index, state });
        }
        std::mem::take(&mut self.delivery.members_due)
            .then(|| Event::Members(self.history.at(index).clone()))
    }

    fn leading_event(&mut self) -> Option<Event> {
        let term = self.leading_term()?;
        let role = Role::Leading { term };
        if self.delivery.announced == role || self.retained().term_at(self.delivery.index) != term {
            return None;
        }
        self.delivery.announced = role;
        Some(Event::Leading { term })
    }

    fn entry_event(&self, index: u64) -> Option<Event> {
        let entry = self.retained().entry(index)?;
        match &entry.payload {
            Payload::Noop => None,
            Payload::Command(command) => {
                Some(Event::Committed { index, term: entry.term, command: command.clone() })
            }
            Payload::Change(_) => Some(Event::Members(self.history.at(index).clone())),
        }
    }
}
