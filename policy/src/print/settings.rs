//! `clientConnection` and `leaderElection`.

use std::time::Duration;

use serde_json::{Number, Value, json};

use super::{duration, map};
use crate::Settings;
use crate::document::wording::join;
use crate::settings::{UPSTREAM_LEASE_DURATION, UPSTREAM_RENEW_DEADLINE, UPSTREAM_RETRY_PERIOD};

/// `leaseDuration`, `renewDeadline` and `retryPeriod`.
type Timings = [Option<Duration>; 3];

const LONGEST_GO_DURATION: Duration = Duration::from_nanos(i64::MAX as u64);
/// For deriving either from the other. kube-scheduler's defaults are in nearly this ratio.
const RETRIES_PER_LEASE: u32 = 6;

pub fn client_connection(settings: &Settings) -> Value {
    let carried = &settings.carried;
    let qps = settings.qps.or(carried.negative_qps);
    // By way of text, or 0.1 would be printed with the noise of its widening to an f64.
    let qps = qps.and_then(|qps| qps.to_string().parse::<Number>().ok());
    map([
        ("kubeconfig", json!(settings.kubeconfig)),
        ("qps", json!(qps)),
        ("burst", json!(settings.burst)),
        ("contentType", json!(carried.content_type)),
        ("acceptContentTypes", json!(carried.accept_content_types)),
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

/// Keeps as much of what was stated as kube-scheduler can start with.
fn timings(settings: &Settings, warnings: &mut Vec<String>) -> Timings {
    let stated = [settings.lease_duration, settings.carried.renew_deadline, settings.retry_period];
    if settings.leader_elect == Some(false) {
        return stated;
    }
    if let Some(timings) = complete(stated) {
        return timings;
    }
    // The deadline gives way first, as the one timing that Berth does not use.
    let fallback = complete([settings.lease_duration, None, settings.retry_period]);
    let named = ["leaseDuration", "renewDeadline", "retryPeriod"].into_iter().zip(stated);
    let named = join(named.filter_map(|(key, value)| Some(format!("{key} {}", duration(value?)))));
    let outcome = match fallback {
        Some(_) => "the renewDeadline is replaced",
        None => "the election's timings are left out",
    };
    warnings.push(format!("kube-scheduler cannot hold a lease with {named}, so {outcome}"));
    fallback.unwrap_or_default()
}

/// kube-scheduler starts only if `leaseDuration > renewDeadline > 1.2 * retryPeriod`. A timing that
/// is not stated is left to its default if that will do, and is otherwise derived from the others.
fn complete([stated_lease, stated_renew, stated_retry]: Timings) -> Option<Timings> {
    let jittered = |retry: Duration| retry.saturating_add(retry / 5);
    let retry = stated_retry.unwrap_or(match stated_renew.or(stated_lease) {
        Some(limit) if limit <= jittered(UPSTREAM_RETRY_PERIOD) => limit / RETRIES_PER_LEASE,
        _ => UPSTREAM_RETRY_PERIOD,
    });
    let floor = jittered(retry);
    let lease = stated_lease.unwrap_or(match stated_renew {
        _ if stated_renew.unwrap_or(floor) < UPSTREAM_LEASE_DURATION => UPSTREAM_LEASE_DURATION,
        Some(renew) => renew.saturating_add(renew / 2).min(LONGEST_GO_DURATION),
        None => retry.saturating_mul(RETRIES_PER_LEASE).min(LONGEST_GO_DURATION),
    });
    let fits = |renew: Duration| floor < renew && renew < lease;
    let midway = floor / 2 + lease / 2;
    let renew = stated_renew.unwrap_or(if fits(UPSTREAM_RENEW_DEADLINE) {
        UPSTREAM_RENEW_DEADLINE
    } else {
        midway
    });
    let written = |value: Duration, default: Duration| (value != default).then_some(value);
    (fits(renew) && !retry.is_zero()).then(|| {
        [
            stated_lease.or(written(lease, UPSTREAM_LEASE_DURATION)),
            written(renew, UPSTREAM_RENEW_DEADLINE),
            stated_retry.or(written(retry, UPSTREAM_RETRY_PERIOD)),
        ]
    })
}
