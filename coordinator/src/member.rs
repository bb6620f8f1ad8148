//! Starts a coordinator's parts, and stops them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use berth_cluster::{Cluster, RateLimit, Writer};
use berth_consensus::NoPeers;
use berth_policy::Name;
use tokio::net::TcpListener;
use tokio::sync::{Notify, mpsc};
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::coexistence::DefaultScheduler;
use crate::driver::{Driver, Handle, Ports, Stopped};
use crate::editor::{EditError, Editor};
use crate::scheduler::{Fatal, Input, Progress, Scheduler, Settings};
use crate::sources::{self, Additions, Agent, Source};
use crate::{RaftConfig, services};

/// Batches of changes. When it is full the watches wait.
const FEED_BUFFER: usize = 16;
/// Well inside a pod's usual 30 seconds of grace.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Options {
    pub raft: RaftConfig,
    pub scheduling: Settings,
    /// Weakest first. With none, and no stored policy, the default profile runs under the name `berth`.
    pub sources: Vec<Source>,
    pub additions: Additions,
    /// Renames the only profile, or `default-scheduler`, in every version.
    pub scheduler_name: Option<Name>,
    pub default_scheduler: DefaultScheduler,
    pub rate_limit: Option<RateLimit>,
}

impl Options {
    /// A sole member with no sources, for a cluster in memory.
    pub fn new(data_dir: impl Into<std::path::PathBuf>) -> Self {
        Self {
            raft: RaftConfig::sole(data_dir),
            scheduling: Settings::default(),
            sources: Vec::new(),
            additions: Additions::default(),
            scheduler_name: None,
            default_scheduler: DefaultScheduler::Free,
            rate_limit: None,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Fatal(#[from] Fatal),
    #[error(transparent)]
    Policy(#[from] EditError),
    #[error("the gRPC server failed: {0}")]
    Server(String),
    #[error("the coordinator has stopped unexpectedly")]
    Crashed,
}

/// A running member. Dropping it stops it, without waiting.
pub struct Coordinator {
    address: SocketAddr,
    core: Handle,
    writer: Arc<Writer>,
    /// The core's thread, and the guard that stops it.
    driver: Option<(JoinHandle<Result<(), Fatal>>, DropGuard)>,
    /// Each runs for as long as the member does.
    vital: JoinSet<Error>,
    tasks: JoinSet<()>,
}

impl Coordinator {
    /// Opens the data folder and returns. The rest of the start goes on in the background.
    pub fn start(
        mut options: Options,
        cluster: Arc<dyn Cluster>,
        listener: TcpListener,
    ) -> Result<Self, Error> {
        let address = listener.local_addr().map_err(|error| Error::Server(error.to_string()))?;
        if let Some(RateLimit { qps, burst }) = options.rate_limit {
            // Deciding further ahead would only make urgent pods wait.
            let window = &mut options.scheduling.max_open_placements;
            *window = (*window).min((2.0 * qps + burst as f32) as usize).max(1);
        }
        let id = options.raft.id;
        let (log, log_events) =
            berth_consensus::start(options.raft, NoPeers).map_err(Fatal::from)?;
        let (writer, written) = Writer::start(cluster.clone(), options.rate_limit);
        let (writer, relist_pods) = (Arc::new(writer), Arc::new(Notify::new()));
        let (feed, changes) = mpsc::channel(FEED_BUFFER);
        let ports = Ports {
            log,
            log_events,
            changes,
            relist_pods: relist_pods.clone(),
            writer: writer.clone(),
            written,
        };
        let (driver, core) = Driver::new(Scheduler::new(id, options.scheduling), ports);
        let (stop, runtime) = (CancellationToken::new(), tokio::runtime::Handle::current());
        let running = driver.run(stop.clone());
        let driver = tokio::task::spawn_blocking(move || runtime.block_on(running));

        let Options { scheduler_name, default_scheduler, additions, .. } = options;
        let editor =
            Arc::new(Editor { core: core.clone(), scheduler_name, default_scheduler, additions });
        let mut tasks = JoinSet::new();
        let start_agent = |source| Agent::start(source, id.0, editor.clone(), &mut tasks);
        let (agents, gauges) = options.sources.into_iter().map(start_agent).unzip();
        let mut vital = JoinSet::new();
        vital.spawn(async move {
            cluster.feed(feed, relist_pods).await;
            Error::Crashed
        });
        let serving = services::serve(listener, editor.clone(), gauges);
        vital.spawn(async {
            serving.await.map_or_else(|error| Error::Server(error.to_string()), |()| Error::Crashed)
        });
        vital.spawn(async move {
            govern(agents, id.0, editor).await.map_or_else(Error::from, |()| Error::Crashed)
        });
        Ok(Self { address, core, writer, driver: Some((driver, stop.drop_guard())), vital, tasks })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Waits until the progress passes a test. After an error, the member has stopped.
    pub async fn wait_for(
        &mut self,
        is_reached: impl FnMut(&Progress) -> bool,
    ) -> Result<Progress, Error> {
        let error = tokio::select! {
            biased;
            reached = self.core.wait_for(is_reached) => match reached {
                Ok(progress) => return Ok(progress),
                Err(Stopped) => None,
            },
            Some(ended) = self.vital.join_next() => ended.ok(),
        };
        // If the core failed, so did all that depends on it, and the core's error is the cause.
        self.join_driver().await?;
        Err(error.unwrap_or(Error::Crashed))
    }

    /// Starts no more rounds, and no longer minds losing workers.
    pub async fn close(&self) {
        if self.core.send(Input::SetOpen(false)).await.is_ok() {
            let _ = self.core.wait_for(|progress| !progress.is_open).await;
        }
    }

    /// Finishes the writes that are under way, for a few seconds at most, and releases the data folder.
    pub async fn shut_down(mut self) -> Result<(), Error> {
        self.close().await;
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, self.writer.drain()).await;
        self.tasks.shutdown().await;
        self.vital.shutdown().await;
        self.join_driver().await
    }

    async fn join_driver(&mut self) -> Result<(), Error> {
        let Some((driver, stop)) = self.driver.take() else { return Ok(()) };
        drop(stop);
        Ok(driver.await.map_err(|_| Error::Crashed)??)
    }
}

/// Settles the policy, lets scheduling begin, and from then on follows the sources.
async fn govern(mut agents: Vec<Agent>, member: u64, editor: Arc<Editor>) -> Result<(), EditError> {
    let core = &editor.core;
    core.wait_for(|progress| progress.is_leading).await?;
    sources::settle(&mut agents, member, &editor).await?;
    core.send(Input::SetOpen(true)).await?;
    let following = futures::future::join_all(agents.into_iter().map(Agent::run));
    let (enforced, _) =
        tokio::join!(editor.default_scheduler.clone().enforce(core.clone()), following);
    Ok(enforced?)
}
