//! The encodings that the disk and the wire share. Tags are part of the data format.

use bytes::{Buf, BufMut, Bytes};
use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

use crate::entry::MAX_COUNTER;
use crate::limits::{MAX_ADDRESS_BYTES, MAX_MEMBERS, MAX_REMOVED_IDS};
use crate::{Entry, HardState, Member, MemberChange, MemberId, Membership, Payload, Snapshot};

const CHECKSUM_BYTES: usize = 8;
const HEADER_BYTES: usize = CHECKSUM_BYTES + 8;
const MAX_MEMBERSHIP_BYTES: usize = MAX_MEMBERS * (MAX_ADDRESS_BYTES + 32) + MAX_REMOVED_IDS * 16;

/// What is wrong with some bytes. The caller knows where they came from.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Malformed(pub &'static str);

impl From<prost::DecodeError> for Malformed {
    fn from(_: prost::DecodeError) -> Self {
        Self("a record does not decode")
    }
}

pub(crate) fn require(holds: bool, problem: &'static str) -> Result<(), Malformed> {
    if holds { Ok(()) } else { Err(Malformed(problem)) }
}

/// Encodes `record` behind a checksum and the total length.
pub(crate) fn seal(record: &impl Message) -> Vec<u8> {
    let length = HEADER_BYTES + record.encoded_len();
    let mut sealed = Vec::with_capacity(length);
    sealed.put_u64(0);
    sealed.put_u64(length as u64);
    record.encode(&mut sealed).expect("a Vec grows as needed");
    let checksum = xxh3_64(&sealed[CHECKSUM_BYTES..]);
    sealed[..CHECKSUM_BYTES].copy_from_slice(&checksum.to_be_bytes());
    sealed
}

/// The total length claimed by the sealed record that begins with `start`.
pub(crate) fn sealed_length(start: &[u8]) -> Option<u64> {
    start.get(CHECKSUM_BYTES..HEADER_BYTES).map(|mut length| length.get_u64())
}

pub(crate) fn unseal<R: Message + Default>(mut sealed: Bytes) -> Result<R, Malformed> {
    require(sealed_length(&sealed) == Some(sealed.len() as u64), "a record has the wrong length")?;
    require(sealed.get_u64() == xxh3_64(&sealed), "a record fails its checksum")?;
    Ok(R::decode(sealed.slice(HEADER_BYTES - CHECKSUM_BYTES..))?)
}

#[derive(Message)]
pub(crate) struct HardStateRecord {
    #[prost(uint64, tag = "1")]
    term: u64,
    #[prost(uint64, optional, tag = "2")]
    vote: Option<u64>,
    #[prost(uint64, tag = "3")]
    commit: u64,
}

impl From<HardState> for HardStateRecord {
    fn from(state: HardState) -> Self {
        Self { term: state.term, vote: state.vote.map(|id| id.0), commit: state.commit }
    }
}

impl From<HardStateRecord> for HardState {
    fn from(record: HardStateRecord) -> Self {
        Self { term: record.term, vote: record.vote.map(MemberId), commit: record.commit }
    }
}

#[derive(Message)]
pub(crate) struct EntryRecord {
    #[prost(uint64, tag = "1")]
    index: u64,
    #[prost(uint64, tag = "2")]
    term: u64,
    #[prost(bytes = "bytes", optional, tag = "3")]
    command: Option<Bytes>,
    #[prost(message, optional, tag = "4")]
    change: Option<ChangeRecord>,
}

impl From<&Entry> for EntryRecord {
    fn from(entry: &Entry) -> Self {
        let (command, change) = match &entry.payload {
            Payload::Noop => (None, None),
            Payload::Command(command) => (Some(command.clone()), None),
            Payload::Change(change) => (None, Some(change.into())),
        };
        Self { index: entry.index, term: entry.term, command, change }
    }
}

impl TryFrom<EntryRecord> for Entry {
    type Error = Malformed;

    fn try_from(record: EntryRecord) -> Result<Self, Malformed> {
        let payload = match (record.command, record.change) {
            (None, None) => Payload::Noop,
            (Some(command), None) => Payload::Command(command),
            (None, Some(change)) => Payload::Change(change.try_into()?),
            (Some(_), Some(_)) => return Err(Malformed("an entry has two payloads")),
        };
        Ok(Self { index: record.index, term: record.term, payload })
    }
}

#[derive(Message)]
pub(crate) struct ChangeRecord {
    #[prost(uint32, tag = "1")]
    kind: u32,
    #[prost(uint64, tag = "2")]
    id: u64,
    #[prost(string, tag = "3")]
    address: String,
}

impl ChangeRecord {
    const ADD_LEARNER: u32 = 1;
    const PROMOTE: u32 = 2;
    const REMOVE: u32 = 3;
    const SET_ADDRESS: u32 = 4;
}

impl From<&MemberChange> for ChangeRecord {
    fn from(change: &MemberChange) -> Self {
        let kind = match change {
            MemberChange::AddLearner { .. } => Self::ADD_LEARNER,
            MemberChange::Promote(_) => Self::PROMOTE,
            MemberChange::Remove(_) => Self::REMOVE,
            MemberChange::SetAddress { .. } => Self::SET_ADDRESS,
        };
        Self { kind, id: change.member().0, address: change.address().to_owned() }
    }
}

impl TryFrom<ChangeRecord> for MemberChange {
    type Error = Malformed;

    fn try_from(ChangeRecord { kind, id, address }: ChangeRecord) -> Result<Self, Malformed> {
        let id = MemberId(id);
        match kind {
            ChangeRecord::ADD_LEARNER => Ok(Self::AddLearner { id, address }),
            ChangeRecord::PROMOTE => Ok(Self::Promote(id)),
            ChangeRecord::REMOVE => Ok(Self::Remove(id)),
            ChangeRecord::SET_ADDRESS => Ok(Self::SetAddress { id, address }),
            _ => Err(Malformed("a membership change is of an unknown kind")),
        }
    }
}

#[derive(Message)]
pub(crate) struct SnapshotRecord {
    #[prost(uint64, tag = "1")]
    index: u64,
    #[prost(uint64, tag = "2")]
    term: u64,
    /// A `MembershipRecord`, left encoded so that its size is checked before its lists are built.
    #[prost(bytes = "bytes", tag = "3")]
    members: Bytes,
    #[prost(bytes = "bytes", optional, tag = "4")]
    state: Option<Bytes>,
}

#[derive(Message)]
struct MembershipRecord {
    #[prost(message, repeated, tag = "1")]
    members: Vec<MemberRecord>,
    #[prost(uint64, repeated, tag = "2")]
    removed: Vec<u64>,
}

#[derive(Message)]
struct MemberRecord {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(string, tag = "2")]
    address: String,
    #[prost(bool, tag = "3")]
    voter: bool,
}

impl From<&Snapshot> for SnapshotRecord {
    fn from(snapshot: &Snapshot) -> Self {
        let Membership { members, removed } = &snapshot.members;
        let record = |(id, member): (&MemberId, &Member)| MemberRecord {
            id: id.0,
            address: member.address.clone(),
            voter: member.voter,
        };
        let members = MembershipRecord {
            members: members.iter().map(record).collect(),
            removed: removed.iter().map(|id| id.0).collect(),
        };
        Self {
            index: snapshot.index,
            term: snapshot.term,
            members: members.encode_to_vec().into(),
            state: snapshot.state.clone(),
        }
    }
}

impl TryFrom<SnapshotRecord> for Snapshot {
    type Error = Malformed;

    fn try_from(record: SnapshotRecord) -> Result<Self, Malformed> {
        let SnapshotRecord { index, term, members, state } = record;
        require(index.max(term) < MAX_COUNTER, "a snapshot's index or term is out of range")?;
        require(members.len() <= MAX_MEMBERSHIP_BYTES, "a snapshot has too many members")?;
        let MembershipRecord { members, removed } = MembershipRecord::decode(members)?;
        require(members.iter().all(|member| member.id != 0), "a member has the id 0")?;
        let member =
            |MemberRecord { id, address, voter }| (MemberId(id), Member { address, voter });
        let members = Membership {
            members: members.into_iter().map(member).collect(),
            removed: removed.into_iter().map(MemberId).collect(),
        };
        // Only a member that is waiting to join knows of nobody.
        let joining = index == 0 && members.members.is_empty();
        require(joining || members.voters().next().is_some(), "a snapshot has no voter")?;
        Ok(Self { index, term, members, state })
    }
}
