//! A policy file. Its content is polled rather than its inode watched, which sees through editors'
//! renames and a mounted ConfigMap's symlink swap alike.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use berth_policy::read_text;
use tokio::sync::{Notify, watch};

use super::Content;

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
    let text = tokio::task::spawn_blocking(move || File::open(path).and_then(read_text))
        .await
        .unwrap_or_else(|error| Err(error.into()));
    text.map_err(|error| format!("cannot read it: {error}"))
}
