use bytes::Bytes;

use crate::{Error, MemberId, Membership};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// Replace the whole state with this one.
    Restored { index: u64, state: Bytes },
    /// Apply this command. Indexes rise, with gaps where the log holds entries of its own.
    Committed { index: u64, term: u64, command: Bytes },
    /// This member leads, and every entry of earlier terms has been delivered.
    Leading { term: u64 },
    /// The leadership has ended or the known leader has changed. `leader` is never this member.
    /// It overtakes undelivered commands, and a slow consumer is told only the latest state.
    Following { term: u64, leader: Option<MemberId> },
    /// The members at this point of the log: at the start, after a restore, and on each change.
    Members(Membership),
    /// Answer with `save_snapshot`, at the index of the last `Committed` or `Restored` that was
    /// applied, or at 0 if there was none.
    SnapshotWanted,
    /// Everything that was committed when this read was asked for has been delivered.
    ReadReady { token: u64 },
    /// The member has stopped and released its folder. This is the last event.
    Failed(Error),
}
