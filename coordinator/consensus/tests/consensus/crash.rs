//! A real process that is killed, or runs out of disk. The child is this test binary.
#![cfg(unix)]

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use berth_consensus::{Config, Event, NoPeers, start};
use bytes::Bytes;

use crate::support::{next, until_leading};

const FOLDER_VARIABLE: &str = "BERTH_TEST_CHILD_FOLDER";

fn numbered(number: u64) -> Bytes {
    let length = [100, 3000, 60_000][number as usize % 3];
    number.to_be_bytes().repeat(length / 8).into()
}

/// How many commands have been applied. Each must be the next one.
#[derive(Default)]
struct Counter {
    count: u64,
    index: u64,
}

impl Counter {
    fn apply(&mut self, event: &Event) {
        match event {
            Event::Restored { index, state } => {
                let count = u64::from_be_bytes(state[..].try_into().unwrap());
                *self = Self { count, index: *index };
            }
            Event::Committed { index, command, .. } => {
                assert!(*command == numbered(self.count), "command {} is wrong", self.count);
                *self = Self { count: self.count + 1, index: *index };
            }
            _ => {}
        }
    }
}

#[tokio::test]
#[ignore = "the child process of the other tests here"]
async fn child() {
    let Some(folder) = std::env::var_os(FOLDER_VARIABLE) else { return };
    let config = Config { snapshot_every_bytes: 300_000, ..Config::sole(folder) };
    let (log, mut events) = start(config, NoPeers).unwrap();
    let (term, replayed) = until_leading(&mut events).await;
    let mut counter = Counter::default();
    replayed.iter().for_each(|event| counter.apply(event));
    let mut proposed = counter.count;
    loop {
        while proposed < counter.count + 4 && log.propose(term, numbered(proposed)).is_ok() {
            proposed += 1;
        }
        let event = next(&mut events).await;
        counter.apply(&event);
        match event {
            Event::Committed { .. } => println!("acknowledged {}", counter.count),
            Event::SnapshotWanted => {
                let _ =
                    log.save_snapshot(counter.index, counter.count.to_be_bytes().to_vec().into());
            }
            Event::Failed(error) => return println!("failed: {error}"),
            _ => {}
        }
    }
}

/// Runs [`child`] after the shell commands `setup`, and returns it with its lines of output.
fn spawn(folder: &Path, setup: &str) -> (Child, impl Iterator<Item = String> + use<>) {
    let mut child = Command::new("sh")
        .args(["-c", &format!("{setup} exec \"$0\" --exact crash::child --ignored --nocapture")])
        .arg(std::env::current_exe().unwrap())
        .env(FOLDER_VARIABLE, folder)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    (child, lines)
}

fn acknowledged(line: &str) -> Option<u64> {
    line.split_once("acknowledged ")?.1.parse().ok()
}

async fn recovered(folder: &Path) -> u64 {
    let (log, mut events) = start(Config::sole(folder), NoPeers).unwrap();
    let mut counter = Counter::default();
    until_leading(&mut events).await.1.iter().for_each(|event| counter.apply(event));
    log.stop();
    counter.count
}

#[tokio::test]
async fn kill_9_loses_nothing_that_was_acknowledged() {
    let dir = tempfile::tempdir().unwrap();
    for commits in [1, 16, 45, 7, 90, 31] {
        let (mut child, lines) = spawn(dir.path(), "");
        let mut counts = lines.filter_map(|line| acknowledged(&line));
        let seen = counts.nth(commits).expect("the child commits");
        child.kill().unwrap();
        child.wait().unwrap();
        let seen = counts.last().unwrap_or(seen);
        assert!(recovered(dir.path()).await >= seen);
    }
}

#[tokio::test]
async fn a_disk_that_takes_no_more_stops_the_member_and_loses_nothing() {
    let dir = tempfile::tempdir().unwrap();
    // With the signal ignored, a write past the file size limit fails as one to a full disk does.
    let (mut child, lines) = spawn(dir.path(), "trap '' XFSZ; ulimit -f 1500;");
    let lines: Vec<_> = lines.take(10_000).collect();
    assert!(child.wait().unwrap().success());

    let failure = lines.iter().find(|line| line.starts_with("failed")).expect("a failure");
    assert!(failure.contains(&format!("cannot use {}", dir.path().display())), "{failure}");
    let seen = lines.iter().rev().find_map(|line| acknowledged(line)).expect("some commits");
    assert!(recovered(dir.path()).await >= seen);
}
