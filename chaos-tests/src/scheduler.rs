//! Starts Berth and kube-scheduler against a control plane.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;
use std::thread;

use anyhow::Result;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::api::Api;
use crate::control_plane::ControlPlane;
use crate::objects::With;
use crate::process::{Process, free_address, scratch_folder};
use crate::programs;

/// A v1 `KubeSchedulerConfiguration` with these profiles.
pub fn configuration(profiles: &[Value]) -> Value {
    json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": profiles,
    })
}

/// Which scheduler to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    /// `berth run`, with this many workers of its own.
    Berth { workers: usize },
    /// Without a rate limit or leader election, unless the configuration asks for them.
    KubeScheduler,
    /// As [`Program::KubeScheduler`], and it logs every node's scores.
    VerboseKubeScheduler,
}

/// A running scheduler. Restarting its process keeps its configuration, address and data.
pub struct Scheduler {
    pub process: Process,
    /// Berth serves gRPC here, and kube-scheduler its metrics.
    pub address: SocketAddr,
    _configuration_folder: Option<TempDir>,
}

impl Scheduler {
    pub fn start(program: Program, plane: &ControlPlane, configuration: Value) -> Result<Self> {
        let address = free_address()?;
        let mut defaults =
            json!({"clientConnection": {"kubeconfig": plane.credentials.kubeconfig()}});
        let mut command = match program {
            Program::Berth { workers } => {
                let mut command = berth_run(address)?;
                command.args(["--workers", &workers.to_string()]);
                command
            }
            Program::KubeScheduler | Program::VerboseKubeScheduler => {
                defaults = defaults.with(json!({
                    "clientConnection": {"qps": 50_000, "burst": 50_000},
                    "leaderElection": {"leaderElect": false},
                }));
                let mut command = Command::new(programs::kubernetes("kube-scheduler")?);
                command.args(plane.credentials.serving_flags(address));
                command.arg("--authorization-always-allow-paths=/metrics");
                command
            }
        };
        if program == Program::VerboseKubeScheduler {
            command.arg("--vmodule=schedule_one=10");
        }
        let folder = scratch_folder()?;
        let file = folder.path().join("config.json");
        fs::write(&file, defaults.with(configuration).to_string())?;
        command.arg("--config").arg(file);
        Ok(Self { process: Process::start(command)?, address, _configuration_folder: Some(folder) })
    }

    /// Starts `berth run` with a kubeconfig and these flags, and no configuration of its own.
    pub fn start_with_flags(plane: &ControlPlane, flags: &[&str]) -> Result<Self> {
        let address = free_address()?;
        let mut command = berth_run(address)?;
        command.arg(format!("--kubeconfig={}", plane.credentials.kubeconfig().display()));
        command.args(flags);
        Ok(Self { process: Process::start(command)?, address, _configuration_folder: None })
    }

    /// Starts a `berth worker` that serves this Berth.
    pub fn start_worker(&self) -> Result<Process> {
        let mut command = Command::new(programs::berth()?);
        command.args(["worker", "--coordinators", &self.address.to_string()]);
        Process::start(command)
    }

    /// This kube-scheduler's metrics, in Prometheus's text format.
    pub fn metrics(&self, plane: &ControlPlane) -> Result<String> {
        Api::new(self.address, &plane.credentials).get_text("/metrics")
    }
}

fn berth_run(address: SocketAddr) -> Result<Command> {
    let mut command = Command::new(programs::berth()?);
    command.args(["run", "--listen", &address.to_string(), "--data-dir", "data"]);
    Ok(command)
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        // The log goes with the scratch folder, and a failed assertion needs it.
        if thread::panicking() {
            eprintln!("{}", self.process.log_tail());
        }
    }
}
