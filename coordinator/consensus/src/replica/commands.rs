//! Commands on their way into the log.
//!
//! Raft drops a proposal during a leader transfer, and forwards one made to a follower. Either would
//! break the order within a term, so commands wait here until Raft is sure to append them.

use std::collections::VecDeque;

use bytes::Bytes;
use raft::eraftpb::{self, Message, MessageType};

use super::Replica;
use crate::limits::{MAX_COMMAND_BYTES, MAX_QUEUED_COMMAND_BYTES, MAX_UNCOMMITTED_BYTES, weight};
use crate::wire::raft_proposal;
use crate::{Error, Payload, Store};

#[derive(Default)]
pub(super) struct Commands {
    term: u64,
    waiting: VecDeque<Bytes>,
    waiting_bytes: u64,
}

impl<S: Store> Replica<S> {
    /// Queues `command` if this member leads in `term`, and drops it otherwise.
    pub fn propose(&mut self, term: u64, command: Bytes) -> Result<(), Error> {
        Error::check_size(command.len(), MAX_COMMAND_BYTES)?;
        self.drop_commands_of_ended_term();
        if self.leading_term() != Some(term) {
            return Ok(());
        }
        if !self.has_room_for_command() {
            return Err(Error::Full);
        }
        self.commands.term = term;
        self.commands.waiting_bytes += weight(command.len());
        self.commands.waiting.push_back(command);
        Ok(())
    }

    pub fn has_room_for_command(&self) -> bool {
        self.commands.waiting_bytes < MAX_QUEUED_COMMAND_BYTES
    }

    /// Appends as many waiting commands as may be, as one proposal.
    pub(super) fn append_commands(&mut self) -> Result<(), Error> {
        self.drop_commands_of_ended_term();
        if self.node.raft.lead_transferee.is_some() || self.backlog_is_full() {
            return Ok(());
        }
        let mut uncommitted = self.retained().bytes_between(self.committed(), u64::MAX);
        let mut entries = Vec::new();
        while uncommitted < MAX_UNCOMMITTED_BYTES
            && let Some(command) = self.commands.waiting.pop_front()
        {
            uncommitted += weight(command.len());
            self.commands.waiting_bytes -= weight(command.len());
            entries.push(raft_proposal(&Payload::Command(command)));
        }
        if entries.is_empty() {
            return Ok(());
        }
        self.append(entries).map_err(|error| self.internal(error))
    }

    pub(super) fn append(&mut self, entries: Vec<eraftpb::Entry>) -> raft::Result<()> {
        self.node.raft.step(Message {
            msg_type: MessageType::MsgPropose,
            from: self.id.0,
            entries: entries.into(),
            ..Message::default()
        })
    }

    fn drop_commands_of_ended_term(&mut self) {
        if self.leading_term() != Some(self.commands.term) {
            self.commands = Commands::default();
        }
    }
}
