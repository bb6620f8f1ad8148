//! Keeps every kind listed and watched, through any fault.
//!
//! A watch that breaks resumes from its last change. Only one that cannot, because the server has
//! forgotten that position or never reached it, leads to a new list.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use http::StatusCode;
use tokio::sync::{Notify, mpsc};
use tokio::time::Instant;

use super::faults::{Backoff, FaultLog};
use super::kinds::{self, Kind, Namespaces, Nodes, Pods};
use super::reader::{Reader, Watch};
use super::transport::RequestError;
use crate::Change;

const KIND_COUNT: usize = 7;
/// A watch that lasted this long was sound even if it brought nothing, so backoff starts afresh.
const SOUND_WATCH: Duration = Duration::from_secs(10);

struct Feed<'a> {
    client: &'a kube::Client,
    changes: mpsc::Sender<Vec<Change>>,
    unlisted_kinds: AtomicUsize,
    faults: FaultLog,
}

pub(super) async fn run(
    client: &kube::Client,
    changes: mpsc::Sender<Vec<Change>>,
    relist_pods: Arc<Notify>,
) {
    let unlisted_kinds = AtomicUsize::new(KIND_COUNT);
    let feed = Feed { client, changes, unlisted_kinds, faults: FaultLog::default() };
    let never = Notify::new();
    let kinds: [_; KIND_COUNT] = [
        feed.follow(Pods::default(), &relist_pods).boxed(),
        feed.follow(Nodes, &never).boxed(),
        feed.follow(Namespaces, &never).boxed(),
        feed.follow(kinds::SERVICES, &never).boxed(),
        feed.follow(kinds::REPLICATION_CONTROLLERS, &never).boxed(),
        feed.follow(kinds::REPLICA_SETS, &never).boxed(),
        feed.follow(kinds::STATEFUL_SETS, &never).boxed(),
    ];
    tokio::select! {
        _ = join_all(kinds) => {}
        () = feed.changes.closed() => {}
    }
}

impl Feed<'_> {
    async fn follow<K: Kind>(&self, kind: K, relist: &Notify) {
        let path = kind.path();
        let mut reader = Reader::new(self.client, kind);
        let mut request = pin!(relist.notified());
        let mut backoff = Backoff::default();
        let (mut requested, mut is_first_list) = (false, true);
        loop {
            // A request never cuts a list short, or frequent ones could keep any from finishing.
            if (&mut request).now_or_never().is_some() {
                request.set(relist.notified());
                requested = true;
            }
            match reader.list(requested).await {
                Ok(list) => self.deliver(vec![list]).await,
                Err(error) => {
                    self.faults.report(path, &error);
                    backoff.wait(Some(&error)).await;
                    continue;
                }
            }
            if std::mem::take(&mut is_first_list)
                && self.unlisted_kinds.fetch_sub(1, Ordering::Relaxed) == 1
            {
                self.deliver(vec![Change::Synced]).await;
            }
            requested = tokio::select! {
                biased;
                () = &mut request => true,
                () = self.keep_watching(&mut reader, path, &mut backoff) => false,
            };
            if requested {
                request.set(relist.notified());
            }
        }
    }

    /// Returns when a new list is needed.
    async fn keep_watching<K: Kind>(
        &self,
        reader: &mut Reader<'_, K>,
        path: &'static str,
        backoff: &mut Backoff,
    ) {
        let mut last_opened = false;
        loop {
            let (began, position) = (Instant::now(), reader.position());
            let opened = reader.watch().await;
            // Opening proves nothing of a watch that opened last time too, and then failed.
            if !std::mem::replace(&mut last_opened, opened.is_ok()) && opened.is_ok() {
                self.faults.clear(path);
            }
            let outcome = match opened {
                Ok(watch) => self.read_to_end(reader, watch, path).await,
                Err(error) => Err(error),
            };
            let was_sound = reader.position() != position
                || (outcome.is_ok() && began.elapsed() >= SOUND_WATCH);
            if was_sound {
                backoff.reset();
            }
            let Err(error) = outcome else {
                if !was_sound {
                    backoff.wait(None).await;
                }
                continue;
            };
            if error.code() == Some(StatusCode::GONE) {
                tracing::debug!(path, "the watch has expired; listing again");
            } else {
                self.faults.report(path, &error);
            }
            backoff.wait(Some(&error)).await;
            if needs_list(&error) {
                return;
            }
        }
    }

    async fn read_to_end<K: Kind>(
        &self,
        reader: &mut Reader<'_, K>,
        mut watch: Watch,
        path: &'static str,
    ) -> Result<(), RequestError> {
        let mut is_proven = false;
        loop {
            let mut batch = Vec::new();
            let outcome = reader.read(&mut watch, &mut batch).await;
            if outcome.is_ok() && !std::mem::replace(&mut is_proven, true) {
                self.faults.clear(path);
            }
            if !batch.is_empty() {
                self.deliver(batch).await;
            }
            if !outcome? {
                return Ok(());
            }
        }
    }

    async fn deliver(&self, batch: Vec<Change>) {
        if self.changes.send(batch).await.is_err() {
            // Nobody listens any more, and `run` is about to notice.
            std::future::pending().await
        }
    }
}

/// Whether resuming would only meet the same error again.
fn needs_list(error: &RequestError) -> bool {
    match error {
        // The second is a position ahead of the server's, as after a restore of etcd.
        RequestError::Status { code, message, .. } => {
            *code == StatusCode::GONE || message.contains("Too large resource version")
        }
        RequestError::Malformed(_) | RequestError::TooLarge(_) => true,
        RequestError::Unreachable(_) | RequestError::TimedOut | RequestError::Unsendable(_) => {
            false
        }
    }
}
