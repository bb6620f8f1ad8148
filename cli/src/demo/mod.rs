//! `berth demo`: the real scheduler on a made-up cluster in memory.

mod cluster;
mod picture;

use std::io::{self, Stdout};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use berth_client::{Client, UpdateRequest};
use berth_cluster::MemoryCluster;
use berth_coordinator::Options;
use berth_engine::model::Pod;

use crate::local::{self, Local};
use crate::logging;
use crate::output::indented;
use crate::screen::Screen;
use crate::signals::Signals;
use crate::usage::Usage;

const WORKERS: u16 = 3;
const WAVE: usize = 100;
/// Only so that a person can follow it.
const FRAME: Duration = Duration::from_millis(50);
const WAVE_TIMEOUT: Duration = Duration::from_secs(60);

struct Demo {
    cluster: Arc<MemoryCluster>,
    local: Local,
    screen: Screen<Stdout>,
    created: u64,
}

pub async fn run() -> anyhow::Result<()> {
    logging::for_command();
    let mut signals = Signals::listen()?;
    let data_dir = tempfile::tempdir().context("cannot make a folder for the Raft log")?;
    let cluster = Arc::new(MemoryCluster::new(cluster::empty()?));
    let listener = local::listen(local::PRIVATE_ADDRESS).await?;
    let local = Local::start(Options::new(data_dir.path()), cluster.clone(), listener, WORKERS)?;
    let mut demo = Demo { cluster, local, screen: Screen::new(io::stdout()), created: 0 };
    let outcome = tokio::select! {
        outcome = demo.show() => outcome,
        () = signals.until_stopped() => Ok(()),
    };
    demo.local.shut_down().await.and(outcome)
}

impl Demo {
    async fn show(&mut self) -> anyhow::Result<()> {
        let pods: Vec<_> = (0..cluster::PODS).map(cluster::pod).collect::<Result<_, _>>()?;
        self.screen.keep(&format!(
            "Berth, with a Raft log and {WORKERS} gRPC workers, on a cluster in memory.\n\
             Each bar is a node, as tall as its cpu is requested.\n\n\
             1. kube-scheduler's default policy spreads the pods.\n\n"
        ));
        let spread = self.roll_out(&pods).await?;

        let client = Client::new([self.local.address()])?;
        let started = Instant::now();
        let update = client
            .update(UpdateRequest {
                preset: "pack".into(),
                author: "demo".into(),
                ..Default::default()
            })
            .await?;
        ensure!(
            update.unacknowledged_workers.is_empty(),
            "a worker did not confirm the new policy"
        );
        self.screen.keep(&format!(
            "\n2. One call, with no restart: berth config apply --preset pack\n\n{}  \
             Version {} was on every worker after {:.1} ms.\n\n\
             3. The same pods are rolled out again.\n\n",
            indented(&update.changes),
            update.version,
            started.elapsed().as_secs_f64() * 1000.0,
        ));
        let packed = self.roll_out(&pods).await?;

        self.screen.keep(&format!(
            "\nNodes saved by packing: {} of {spread}.\n\
             To try it on your own cluster's pods, see `berth simulate --help`.\n",
            spread.saturating_sub(packed)
        ));
        Ok(())
    }

    /// Creates the pods in waves, in place of any older ones, and returns the nodes in use.
    async fn roll_out(&mut self, pods: &[Pod]) -> anyhow::Result<usize> {
        for wave in pods.chunks(WAVE) {
            for pod in wave {
                self.cluster.delete_pod(&pod.id);
            }
            self.created += self.cluster.create_pods(wave.to_vec()) as u64;
            let bound =
                self.local.coordinator.wait_for(|it| it.placed >= self.created && it.is_settled);
            tokio::time::timeout(WAVE_TIMEOUT, bound)
                .await
                .context("some pods were not placed")??;
            if self.screen.is_terminal() {
                self.screen.flash(&self.look().0);
                tokio::time::sleep(FRAME).await;
            }
        }
        let (picture, nodes_used) = self.look();
        self.screen.keep(&picture);
        Ok(nodes_used)
    }

    fn look(&self) -> (String, usize) {
        let nodes = self.cluster.nodes();
        let usage = Usage::new(&nodes, &self.cluster.pods());
        (picture::draw(&usage, self.cluster.bound_count()), usage.nodes_used())
    }
}
