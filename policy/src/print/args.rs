//! A profile's `pluginConfig`.

use serde_json::{Value, json};

use super::{duration, map, unless};
use crate::selector::NodeAffinity;
use crate::{DefaultSpread, FitArgs, Name, Plugin, PluginArgs, SpreadRule, Strategy};

/// `implied_ignored` are the resources that the extenders already have NodeResourcesFit ignore.
pub fn print(args: &PluginArgs, implied_ignored: &[Name]) -> Value {
    // Both are built the same way, so a value that equals its default can be found and left out.
    let stated = by_plugin(args, implied_ignored);
    let defaults = by_plugin(&PluginArgs::default(), &[]);
    let entries =
        stated.into_iter().zip(defaults).filter_map(|((plugin, fields), (_, default))| {
            let changed = fields.into_iter().filter(|field| !default.contains(field));
            let args = map(changed);
            (!args.is_null()).then(|| json!({"name": plugin, "args": args}))
        });
    entries.collect()
}

type Fields = Vec<(&'static str, Value)>;

fn by_plugin(args: &PluginArgs, implied_ignored: &[Name]) -> [(Plugin, Fields); 10] {
    let balanced = args.balanced_resources.iter().map(|name| json!({"name": name, "weight": 1}));
    let filter_timeout = duration(args.dynamic_resources.filter_timeout);
    [
        (Plugin::NodeResourcesFit, fit(&args.fit, implied_ignored)),
        (Plugin::NodeResourcesBalancedAllocation, vec![("resources", balanced.collect())]),
        (Plugin::NodeAffinity, vec![("addedAffinity", affinity(&args.added_affinity))]),
        (Plugin::PodTopologySpread, spread(&args.default_spread)),
        (
            Plugin::InterPodAffinity,
            vec![
                ("hardPodAffinityWeight", json!(args.inter_pod_affinity.hard_pod_affinity_weight)),
                (
                    "ignorePreferredTermsOfExistingPods",
                    json!(args.inter_pod_affinity.ignore_preferred_terms_of_existing_pods),
                ),
            ],
        ),
        (
            Plugin::DefaultPreemption,
            vec![
                (
                    "minCandidateNodesPercentage",
                    json!(args.preemption.min_candidate_nodes_percentage),
                ),
                ("minCandidateNodesAbsolute", json!(args.preemption.min_candidate_nodes_absolute)),
            ],
        ),
        (
            Plugin::VolumeBinding,
            vec![("bindTimeoutSeconds", json!(args.volume_binding.bind_timeout_seconds))],
        ),
        (Plugin::DynamicResources, vec![("filterTimeout", json!(filter_timeout))]),
        (
            Plugin::NodeLabel,
            vec![
                ("presentLabels", json!(args.node_label.present_labels)),
                ("absentLabels", json!(args.node_label.absent_labels)),
            ],
        ),
        (Plugin::ServiceAffinity, vec![("affinityLabels", json!(args.service_affinity_labels))]),
    ]
}

fn fit(args: &FitArgs, implied_ignored: &[Name]) -> Fields {
    let ratio = match &args.strategy {
        Strategy::RequestedToCapacityRatio(shape) => json!({"shape": shape}),
        _ => Value::Null,
    };
    let scoring = map([
        ("type", json!(args.strategy.name())),
        ("resources", unless(&args.resources, &FitArgs::default().resources)),
        ("requestedToCapacityRatio", ratio),
    ]);
    vec![
        ("scoringStrategy", scoring),
        ("ignoredResources", unless(&args.ignored_resources[..], implied_ignored)),
        ("ignoredResourceGroups", json!(args.ignored_resource_groups)),
    ]
}

fn affinity(affinity: &NodeAffinity) -> Value {
    let required = affinity.required.as_ref().map(|terms| json!({"nodeSelectorTerms": terms}));
    map([
        ("requiredDuringSchedulingIgnoredDuringExecution", json!(required)),
        ("preferredDuringSchedulingIgnoredDuringExecution", json!(affinity.preferred)),
    ])
}

fn spread(spread: &DefaultSpread) -> Fields {
    let DefaultSpread::List(rules) = spread else { return Vec::new() };
    let constraint = |rule: &SpreadRule| {
        map([
            ("topologyKey", json!(rule.topology_key)),
            ("maxSkew", json!(rule.max_skew)),
            ("whenUnsatisfiable", json!(rule.when_unsatisfiable)),
            ("minDomains", unless(rule.min_domains, 1)),
            ("nodeAffinityPolicy", json!((!rule.honor_node_affinity).then_some("Ignore"))),
            ("nodeTaintsPolicy", json!(rule.honor_node_taints.then_some("Honor"))),
        ])
    };
    vec![
        ("defaultingType", json!("List")),
        ("defaultConstraints", rules.iter().map(constraint).collect()),
    ]
}
