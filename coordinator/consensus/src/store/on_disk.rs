//! The store on disk: a snapshot file, and in sled one record for each append since.
//!
//! Nothing is overwritten. Loading replays the appends over the snapshot, so entries that a new
//! leader replaced are dropped again. The snapshot file names the first record to replay, so its
//! rename is the one step that both adopts the snapshot and compacts the log.

use std::collections::VecDeque;

use bytes::Bytes;
use prost::Message;

use super::folder::Folder;
use super::sequence::{Sequence, SyncMark};
use super::{Durability, Store, Stored};
use crate::record::{EntryRecord, HardStateRecord, Malformed, SnapshotRecord, seal, unseal};
use crate::{ClusterId, Config, Entry, Error, HardState, Snapshot};

const SNAPSHOT: &str = "snapshot";
const SYNC_MARK: &str = "synced";
const LOG: &str = "log";

#[derive(Message)]
struct AppendRecord {
    #[prost(message, required, tag = "1")]
    hard_state: HardStateRecord,
    #[prost(message, repeated, tag = "2")]
    entries: Vec<EntryRecord>,
}

#[derive(Message)]
struct SnapshotFile {
    #[prost(message, required, tag = "1")]
    hard_state: HardStateRecord,
    #[prost(message, required, tag = "2")]
    snapshot: SnapshotRecord,
    #[prost(uint64, tag = "3")]
    first_key: u64,
}

/// Where a live append with entries is.
struct Append {
    key: u64,
    last_index: u64,
}

pub struct SledStore {
    sequence: Sequence,
    sync_mark: SyncMark,
    cluster: ClusterId,
    hard_state: HardState,
    appends: VecDeque<Append>,
    // Last, so that the folder is unlocked only once sled has closed.
    folder: Folder,
}

impl SledStore {
    /// Locks `config.data_dir`, and sets it up if it is new.
    pub fn open(config: &Config) -> Result<Self, Error> {
        config.validate()?;
        let folder = Folder::lock(&config.data_dir)?;
        let cluster = match folder.check_stamp(config)? {
            Some(cluster) => cluster,
            None => set_up(&folder, config)?,
        };
        Ok(Self {
            sync_mark: SyncMark::open(folder.file(SYNC_MARK))?,
            sequence: Sequence::open(&folder.file(LOG))?,
            cluster,
            hard_state: HardState::default(),
            appends: VecDeque::new(),
            folder,
        })
    }

    /// The state as of the snapshot, and the key of the first append to replay over it.
    fn read_snapshot(&self) -> Result<(Stored, u64), Error> {
        let decode = |content: Option<Vec<u8>>| {
            let file: SnapshotFile = unseal(content.ok_or(Malformed("it is missing"))?.into())?;
            let snapshot: Snapshot = file.snapshot.try_into()?;
            let hard_state = HardState { commit: snapshot.index, ..file.hard_state.into() };
            let stored =
                Stored { cluster: self.cluster, hard_state, snapshot, entries: Vec::new() };
            Ok((stored, file.first_key))
        };
        decode(self.folder.read(SNAPSHOT)?)
            .map_err(|problem: Malformed| Error::corrupt(&self.folder.file(SNAPSHOT), problem))
    }

    fn adopt(&mut self, snapshot: &Snapshot) -> Result<(), Error> {
        self.sequence.sync()?;
        let first_key = self.appends.front().map_or(self.sequence.end(), |append| append.key);
        write_snapshot(&self.folder, self.hard_state, snapshot, first_key)?;
        self.sequence.release_before(first_key);
        Ok(())
    }
}

/// The stamp is written after these files and before the log, so a crash here is harmless.
fn set_up(folder: &Folder, config: &Config) -> Result<ClusterId, Error> {
    if folder.file(LOG).exists() {
        return Err(folder.missing_stamp());
    }
    let stored = Stored::founding(config)?;
    write_snapshot(folder, stored.hard_state, &stored.snapshot, 0)?;
    folder.replace(SYNC_MARK, &SyncMark::encode(0))?;
    folder.stamp(config.id, stored.cluster)?;
    Ok(stored.cluster)
}

fn write_snapshot(
    folder: &Folder,
    hard_state: HardState,
    snapshot: &Snapshot,
    first_key: u64,
) -> Result<(), Error> {
    let file = SnapshotFile { hard_state: hard_state.into(), snapshot: snapshot.into(), first_key };
    folder.replace(SNAPSHOT, &seal(&file))
}

/// Applies one record to `stored`, and returns the index of the record's last entry.
fn replay(stored: &mut Stored, sealed: Bytes) -> Result<Option<u64>, Malformed> {
    let record: AppendRecord = unseal(sealed)?;
    let entries: Vec<Entry> =
        record.entries.into_iter().map(Entry::try_from).collect::<Result<_, _>>()?;
    let last_index = entries.last().map(|entry| entry.index);
    stored.append(record.hard_state.into(), entries)?;
    Ok(last_index)
}

impl Store for SledStore {
    fn load(&mut self) -> Result<Stored, Error> {
        let (mut stored, first_key) = self.read_snapshot()?;
        let path = self.sequence.path().to_owned();
        self.appends.clear();
        self.sequence.recover(first_key, self.sync_mark.get()?, |key, sealed| {
            let last = replay(&mut stored, sealed).map_err(|e| Error::corrupt(&path, e))?;
            self.appends.extend(last.map(|last_index| Append { key, last_index }));
            Ok(())
        })?;
        self.hard_state = stored.hard_state;
        Ok(stored)
    }

    fn append(
        &mut self,
        hard_state: HardState,
        entries: &[Entry],
        durability: Durability,
    ) -> Result<(), Error> {
        let key = self.sequence.end();
        self.sequence.push(&seal(&AppendRecord {
            hard_state: hard_state.into(),
            entries: entries.iter().map(Into::into).collect(),
        }))?;
        self.hard_state = hard_state;
        self.appends.extend(entries.last().map(|last| Append { key, last_index: last.index }));
        if durability == Durability::Synced {
            self.sequence.sync()?;
            self.sync_mark.set(self.sequence.end())?;
        }
        Ok(())
    }

    fn compact(&mut self, snapshot: &Snapshot) -> Result<(), Error> {
        while self.appends.pop_front_if(|append| append.last_index <= snapshot.index).is_some() {}
        self.adopt(snapshot)
    }

    fn install(&mut self, hard_state: HardState, snapshot: &Snapshot) -> Result<(), Error> {
        self.appends.clear();
        self.hard_state = hard_state;
        self.adopt(snapshot)
    }

    fn reclaim(&mut self) -> Result<(), Error> {
        self.sequence.reclaim()
    }
}
