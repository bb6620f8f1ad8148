//! Linearizable reads. One request to the leader is out at a time, for all reads made before it.

use std::collections::VecDeque;

use raft::ReadState;

use super::Replica;
use crate::limits::MAX_QUEUED_READS;
use crate::wire::READ_ID_BYTES;
use crate::{Error, Event, MemberId, Store};

pub(super) struct Reads {
    /// The member, a number drawn at this start, and a counter. An id is never used twice, as a
    /// late answer to an old request would allow a stale read.
    last_id: [u64; READ_ID_BYTES / 8],
    unconfirmed: VecDeque<u64>,
    request: Option<Request>,
    /// Tokens, each with the index that must be delivered first.
    confirmed: VecDeque<(u64, u64)>,
}

struct Request {
    id: Vec<u8>,
    /// How many of the unconfirmed tokens it is for.
    tokens: usize,
    term: u64,
    retry_tick: u64,
}

impl Reads {
    pub fn new(member: MemberId, start: u64) -> Self {
        Self {
            last_id: [member.0, start, 0],
            unconfirmed: VecDeque::new(),
            request: None,
            confirmed: VecDeque::new(),
        }
    }

    pub fn confirm(&mut self, answers: Vec<ReadState>) {
        for answer in answers {
            if let Some(request) = self.request.take_if(|request| request.id == answer.request_ctx)
            {
                let tokens = self.unconfirmed.drain(..request.tokens);
                self.confirmed.extend(tokens.map(|token| (token, answer.index)));
            }
        }
    }

    pub fn next_ready(&mut self, delivered: u64) -> Option<Event> {
        let (token, _) = self.confirmed.pop_front_if(|(_, index)| *index <= delivered)?;
        Some(Event::ReadReady { token })
    }

    fn next_id(&mut self) -> Vec<u8> {
        self.last_id[2] += 1;
        self.last_id.iter().flat_map(|part| part.to_be_bytes()).collect()
    }
}

impl<S: Store> Replica<S> {
    /// Asks for [`Event::ReadReady`]. It works on any member, and waits for as long as there is no
    /// leader with a quorum.
    pub fn read_index(&mut self, token: u64) -> Result<(), Error> {
        if !self.has_room_for_read() {
            return Err(Error::Full);
        }
        self.reads.unconfirmed.push_back(token);
        Ok(())
    }

    pub fn has_room_for_read(&self) -> bool {
        self.reads.unconfirmed.len() + self.reads.confirmed.len() < MAX_QUEUED_READS
    }

    pub(super) fn request_reads(&mut self) {
        let raft = &self.node.raft;
        let term = raft.term;
        // Raft drops a request made any earlier without a word. So may the network, at any time.
        let answerable = raft.leader_id != raft::INVALID_ID && raft.commit_to_current_term();
        let request = self.reads.request.as_ref();
        let awaited = request.is_some_and(|sent| sent.term == term && self.ticks < sent.retry_tick);
        if self.reads.unconfirmed.is_empty() || !answerable || awaited {
            return;
        }
        let id = self.reads.next_id();
        self.node.read_index(id.clone());
        let tokens = self.reads.unconfirmed.len();
        let retry_tick = self.ticks + self.election_ticks();
        self.reads.request = Some(Request { id, tokens, term, retry_tick });
    }
}
