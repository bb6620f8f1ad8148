//! `clientConnection` and `leaderElection`.

use std::time::Duration;

use serde_json::{Number, Value, json};

use super::{duration, map};
use crate::Settings;
use crate::settings::{UPSTREAM_LEASE_DURATION, UPSTREAM_RETRY_PERIOD};

const UPSTREAM_RENEW_DEADLINE: Duration = Duration::from_secs(10);

pub fn client_connection(settings: &Settings) -> Value {
    // By way of text, or 0.1 would be printed with the noise of its widening to an f64.
    let qps = settings.qps.and_then(|qps| qps.to_string().parse::<Number>().ok());
    map([
        ("kubeconfig", json!(settings.kubeconfig)),
        ("qps", json!(qps)),
        ("burst", json!(settings.burst)),
    ])
}

pub fn leader_election(settings: &Settings, warnings: &mut Vec<String>) -> Value {
    let [lease, renew, retry] = timings(settings, warnings).map(|it| json!(it.map(duration)));
    map([
        ("leaderElect", json!(settings.leader_elect)),
        ("leaseDuration", lease),
        ("renewDeadline", renew),
        ("retryPeriod", retry),
        ("resourceName", json!(settings.lease_name)),
        ("resourceNamespace", json!(settings.lease_namespace)),
    ])
}

/// kube-scheduler starts only if `leaseDuration > renewDeadline > 1.2 * retryPeriod`. Berth has no
/// use for the deadline, so one is chosen here when the default would not do.
fn timings(settings: &Settings, warnings: &mut Vec<String>) -> [Option<Duration>; 3] {
    let (stated_lease, stated_retry) = (settings.lease_duration, settings.retry_period);
    let lease = stated_lease.unwrap_or(UPSTREAM_LEASE_DURATION);
    let retry = stated_retry.unwrap_or(UPSTREAM_RETRY_PERIOD);
    let floor = retry.saturating_add(retry / 5);
    let fits = |renew: Duration| floor < renew && renew < lease;
    let midway = floor / 2 + lease / 2;
    if fits(UPSTREAM_RENEW_DEADLINE) || settings.leader_elect == Some(false) {
        [stated_lease, None, stated_retry]
    } else if fits(midway) {
        [stated_lease, Some(midway), stated_retry]
    } else {
        warnings.push(format!(
            "kube-scheduler cannot hold a lease of {lease:?} with a retryPeriod of {retry:?}, so \
             the election's timings are left out"
        ));
        [None; 3]
    }
}
