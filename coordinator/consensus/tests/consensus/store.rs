//! The `Store` contract, on both stores.

use std::ops::RangeInclusive;

use berth_consensus::Durability::{Buffered, Synced};
use berth_consensus::{Config, Entry, MemoryStore, SledStore, Store};

use crate::support::{command, folder_bytes, hard_state, snapshot};

#[derive(Clone)]
enum Write {
    Append { term: u64, indexes: RangeInclusive<u64>, commit: u64 },
    Vote { term: u64, commit: u64 },
    Compact { term: u64, index: u64 },
    Install { term: u64, index: u64 },
}
use Write::*;

struct Case {
    name: &'static str,
    writes: Vec<Write>,
    snapshot_index: u64,
    /// The term of each entry after the snapshot.
    terms: Vec<u64>,
    term_and_commit: (u64, u64),
}

fn cases() -> Vec<Case> {
    let append = |term, indexes, commit| Append { term, indexes, commit };
    let case = |name, writes, snapshot_index, terms, term_and_commit| Case {
        name,
        writes,
        snapshot_index,
        terms,
        term_and_commit,
    };
    let first = append(2, 2..=6, 1);
    vec![
        case("order holds past 256 keys", vec![append(2, 2..=301, 9)], 1, vec![2; 300], (2, 9)),
        case("a vote alone", vec![Vote { term: 7, commit: 1 }], 1, vec![], (7, 1)),
        case(
            "a conflict drops the whole tail",
            vec![first.clone(), append(3, 4..=4, 3)],
            1,
            vec![2, 2, 3],
            (3, 3),
        ),
        case(
            "compaction keeps later entries and raises the commit index",
            vec![first.clone(), Compact { term: 2, index: 4 }],
            4,
            vec![2, 2],
            (2, 4),
        ),
        case(
            "compacting everything keeps the vote",
            vec![first.clone(), Vote { term: 5, commit: 6 }, Compact { term: 2, index: 6 }],
            6,
            vec![],
            (5, 6),
        ),
        case(
            "a replaced tail stays dropped when its replacement is compacted",
            vec![first.clone(), append(3, 3..=4, 4), Compact { term: 3, index: 4 }],
            4,
            vec![],
            (3, 4),
        ),
        case(
            "an install drops even later entries",
            vec![first.clone(), Install { term: 4, index: 3 }],
            3,
            vec![],
            (4, 3),
        ),
        case(
            "appends go on after an install",
            vec![first, Install { term: 4, index: 90 }, append(4, 91..=92, 91)],
            90,
            vec![4, 4],
            (4, 91),
        ),
    ]
}

/// Long enough that entries straddle the chunks on disk.
fn entry(index: u64, term: u64) -> Entry {
    command(index, term, 5000)
}

fn check<S: Store>(case: &Case, reopen_between_writes: bool, open: impl Fn() -> S) {
    let mut store = open();
    let founding = store.load().unwrap();
    for write in case.writes.iter().cloned() {
        match write {
            Append { term, indexes, commit } => {
                let entries: Vec<_> = indexes.map(|index| entry(index, term)).collect();
                store.append(hard_state(term, commit), &entries, Synced)
            }
            Vote { term, commit } => store.append(hard_state(term, commit), &[], Synced),
            Compact { term, index } => store.compact(&snapshot(&founding, index, term)),
            Install { term, index } => {
                store.install(hard_state(term, index), &snapshot(&founding, index, term))
            }
        }
        .unwrap();
        if reopen_between_writes {
            drop(store);
            store = open();
            store.load().unwrap();
        }
        store.reclaim().unwrap();
    }
    drop(store);

    let stored = open().load().unwrap();
    let (term, commit) = case.term_and_commit;
    let entries = (case.snapshot_index + 1..).zip(&case.terms);
    let entries: Vec<_> = entries.map(|(index, &term)| entry(index, term)).collect();
    assert_eq!(stored.hard_state, hard_state(term, commit), "{}", case.name);
    assert_eq!(stored.snapshot.index, case.snapshot_index, "{}", case.name);
    assert!(stored.entries == entries, "{}", case.name);
}

#[test]
fn the_memory_store_keeps_the_contract() {
    for case in cases() {
        let store = MemoryStore::new(&Config::sole("")).unwrap();
        check(&case, true, || {
            store.crash();
            store.clone()
        });
    }
}

#[test]
fn the_sled_store_keeps_the_contract() {
    for case in cases() {
        for reopen_between_writes in [false, true] {
            let dir = tempfile::tempdir().unwrap();
            let config = Config::sole(dir.path());
            check(&case, reopen_between_writes, || SledStore::open(&config).unwrap());
        }
    }
}

#[test]
fn a_crash_of_the_memory_store_loses_only_what_follows_the_last_sync() {
    let mut store = MemoryStore::new(&Config::sole("")).unwrap();
    for (index, durability) in [(2, Buffered), (3, Synced), (4, Buffered)] {
        store.append(hard_state(2, 1), &[entry(index, 2)], durability).unwrap();
    }
    store.crash();
    assert_eq!(store.load().unwrap().entries, [entry(2, 2), entry(3, 2)]);
}

/// Writes `rounds` of 1.2 MB, with a snapshot after each, and returns the folder's size after each.
fn churn(rounds: u64, entry_bytes: usize) -> Vec<u64> {
    let dir = tempfile::tempdir().unwrap();
    let config = Config::sole(dir.path());
    let mut store = SledStore::open(&config).unwrap();
    let founding = store.load().unwrap();
    let mut last = 1;
    let mut round = || {
        for _ in 0..20 {
            let template = command(0, 2, entry_bytes);
            let indexes = (last + 1..).take(60_000 / entry_bytes);
            let entries: Vec<_> =
                indexes.map(|index| Entry { index, ..template.clone() }).collect();
            store.append(hard_state(2, last), &entries, Synced).unwrap();
            store.reclaim().unwrap();
            last += entries.len() as u64;
            let blobs = dir.path().join("log/blobs").read_dir().unwrap().count();
            assert_eq!(blobs, 0, "sled never syncs these");
        }
        store.compact(&snapshot(&founding, last, 2)).unwrap();
        folder_bytes(dir.path())
    };
    let sizes = (0..rounds).map(|_| round()).collect();
    drop(store);
    assert_eq!(SledStore::open(&config).unwrap().load().unwrap().snapshot.index, last);
    sizes
}

#[test]
fn the_folder_levels_off_and_holds_no_blobs() {
    let sizes = churn(30, 60_000);
    assert!(sizes.iter().all(|&size| size < 20 << 20), "{sizes:?}");
}

#[test]
#[ignore = "writes 600 MB"]
fn the_folder_levels_off_under_millions_of_entries() {
    let sizes = churn(500, 100);
    assert!(sizes.iter().all(|&size| size < 20 << 20), "{sizes:?}");
}
