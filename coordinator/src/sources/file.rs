//! A policy file. Its content is polled rather than its inode watched, which sees through editors'
//! renames and a mounted ConfigMap's symlink swap alike.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use berth_policy::{ParseOptions, PolicySource, read_text};
use tokio::sync::{Notify, watch};

use super::{Content, joined};

const POLL: Duration = Duration::from_millis(500);
/// A file that is being written in place may be valid, and wrong, when half done.
const SETTLE: Duration = Duration::from_millis(100);

/// Starts from the text that the caller has read. A pipe cannot be read twice, so it keeps that.
pub async fn follow(
    path: PathBuf,
    text: String,
    reload: Option<Arc<Notify>>,
    content: watch::Sender<Option<Content>>,
) {
    let mut last = Ok(text);
    content.send_replace(Some(last.clone()));
    let Some(reload) = reload.filter(|_| path.is_file()) else {
        return std::future::pending().await;
    };
    loop {
        let _ = tokio::time::timeout(POLL, reload.notified()).await;
        let first = read(&path).await;
        if first != last {
            tokio::time::sleep(SETTLE).await;
            if read(&path).await == first {
                last = first;
                content.send_replace(Some(last.clone()));
            }
        }
    }
}

async fn read(path: &Path) -> Content {
    let path = path.to_owned();
    let reading = tokio::task::spawn_blocking(move || read_with_policy(&path));
    reading.await.unwrap_or_else(|error| Err(error.to_string()))
}

/// An edit to either of the two files is an edit to the source.
fn read_with_policy(path: &Path) -> Content {
    let read = |path: &Path| {
        File::open(path)
            .and_then(read_text)
            .map_err(|error| format!("cannot read {}: {error}", path.display()))
    };
    let text = read(path)?;
    // Other files are not parsed at every poll.
    let parsed = text
        .contains("algorithmSource")
        .then(|| berth_policy::parse(&text, &ParseOptions::default()));
    match parsed.and_then(|parsed| parsed.ok()?.settings.policy_source) {
        Some(PolicySource::File(policy)) => Ok(joined(&read(policy.as_ref())?, &text)),
        _ => Ok(text),
    }
}
