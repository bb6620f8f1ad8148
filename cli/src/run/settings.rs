//! Process settings. Strongest first: a typed flag, the environment, the file, the default.

use std::fmt::Debug;
use std::path::Path;
use std::time::Duration;

use berth_cluster::RateLimit;
use berth_coordinator::RaftConfig;
use berth_policy::Settings;
use clap::{ArgAction, Args};

/// kube-scheduler's, for a `qps` with no `burst`.
const DEFAULT_BURST: u32 = 100;
/// When only one of the two is given, the other keeps at least this distance from it.
const HEARTBEATS_PER_ELECTION: u32 = 6;

/// None has a default of its own, so that only what was asked for overrides the file.
#[derive(Args)]
#[command(next_help_heading = "kube-scheduler's settings")]
pub struct SettingsFlags {
    /// [default: clientConnection.kubeconfig, then $KUBECONFIG, ~/.kube/config and the pod's own account]
    #[arg(long, env = "BERTH_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<String>,
    /// Writes a second to the API server; negative for no limit [default: no limit]
    #[arg(long, env = "BERTH_KUBE_API_QPS", value_name = "RATE", allow_negative_numbers = true, value_parser = parse_rate)]
    kube_api_qps: Option<f32>,
    /// Writes allowed at once under --kube-api-qps [default: 100]
    #[arg(long, env = "BERTH_KUBE_API_BURST", value_name = "COUNT")]
    kube_api_burst: Option<u32>,
    /// false confirms that this is the only copy, which serving default-scheduler requires
    #[arg(long, env = "BERTH_LEADER_ELECT", value_name = "BOOL", action = ArgAction::Set)]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_parser = clap::builder::BoolishValueParser::new())]
    leader_elect: Option<bool>,
    /// Raft's election timeout [default: 300ms]
    #[arg(long, env = "BERTH_LEADER_ELECT_LEASE_DURATION", value_name = "DURATION", value_parser = parse_duration)]
    leader_elect_lease_duration: Option<Duration>,
    /// Raft's heartbeat [default: 50ms]
    #[arg(long, env = "BERTH_LEADER_ELECT_RETRY_PERIOD", value_name = "DURATION", value_parser = parse_duration)]
    leader_elect_retry_period: Option<Duration>,
}

impl SettingsFlags {
    /// A flag that is zero or empty counts as absent, as it does in the file.
    pub fn over(self, file: Settings) -> Settings {
        Settings {
            kubeconfig: pick(
                "kubeconfig",
                self.kubeconfig.filter(|path| !path.is_empty()),
                file.kubeconfig,
            ),
            qps: pick("kube-api-qps", self.kube_api_qps.filter(|qps| *qps != 0.0), file.qps)
                .filter(|qps| *qps > 0.0),
            burst: pick(
                "kube-api-burst",
                self.kube_api_burst.filter(|burst| *burst != 0),
                file.burst,
            ),
            leader_elect: pick("leader-elect", self.leader_elect, file.leader_elect),
            lease_duration: pick(
                "leader-elect-lease-duration",
                self.leader_elect_lease_duration.filter(|it| !it.is_zero()),
                file.lease_duration,
            ),
            retry_period: pick(
                "leader-elect-retry-period",
                self.leader_elect_retry_period.filter(|it| !it.is_zero()),
                file.retry_period,
            ),
            ..file
        }
    }
}

fn pick<T: PartialEq + Debug>(name: &str, flag: Option<T>, file: Option<T>) -> Option<T> {
    if let (Some(flag), Some(file)) = (&flag, &file)
        && flag != file
    {
        tracing::warn!("--{name} is {flag:?}, which overrides the configuration file's {file:?}");
    }
    flag.or(file)
}

pub fn rate_limit(settings: &Settings) -> Option<RateLimit> {
    settings.qps.map(|qps| RateLimit { qps, burst: settings.burst.unwrap_or(DEFAULT_BURST) })
}

pub fn raft(settings: &Settings, data_dir: &Path) -> RaftConfig {
    let usual = RaftConfig::sole(data_dir);
    let slowed = |heartbeat: Duration| {
        usual.election_timeout.max(heartbeat.saturating_mul(HEARTBEATS_PER_ELECTION))
    };
    let election_timeout = settings
        .lease_duration
        .or(settings.retry_period.map(slowed))
        .unwrap_or(usual.election_timeout);
    let heartbeat = settings
        .retry_period
        .unwrap_or(usual.heartbeat.min(election_timeout / HEARTBEATS_PER_ELECTION));
    let slowest = election_timeout / 2;
    if heartbeat > slowest {
        tracing::warn!(
            "the retry period of {heartbeat:?} is over half the lease duration, so {slowest:?} is used"
        );
    }
    RaftConfig { heartbeat: heartbeat.min(slowest), election_timeout, ..usual }
}

fn parse_rate(text: &str) -> Result<f32, String> {
    text.parse()
        .ok()
        .filter(|rate: &f32| rate.is_finite())
        .ok_or_else(|| "expected a number".into())
}

fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = if text == "0" { Ok(jiff::SignedDuration::ZERO) } else { text.parse() };
    duration
        .ok()
        .and_then(|it| it.try_into().ok())
        .ok_or_else(|| "expected a duration such as 300ms or 15s".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn raft_timing_follows_leader_election() {
        let cases = [
            ("neither", None, None, (300, 50)),
            ("both", Some(15_000), Some(2000), (15_000, 2000)),
            ("too close", Some(5000), Some(3000), (5000, 2500)),
            ("a long lease", Some(5000), None, (5000, 50)),
            ("a short lease", Some(60), None, (60, 10)),
            ("a long retry period", None, Some(1000), (6000, 1000)),
        ];
        for (name, lease, retry, want) in cases {
            let (lease_duration, retry_period) =
                (lease.map(Duration::from_millis), retry.map(Duration::from_millis));
            let raft = raft(
                &Settings { lease_duration, retry_period, ..Settings::default() },
                Path::new("data"),
            );
            assert_eq!(
                (raft.election_timeout.as_millis(), raft.heartbeat.as_millis()),
                want,
                "{name}"
            );
        }
    }
}
