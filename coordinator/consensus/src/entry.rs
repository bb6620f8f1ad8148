//! What a store holds.

use bytes::Bytes;

use crate::limits::weight;
use crate::{MemberChange, MemberId, Membership};

/// No honest index or term comes near this, and arithmetic below it cannot overflow.
pub(crate) const MAX_COUNTER: u64 = 1 << 62;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub index: u64,
    pub term: u64,
    pub payload: Payload,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Payload {
    /// What a new leader appends in order to commit the entries before it.
    Noop,
    Command(Bytes),
    Change(MemberChange),
}

impl Entry {
    pub(crate) fn weight(&self) -> u64 {
        weight(match &self.payload {
            Payload::Noop => 0,
            Payload::Command(command) => command.len(),
            Payload::Change(change) => change.address().len(),
        })
    }
}

/// What a member must remember besides its log. Only `commit` may be out of date after a crash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HardState {
    pub term: u64,
    pub vote: Option<MemberId>,
    pub commit: u64,
}

/// Stands for every entry up to `index`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    pub index: u64,
    pub term: u64,
    pub members: Membership,
    /// `None` until the application has saved one.
    pub state: Option<Bytes>,
}
