//! The requests that bind a pod, set its condition and record an event.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request, StatusCode};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::transport::{MAX_OBJECT_BYTES, RequestError, fetch, parse};
use crate::event::cut;
use crate::manifest::Identified;
use crate::{Binding, ConditionPatch, Event, EventKind, POLICY_VERSION_ANNOTATION, Series};

/// The API server allows a write 34 s, admission webhooks included.
const WRITE_TIMEOUT: Duration = Duration::from_secs(35);
/// The API server's limit for `reportingInstance`.
const MAX_INSTANCE_BYTES: usize = 128;

const JSON: &str = "application/json";
const STRATEGIC_MERGE: &str = "application/strategic-merge-patch+json";
/// Only the new resourceVersion is read from a patched object, so the rest need not be sent.
const METADATA_ONLY: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

pub(super) async fn bind(client: &kube::Client, binding: &Binding) -> Result<(), RequestError> {
    let id = &binding.pod.id;
    let body = json!({
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {
            "name": id.name,
            "namespace": id.namespace,
            "uid": binding.pod.uid,
            "resourceVersion": binding.pod.resource_version.to_string(),
            "annotations": {POLICY_VERSION_ANNOTATION: binding.policy_version.to_string()},
        },
        "target": {"kind": "Node", "name": binding.node},
    });
    let path = format!("/api/v1/namespaces/{}/pods/{}/binding", id.namespace, id.name);
    write(client, Method::POST, &path, &body).await.map(drop)
}

pub(super) async fn set_condition(
    client: &kube::Client,
    patch: &ConditionPatch,
) -> Result<u64, RequestError> {
    let mut condition = json!({
        "type": "PodScheduled",
        "status": "False",
        "reason": patch.reason.as_str(),
        "message": patch.message,
        "observedGeneration": patch.observed_generation,
    });
    if patch.is_transition {
        condition["lastTransitionTime"] = format!("{:.0}", Timestamp::now()).into();
    }
    let pod = &patch.pod;
    let body = json!({
        "metadata": {"uid": pod.uid, "resourceVersion": pod.resource_version.to_string()},
        "status": {"conditions": [condition]},
    });
    let path = format!("/api/v1/namespaces/{}/pods/{}/status", pod.id.namespace, pod.id.name);
    let reply = write(client, Method::PATCH, &path, &body).await?;
    match parse::<Identified>(&reply)?.metadata.resource_version.0 {
        0 => Err(RequestError::malformed("the patched pod has no resourceVersion")),
        version => Ok(version),
    }
}

pub(super) async fn record(
    client: &kube::Client,
    event: &Event,
    hostname: &str,
) -> Result<(), RequestError> {
    let events = format!("/apis/events.k8s.io/v1/namespaces/{}/events", event.pod.id.namespace);
    let update = async |series| {
        let path = format!("{events}/{}", event.name());
        write(client, Method::PATCH, &path, &json!({"series": count(series)})).await.map(drop)
    };
    if let Some(series) = event.series {
        match update(series).await {
            // The first event has expired, or has not landed yet.
            Err(error) if error.code() == Some(StatusCode::NOT_FOUND) => {}
            outcome => return outcome,
        }
    }
    match write(client, Method::POST, &events, &event_body(event, hostname)).await {
        // An earlier attempt has landed after all.
        Err(error) if error.code() == Some(StatusCode::CONFLICT) => match event.series {
            Some(series) => update(series).await,
            None => Ok(()),
        },
        outcome => outcome.map(drop),
    }
}

fn event_body(event: &Event, hostname: &str) -> Value {
    let (severity, action) = match event.kind {
        EventKind::Scheduled { .. } => ("Normal", "Binding"),
        EventKind::FailedScheduling { .. } => ("Warning", "Scheduling"),
    };
    let pod = &event.pod;
    json!({
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"name": event.name(), "namespace": pod.id.namespace},
        "eventTime": micro_time(event.at),
        "series": event.series.map(count),
        "reportingController": event.profile,
        "reportingInstance": cut(&format!("{}-{hostname}", event.profile), MAX_INSTANCE_BYTES),
        "type": severity,
        "reason": event.reason(),
        "action": action,
        "note": event.note(),
        "regarding": {
            "apiVersion": "v1",
            "kind": "Pod",
            "namespace": pod.id.namespace,
            "name": pod.id.name,
            "uid": pod.uid,
            "resourceVersion": pod.resource_version.to_string(),
        },
    })
}

fn count(series: Series) -> Value {
    json!({"count": series.count, "lastObservedTime": micro_time(series.last_at)})
}

/// The API server wants exactly six decimals.
fn micro_time(time: Timestamp) -> String {
    format!("{time:.6}")
}

async fn write(
    client: &kube::Client,
    method: Method,
    path: &str,
    body: &Value,
) -> Result<Bytes, RequestError> {
    let (content_type, accept) =
        if method == Method::PATCH { (STRATEGIC_MERGE, METADATA_ONLY) } else { (JSON, JSON) };
    let request = Request::builder()
        .method(method)
        .uri(path)
        .header(CONTENT_TYPE, content_type)
        .header(ACCEPT, accept)
        .body(serde_json::to_vec(body).map_err(RequestError::unsendable)?)
        .map_err(RequestError::unsendable)?;
    Ok(fetch(client, request, MAX_OBJECT_BYTES, WRITE_TIMEOUT).await?.into_body())
}
