//! A ConfigMap that holds the policy.

use std::time::Duration;

use berth_engine::model::NamespacedName;
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ListParams, ObjectMeta, PostParams, WatchEvent, WatchParams};
use kube::{Api, Resource};
use tokio::sync::watch;

use super::Content;

const RETRY: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const WATCH_SECONDS: u32 = 240;
/// The API server's limit on an event's note.
const MAX_NOTE_BYTES: usize = 1024;
const MISSING: &str = "it does not exist";

#[derive(Clone)]
pub struct PolicyConfigMap {
    pub client: kube::Client,
    pub id: NamespacedName,
}

impl PolicyConfigMap {
    /// Publishes nothing while the API server is away at the start, since a fallback policy could
    /// place pods that the real one would not.
    pub(super) async fn follow(self, content: watch::Sender<Option<Content>>) {
        let publish = |new: Content| {
            content.send_if_modified(|old| old.replace(new.clone()).as_ref() != Some(&new));
        };
        let mut last_fault = String::new();
        loop {
            let watching = tokio::time::timeout(
                REQUEST_TIMEOUT + Duration::from_secs(WATCH_SECONDS.into()),
                self.watch(&publish),
            );
            match watching.await {
                Ok(Err(kube::Error::Api(status))) if matches!(status.code, 401 | 403) => {
                    publish(Err(format!("cannot read it: {}", status.message)));
                }
                Ok(Err(error)) if error.to_string() != last_fault => {
                    last_fault = error.to_string();
                    tracing::warn!("cannot watch the ConfigMap {}: {error}", self.id);
                }
                Ok(Ok(())) => last_fault.clear(),
                _ => {}
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn watch(&self, publish: &impl Fn(Content)) -> kube::Result<()> {
        let api = self.api::<ConfigMap>();
        let by_name = format!("metadata.name={}", self.id.name);
        let list = api.list(&ListParams::default().fields(&by_name)).await?;
        publish(list.items.first().map_or(Err(MISSING.into()), document));
        let version = list.metadata.resource_version.unwrap_or_default();
        let events = api
            .watch(&WatchParams::default().fields(&by_name).timeout(WATCH_SECONDS), &version)
            .await?;
        let mut events = std::pin::pin!(events);
        while let Some(event) = events.try_next().await? {
            match event {
                WatchEvent::Added(map) | WatchEvent::Modified(map) => publish(document(&map)),
                WatchEvent::Deleted(_) => publish(Err(MISSING.into())),
                WatchEvent::Bookmark(_) => {}
                WatchEvent::Error(_) => break,
            }
        }
        Ok(())
    }

    /// Puts a warning where `kubectl describe configmap` shows it.
    pub(super) async fn complain(&self, member: u64, complaint: &str) {
        let record = async {
            let Some(map) = self.api::<ConfigMap>().get_opt(&self.id.name).await? else {
                return Ok(());
            };
            let event = Event {
                metadata: ObjectMeta {
                    generate_name: Some("berth-policy-".into()),
                    ..ObjectMeta::default()
                },
                event_time: Some(MicroTime(jiff::Timestamp::now())),
                type_: Some("Warning".into()),
                reason: Some("PolicyRejected".into()),
                action: Some("UpdatePolicy".into()),
                note: Some(complaint[..complaint.floor_char_boundary(MAX_NOTE_BYTES)].into()),
                regarding: Some(map.object_ref(&())),
                reporting_controller: Some("berth".into()),
                reporting_instance: Some(format!("berth-{member}")),
                ..Event::default()
            };
            self.api::<Event>().create(&PostParams::default(), &event).await.map(drop)
        };
        if let Ok(Err(error)) = tokio::time::timeout(REQUEST_TIMEOUT, record).await {
            tracing::warn!("cannot record an event on the ConfigMap {}: {error}", self.id);
        }
    }

    fn api<K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>>(
        &self,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.id.namespace)
    }
}

/// The only entry that may hold a policy, or else a ConfigMap of them, among which the parser
/// chooses. Other entries and the metadata are left out, since a change to them is no edit.
fn document(map: &ConfigMap) -> Content {
    let mut data = map.data.clone().unwrap_or_default();
    let may_be_policy = |key: &String, text: &String| {
        let text = text.to_lowercase();
        key == "policy.cfg"
            || (text.contains("kind")
                && (text.contains("policy") || text.contains("kubeschedulerconfiguration")))
    };
    if data.iter().any(|(key, text)| may_be_policy(key, text)) {
        data.retain(|key, text| may_be_policy(key, text));
    }
    if data.len() <= 1 {
        return data.into_values().next().ok_or("it has no data".into());
    }
    let ObjectMeta { name, namespace, .. } = map.metadata.clone();
    let metadata = ObjectMeta { name, namespace, ..ObjectMeta::default() };
    let bare = ConfigMap { metadata, data: Some(data), ..ConfigMap::default() };
    serde_json::to_string_pretty(&bare).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unrelated_entries_are_no_part_of_the_document() {
        let policy = "kind: KubeSchedulerConfiguration";
        for (name, entries) in [
            ("alone", vec![("any", policy)]),
            (
                "beside notes",
                vec![("config.yaml", policy), ("notes", "ask before you change the policy")],
            ),
        ] {
            let data = entries.into_iter().map(|(key, text)| (key.into(), text.into())).collect();
            assert_eq!(
                document(&ConfigMap { data: Some(data), ..ConfigMap::default() }),
                Ok(policy.into()),
                "{name}"
            );
        }
    }
}
