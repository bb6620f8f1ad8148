//! Whether a kube-scheduler is at work, judged by its Lease.

use std::time::Duration;

use http::{Request, StatusCode};
use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;

use super::transport::{MAX_OBJECT_BYTES, READ_TIMEOUT, RequestError, fetch, parse};

const LEASE_PATH: &str =
    "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-scheduler";
/// kube-scheduler's default, for a Lease that states none.
const DEFAULT_LEASE_SECONDS: i32 = 15;
/// Over two of kube-scheduler's renewals, which come every 2 s.
const OBSERVATION: Duration = Duration::from_secs(5);
/// Clocks further apart than this would have broken the cluster's tokens and certificates.
const MAX_CLOCK_SKEW: SignedDuration = SignedDuration::from_hours(1);

struct Holding {
    holder: String,
    renewed_at: Timestamp,
    duration: SignedDuration,
    /// By the API server's clock, which is likelier than ours to agree with the holder's.
    age: SignedDuration,
}

pub(super) async fn renewing_holder(client: &kube::Client) -> Result<Option<String>, RequestError> {
    let Some(first) = read(client).await? else { return Ok(None) };
    if first.age.abs() <= first.duration {
        return Ok(Some(first.holder));
    }
    if first.age > MAX_CLOCK_SKEW {
        return Ok(None);
    }
    tokio::time::sleep(OBSERVATION).await;
    let second = read(client).await?.filter(|second| second.renewed_at != first.renewed_at);
    Ok(second.map(|second| second.holder))
}

/// `None` if the Lease is absent or released.
async fn read(client: &kube::Client) -> Result<Option<Holding>, RequestError> {
    let request = Request::get(LEASE_PATH).body(Vec::new()).map_err(RequestError::unsendable)?;
    let reply = match fetch(client, request, MAX_OBJECT_BYTES, READ_TIMEOUT).await {
        Err(error) if error.code() == Some(StatusCode::NOT_FOUND) => return Ok(None),
        reply => reply?,
    };
    let date = reply.headers().get(http::header::DATE);
    let now = date.and_then(|date| DateTimeParser::new().parse_timestamp(date.as_bytes()).ok());
    let spec = parse::<Lease>(reply.body())?.spec.unwrap_or_default();
    let seconds = spec.lease_duration_seconds.unwrap_or(DEFAULT_LEASE_SECONDS);
    let holder = spec.holder_identity.filter(|holder| !holder.is_empty());
    Ok(holder.zip(spec.renew_time).map(|(holder, renewed_at)| Holding {
        holder,
        renewed_at: renewed_at.0,
        duration: SignedDuration::from_secs(seconds.into()),
        age: now.unwrap_or_else(Timestamp::now).duration_since(renewed_at.0),
    }))
}
