//! Messages in and out, with the checks on them that depend on this member's state.

use std::collections::BTreeMap;

use bytes::Bytes;
use raft::SnapshotStatus;
use raft::eraftpb::{Message, MessageType};

use super::Replica;
use crate::limits::{MAX_MEMBERS, MAX_QUEUED_READS};
use crate::wire::{self, Inbound};
use crate::{Error, MemberId, Store};

/// A snapshot is given this many election timeouts to arrive, and one more for each so many bytes.
const SNAPSHOT_PATIENCE: u64 = 3;
const SNAPSHOT_BYTES_PER_TIMEOUT: u64 = 2 << 20;

#[derive(Default)]
pub(super) struct Peers {
    /// The addresses that senders gave for themselves.
    heard: BTreeMap<MemberId, String>,
    /// The tick until which each snapshot that was sent is waited for.
    snapshot_deadlines: BTreeMap<MemberId, u64>,
    /// Raft must not be told of these until the `Ready` in hand is finished.
    undelivered: Vec<(MemberId, MessageType)>,
}

impl<S: Store> Replica<S> {
    /// Takes a message from a peer. An error means that it was invalid and has been ignored.
    pub fn step(&mut self, message: Bytes) -> Result<(), Error> {
        wire::decode(self.cluster, self.id, message).map(|inbound| self.step_decoded(inbound))
    }

    pub(crate) fn step_decoded(&mut self, inbound: Inbound) {
        let Inbound { message, reply_address, snapshot } = inbound;
        if self.proves_data_loss(&message) {
            let path = self.data_dir.clone();
            self.failure.get_or_insert(Error::LostData { path, member: self.id });
        }
        if self.failure.is_some() || !self.admits(&message) {
            return;
        }
        let from = MemberId(message.from);
        if self.peers.heard.len() >= MAX_MEMBERS && !self.peers.heard.contains_key(&from) {
            self.peers.heard.pop_first();
        }
        self.peers.heard.insert(from, reply_address);

        if let Err(error) = self.node.step(message) {
            tracing::debug!(%from, %error, "ignored a Raft message");
        }
        if let Some(snapshot) = snapshot {
            self.keep_if_accepted(snapshot);
        }
        // raft 0.7 lets a late rejection move a peer's position back past what it acknowledged.
        if let Some(progress) = self.node.raft.mut_prs().get_mut(from.0) {
            progress.next_idx = progress.next_idx.max(progress.matched + 1);
        }
    }

    /// A heartbeat commits only what its receiver has acknowledged. A member that lacks it has lost
    /// its disk, and with it the memory of its votes.
    fn proves_data_loss(&self, message: &Message) -> bool {
        message.msg_type == MessageType::MsgHeartbeat
            && message.term >= self.node.raft.term
            && message.commit > self.node.raft.raft_log.last_index()
    }

    fn admits(&self, message: &Message) -> bool {
        let raft = &self.node.raft;
        let log = &raft.raft_log;
        // Raft asserts this of a member that wins an election.
        let all_stored = log.persisted == log.last_index();
        match message.msg_type {
            MessageType::MsgAppend => message.entries.is_empty() || !self.backlog_is_full(),
            MessageType::MsgAppendResponse => {
                message.term > raft.term || message.index <= log.last_index()
            }
            MessageType::MsgSnapshot => {
                let snapshot = message.get_snapshot().get_metadata();
                snapshot.index != log.committed || log.match_term(snapshot.index, snapshot.term)
            }
            MessageType::MsgRequestVoteResponse => all_stored,
            MessageType::MsgTimeoutNow => all_stored || !self.is_sole_voter(),
            MessageType::MsgReadIndex => {
                self.leading_term().is_some() && raft.pending_read_count() < MAX_QUEUED_READS
            }
            _ => true,
        }
    }

    pub(super) fn send_all(
        &mut self,
        messages: Vec<Message>,
        send: &mut impl FnMut(MemberId, &str, Bytes) -> bool,
    ) {
        for message in messages {
            let to = MemberId(message.to);
            let is_snapshot = message.msg_type == MessageType::MsgSnapshot;
            let snapshot = is_snapshot.then(|| self.retained().latest_snapshot());
            let own_address = self.members().address(self.id).unwrap_or_default();
            let taken = self.address(to).is_some_and(|address| {
                send(to, address, wire::encode(self.cluster, own_address, &message, snapshot))
            });
            if !taken {
                self.peers.undelivered.push((to, message.msg_type));
            } else if let Some(snapshot) = snapshot {
                let bytes = snapshot.state.as_ref().map_or(0, Bytes::len) as u64;
                let timeouts = SNAPSHOT_PATIENCE + bytes / SNAPSHOT_BYTES_PER_TIMEOUT;
                let deadline = self.ticks + timeouts * self.election_ticks();
                self.peers.snapshot_deadlines.insert(to, deadline);
            }
        }
    }

    /// The leader's word on its own address is newer than this member's list can be.
    fn address(&self, id: MemberId) -> Option<&str> {
        let heard = self.peers.heard.get(&id).map(String::as_str);
        let listed = self.members().address(id);
        if id.0 == self.node.raft.leader_id { heard.or(listed) } else { listed.or(heard) }
    }

    pub(super) fn report_deliveries(&mut self) {
        for (peer, message_type) in self.peers.undelivered.drain(..) {
            self.node.report_unreachable(peer.0);
            if message_type == MessageType::MsgSnapshot {
                self.node.report_snapshot(peer.0, SnapshotStatus::Failure);
            }
        }
    }

    /// Raft sends a peer nothing more until it acknowledges its snapshot. If either was lost,
    /// calling it finished makes Raft probe, and send it again only if the peer still needs it.
    pub(super) fn expire_snapshots_in_flight(&mut self) {
        let now = self.ticks;
        for (peer, _) in self.peers.snapshot_deadlines.extract_if(.., |_, due| *due <= now) {
            self.node.report_snapshot(peer.0, SnapshotStatus::Finish);
        }
    }
}
