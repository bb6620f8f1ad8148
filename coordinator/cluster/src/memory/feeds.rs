//! The changes that each feed of an in-memory cluster has yet to deliver.

use std::sync::{Arc, Weak};

use tokio::sync::Notify;

use crate::Change;

/// About a second of the fastest binding. A feed that falls further behind lists again.
pub(super) const MAX_BACKLOG: usize = 1 << 17;

#[derive(Default)]
pub(super) struct Feeds(Vec<Feed>);

struct Feed {
    /// The feed's task holds the other end, so this also tells when the feed has ended.
    wake: Weak<Notify>,
    /// `None` while the feed needs a full list, which will cover whatever happens meanwhile.
    backlog: Option<Vec<Change>>,
}

impl Feeds {
    pub fn open(&mut self) -> Arc<Notify> {
        let wake = Arc::new(Notify::new());
        self.0.push(Feed { wake: Arc::downgrade(&wake), backlog: None });
        wake
    }

    /// Call once before each write. Its changes then stay together, however many they are.
    pub fn begin_write(&mut self) {
        self.0.retain(|feed| feed.wake.strong_count() > 0);
        for feed in &mut self.0 {
            feed.backlog.take_if(|backlog| backlog.len() >= MAX_BACKLOG);
        }
    }

    pub fn publish(&mut self, change: impl Fn() -> Change) {
        for Feed { wake, backlog } in &mut self.0 {
            let Some(backlog) = backlog else { continue };
            if backlog.is_empty()
                && let Some(wake) = wake.upgrade()
            {
                wake.notify_one();
            }
            backlog.push(change());
        }
    }

    /// The feed's backlog, or `None` if it must list everything now.
    pub fn take(&mut self, wake: &Arc<Notify>) -> Option<Vec<Change>> {
        let feed = self.0.iter_mut().find(|feed| feed.wake.as_ptr() == Arc::as_ptr(wake))?;
        feed.backlog.replace(Vec::new())
    }
}
