//! Writing a policy as a document that states only what differs from the defaults.

mod args;
mod extenders;
mod plugins;
mod settings;

use std::fmt;

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::dialect::CONFIGURATION_KIND;
use crate::document::wording::{join, quoted};
use crate::extender::resources_ignored_by_scheduler;
use crate::selector::{NodeTerm, Requirement};
use crate::{Dialect, NodeLabelArgs, Plugin, Policy, Profile, Settings};

/// A v1 `KubeSchedulerConfiguration`. It holds any extender's `keyData`.
#[derive(Clone, PartialEq, Eq)]
pub struct Converted {
    pub document: Value,
    /// Whatever v1 cannot say.
    pub warnings: Vec<String>,
}

impl Converted {
    pub fn yaml(&self) -> String {
        yaml(&self.document)
    }
}

impl fmt::Debug for Converted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Converted").field("warnings", &self.warnings).finish_non_exhaustive()
    }
}

/// The nearest configuration that kube-scheduler 1.34 loads.
pub fn to_v1(policy: &Policy, settings: &Settings) -> Converted {
    let mut warnings = Vec::new();
    let mut policy = policy.clone();
    for profile in &mut policy.profiles {
        replace_retired_filters(profile, &mut warnings);
    }
    if let Some(source) = &settings.policy_source {
        warnings.push(format!("v1 cannot point to the Policy in {source}; convert that instead"));
    }
    warnings.extend_from_slice(&settings.carried.losses);
    let document = document(&policy, Dialect::V1, settings, &mut warnings);
    Converted { document, warnings }
}

/// YAML that [`parse`](crate::parse) reads back as the same policy, any `keyData` included.
///
/// It is v1, or `berth/v1` if a profile has a retired filter.
pub fn to_document(policy: &Policy) -> String {
    let mut filters = policy.profiles.iter().flat_map(|profile| &profile.plugins.filter);
    let dialect = if filters.any(|it| it.is_retired()) { Dialect::Berth } else { Dialect::V1 };
    yaml(&document(policy, dialect, &Settings::default(), &mut Vec::new()))
}

fn document(
    policy: &Policy,
    dialect: Dialect,
    settings: &Settings,
    warnings: &mut Vec<String>,
) -> Value {
    let default = Policy::default();
    let implied_ignored = resources_ignored_by_scheduler(&policy.extenders);
    let carried = &settings.carried;
    // A flag can replace the profiles that these were stated for.
    let percentages =
        Some(&carried.profile_percentages).filter(|it| it.len() == policy.profiles.len());
    let profile = |(index, profile): (usize, &Profile)| {
        map([
            ("schedulerName", json!(profile.scheduler_name)),
            ("percentageOfNodesToScore", json!(percentages.and_then(|it| it.get(index)))),
            ("plugins", plugins::print(&profile.plugins)),
            ("pluginConfig", args::print(&profile.args, &implied_ignored)),
        ])
    };
    map([
        ("apiVersion", json!(dialect.api_version())),
        ("kind", json!(CONFIGURATION_KIND)),
        ("clientConnection", settings::client_connection(settings)),
        ("leaderElection", settings::leader_election(settings, warnings)),
        ("parallelism", json!(carried.parallelism)),
        ("percentageOfNodesToScore", json!(carried.percentage_of_nodes_to_score)),
        ("enableProfiling", json!(carried.enable_profiling)),
        ("enableContentionProfiling", json!(carried.enable_contention_profiling)),
        ("delayCacheUntilActive", json!(carried.delay_cache_until_active)),
        (
            "podInitialBackoffSeconds",
            unless(policy.pod_initial_backoff_seconds, default.pod_initial_backoff_seconds),
        ),
        (
            "podMaxBackoffSeconds",
            unless(policy.pod_max_backoff_seconds, default.pod_max_backoff_seconds),
        ),
        ("profiles", policy.profiles.iter().enumerate().map(profile).collect()),
        ("extenders", policy.extenders.iter().map(extenders::print).collect()),
    ])
}

fn replace_retired_filters(profile: &mut Profile, warnings: &mut Vec<String>) {
    let name = quoted(&profile.scheduler_name);
    let (filter, args) = (&mut profile.plugins.filter, &mut profile.args);
    let together = std::mem::take(&mut args.service_affinity_labels);
    if filter.contains(&Plugin::ServiceAffinity) {
        warnings.push(format!(
            "profile {name}: v1 has no ServiceAffinity, so a Service's pods are no longer kept on \
             nodes with the same {}; give them a required podAffinity instead",
            join(together)
        ));
    }
    let NodeLabelArgs { present_labels, absent_labels } = std::mem::take(&mut args.node_label);
    if filter.contains(&Plugin::NodeLabel) {
        let present = present_labels.into_iter().map(|key| Requirement::presence(key, true));
        let absent = absent_labels.into_iter().map(|key| Requirement::presence(key, false));
        let labels: Vec<_> = present.chain(absent).collect();
        let mut warning =
            format!("profile {name}: v1 has no NodeLabel, so addedAffinity requires its labels");
        if !filter.contains(&Plugin::NodeAffinity) {
            filter.push(Plugin::NodeAffinity);
            args.added_affinity.required = None;
            warning.push_str("; that turns on the NodeAffinity filter, for pods' own rules too");
        }
        match &mut args.added_affinity.required {
            // An empty term matches no node, and must go on matching none.
            Some(terms) => (terms.iter_mut().filter(|term| **term != NodeTerm::default()))
                .for_each(|term| term.match_expressions.extend_from_slice(&labels)),
            none => {
                *none = Some(vec![NodeTerm { match_expressions: labels, ..Default::default() }])
            }
        }
        warnings.push(warning);
    }
    filter.retain(|plugin| !plugin.is_retired());
}

/// A map without its null and empty values. It is null itself if none is left.
fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let says_something = |value: &Value| !value.is_null() && *value != json!([]);
    let entries = entries.into_iter().filter(|(_, value)| says_something(value));
    let map: Map<_, _> = entries.map(|(key, value)| (key.to_owned(), value)).collect();
    if map.is_empty() { Value::Null } else { Value::Object(map) }
}

/// The value, or null if it is the default.
fn unless<T: PartialEq + Serialize>(value: T, default: T) -> Value {
    if value == default { Value::Null } else { json!(value) }
}

/// Rust's short form, such as `1.5s` or `300ms`, is also Go's.
fn duration(duration: std::time::Duration) -> String {
    format!("{duration:?}")
}

fn yaml(document: &Value) -> String {
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    // JSON is YAML too.
    serde_saphyr::to_string_with_options(document, options)
        .unwrap_or_else(|_| format!("{document:#}\n"))
}
