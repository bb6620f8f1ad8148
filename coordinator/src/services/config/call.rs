//! The fields that every change shares.

use std::time::Duration;

use berth_proto::UpdateRequest;
use tokio::time::Instant;
use tonic::{Request, Status};

use crate::editor::Terms;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_HOLD: Duration = Duration::from_secs(365 * 86_400);
const MAX_NOTE_BYTES: usize = 1024;
const MAX_AUTHOR_BYTES: usize = 256;

#[derive(Clone)]
pub struct Call {
    pub terms: Terms,
    pub dry_run: bool,
    pub deadline: Instant,
}

impl Call {
    pub fn read<T>(request: &Request<T>, fields: &UpdateRequest) -> Result<Self, Status> {
        let timeout = duration("timeout", fields.timeout, MAX_TIMEOUT)?.unwrap_or(DEFAULT_TIMEOUT);
        // Ending a little early leaves time to name the workers that were late.
        let allowed =
            grpc_timeout(request).map_or(timeout, |allowed| allowed.mul_f64(0.9).min(timeout));
        let caller =
            || request.remote_addr().map(|address| address.ip().to_string()).unwrap_or_default();
        let terms = Terms {
            author: Some(text("author", &fields.author, MAX_AUTHOR_BYTES)?)
                .filter(|it| !it.is_empty())
                .unwrap_or_else(caller),
            note: text("note", &fields.note, MAX_NOTE_BYTES)?,
            expected_version: fields.expected_version,
            force: fields.force,
            hold: duration("hold", fields.hold, MAX_HOLD)?,
            sighting: None,
        };
        Ok(Self { terms, dry_run: fields.dry_run, deadline: Instant::now() + allowed })
    }
}

fn text(field: &str, value: &str, limit: usize) -> Result<String, Status> {
    let too_long = || Status::invalid_argument(format!("{field}: at most {limit} bytes"));
    (value.len() <= limit).then(|| value.to_owned()).ok_or_else(too_long)
}

/// Zero counts as absent.
fn duration(
    field: &str,
    value: Option<prost_types::Duration>,
    limit: Duration,
) -> Result<Option<Duration>, Status> {
    match value.map(Duration::try_from) {
        None | Some(Ok(Duration::ZERO)) => Ok(None),
        Some(Ok(duration)) if duration <= limit => Ok(Some(duration)),
        Some(_) => Err(Status::invalid_argument(format!(
            "{field}: between 0 and {} seconds",
            limit.as_secs()
        ))),
    }
}

/// The time that the caller allows. tonic enforces it, but does not tell a handler.
fn grpc_timeout<T>(request: &Request<T>) -> Option<Duration> {
    let header = request.metadata().get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}
