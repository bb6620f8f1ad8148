//! One coordinator and its workers in this process, talking gRPC as they would across hosts.
//! `run`, `simulate` and `demo` all schedule through this.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Context;
use berth_cluster::Cluster;
use berth_coordinator::{Coordinator, Options};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

/// Any free port.
pub const PRIVATE_ADDRESS: &str = "127.0.0.1:0";

pub struct Local {
    pub coordinator: Coordinator,
    workers: JoinSet<()>,
}

pub async fn listen(address: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

impl Local {
    pub fn start(
        mut options: Options,
        cluster: Arc<dyn Cluster>,
        listener: TcpListener,
        workers: u16,
    ) -> anyhow::Result<Self> {
        // Starting with fewer would only make partitions move.
        options.scheduling.first_crew = workers.into();
        let mut local = Self {
            coordinator: Coordinator::start(options, cluster, listener)?,
            workers: JoinSet::new(),
        };
        for number in 1..=workers {
            let serving =
                berth_worker::serve(format!("local-{number}"), vec![local.address().to_string()]);
            local.workers.spawn(async {
                let Err(error) = serving.await;
                tracing::error!("{error}");
            });
        }
        Ok(local)
    }

    /// Where this process reaches the coordinator.
    pub fn address(&self) -> SocketAddr {
        let mut address = self.coordinator.address();
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        address
    }

    pub async fn shut_down(mut self) -> anyhow::Result<()> {
        self.coordinator.close().await;
        self.workers.shutdown().await;
        Ok(self.coordinator.shut_down().await?)
    }
}
