//! `pluginConfig`.

use std::time::Duration;

use berth_policy::*;

use crate::support::*;

fn args(plugin: &str, text: &str) -> String {
    with_args("v1", plugin, text)
}

fn scoring(text: &str) -> String {
    args("NodeResourcesFit", &format!("scoringStrategy: {{{text}}}"))
}

fn shape(points: &str) -> String {
    scoring(&format!(
        "type: RequestedToCapacityRatio, requestedToCapacityRatio: {{shape: [{points}]}}"
    ))
}

fn constraints(list: &str) -> String {
    args("PodTopologySpread", &format!("defaultingType: List, defaultConstraints: [{list}]"))
}

fn required_term(term: &str) -> String {
    let required = format!(
        "requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{{{term}}}]}}"
    );
    args("NodeAffinity", &format!("addedAffinity: {{{required}}}"))
}

const RACK: &str = "topologyKey: rack, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway";

#[test]
fn empty_arguments_are_the_defaults() {
    for plugin in Plugin::ALL.into_iter().filter(|plugin| !plugin.is_retired()) {
        assert_eq!(profile(&args(plugin.name(), "")).args, PluginArgs::default(), "{plugin}");
    }
}

#[test]
fn a_strategy_takes_default_resources_and_weights() {
    let fit = profile(&scoring("type: MostAllocated, resources: []")).args.fit;
    assert_eq!(fit, FitArgs { strategy: Strategy::MostAllocated, ..FitArgs::default() });

    let text = scoring("type: LeastAllocated, resources: [{name: cpu}, {name: a.io/b, weight: 0}]");
    let expected = ["cpu", "a.io/b"].map(|name| WeightedResource { name: name.into(), weight: 1 });
    assert_eq!(profile(&text).args.fit.resources, expected);

    let points = [(0, 3), (80, 0)].map(|(utilization, score)| ShapePoint { utilization, score });
    let strategy = profile(&shape("{score: 3}, {utilization: 80}")).args.fit.strategy;
    assert_eq!(strategy, Strategy::RequestedToCapacityRatio(points.into()));
}

#[test]
fn a_stated_zero_is_not_the_default() {
    let read = |plugin, text| profile(&args(plugin, text)).args;
    let affinity = read("InterPodAffinity", "hardPodAffinityWeight: 0").inter_pod_affinity;
    assert_eq!(affinity.hard_pod_affinity_weight, 0);
    let volumes = read("VolumeBinding", "bindTimeoutSeconds: 0").volume_binding;
    assert_eq!(volumes.bind_timeout_seconds, 0);
    let devices = read("DynamicResources", "filterTimeout: 0s").dynamic_resources;
    assert_eq!(devices.filter_timeout, Duration::ZERO);
    assert_eq!(profile(&constraints("")).args.default_spread, DefaultSpread::List(vec![]));
}

#[test]
fn a_constraint_keeps_its_policies() {
    let policies = "minDomains: 3, nodeAffinityPolicy: Ignore, nodeTaintsPolicy: Honor";
    let expected = SpreadRule {
        min_domains: 3,
        honor_node_affinity: false,
        honor_node_taints: true,
        ..SpreadRule::soft("rack", 1)
    };
    let spread = profile(&constraints(&format!("{{{RACK}, {policies}}}"))).args.default_spread;
    assert_eq!(spread, DefaultSpread::List(vec![expected]));
}

#[test]
fn unquoted_label_values_stay_as_written() {
    let text = required_term("matchExpressions: [{key: a, operator: In, values: [no, 010, 1.10]}]");
    let terms = profile(&text).args.added_affinity.required.unwrap();
    assert_eq!(terms[0].match_expressions[0].values, ["no", "010", "1.10"]);
}

#[test]
fn bad_arguments_are_refused() {
    let balanced = |list| args("NodeResourcesBalancedAllocation", &format!("resources: [{list}]"));
    assert_errors(&[
        (scoring("resources: [{name: cpu}]"), "scoringStrategy.type: required"),
        (scoring("type: MostAlocated"), "did you mean \"MostAllocated\"?"),
        (scoring("type: MostAllocated, resources: [{name: cpu, weight: 101}]"), "to 100, not 101"),
        (scoring("type: RequestedToCapacityRatio"), "at least one point"),
        (shape("{utilization: 50}, {utilization: 50}"), "shape[1].utilization: utilization values"),
        (shape("{utilization: 101}"), "to 100, not 101"),
        (shape("{score: 11}"), "to 10, not 11"),
        (args("NodeResourcesFit", "ignoredResources: ['a b']"), "not a valid name"),
        (args("NodeResourcesFit", "ignoredResourceGroups: [a.io/b]"), "before the '/'"),
        (args("NodeResourcesFit", "kind: FitArgs"), "must be NodeResourcesFitArgs"),
        (args("NodeResourcesFit", "scoreStrategy: {}"), "did you mean \"scoringStrategy\"?"),
        (balanced("{name: cpu, weight: 2}"), "must be 1"),
        (balanced("{name: cpu}, {name: cpu}"), "listed twice"),
        (args("InterPodAffinity", "hardPodAffinityWeight: 101"), "to 100, not 101"),
        (args("PodTopologySpread", &format!("defaultConstraints: [{{{RACK}}}]")), "must be List"),
        (
            args(
                "PodTopologySpread",
                &format!("defaultingType: list, defaultConstraints: [{{{RACK}}}]"),
            ),
            "did you mean \"List\"?",
        ),
        (constraints(&format!("{{{RACK}}}, {{{RACK}}}")), "[1]: an earlier constraint"),
        (constraints(&format!("{{{RACK}, labelSelector: {{}}}}")), "labelSelector: not allowed"),
        (constraints("{topologyKey: a, maxSkew: 1}"), "whenUnsatisfiable: required"),
        (constraints("{topologyKey: a, maxSkew: 0, whenUnsatisfiable: DoNotSchedule}"), "from 1"),
        (required_term("matchExpressions: [{key: a, operator: In}]"), "can't be empty"),
        (required_term("matchExpressions: [{key: a, operator: Gt, values: [x]}]"), "an integer"),
        (required_term("matchFields: [{key: metadata.name, operator: Exists}]"), "In or NotIn"),
        (
            args(
                "DefaultPreemption",
                "minCandidateNodesPercentage: 0, minCandidateNodesAbsolute: 0",
            ),
            "cannot be zero",
        ),
        (args("VolumeBinding", "shape: [{utilization: 0, score: 0}]"), "StorageCapacityScoring"),
        (args("DynamicResources", "filterTimeout: -1s"), "must not be negative"),
        (args("DynamicResources", "filterTimeout: 10"), "must be a duration"),
        (with_args("v1beta2", "ServiceAffinity", ""), "does not exist in v1beta2"),
        (
            v1("profiles: [{pluginConfig: [{name: NodeAffinity}, {name: NodeAffinity}]}]"),
            "repeated config",
        ),
    ]);
}

#[test]
fn arguments_that_do_nothing_get_a_warning() {
    let nameless =
        v1("profiles: [{pluginConfig: [{args: {scoringStrategy: {type: MostAllocated}}}]}]");
    assert_eq!(profile(&nameless).args, PluginArgs::default());
    assert_warnings(&[
        (nameless, "did you mean `name: NodeResourcesFit`?"),
        (args("NodeResourceFit", "a: b"), "did you mean \"NodeResourcesFit\"?"),
        (args("NodePorts", "a: b"), "takes no arguments"),
        (args("NodeAffinity", "apiVersion: kubescheduler.config.k8s.io/v1beta3"), "are read as"),
        (scoring("type: LeastAllocated, resources: [{name: CPU}]"), "did you mean \"cpu\"?"),
        (
            scoring("type: LeastAllocated, requestedToCapacityRatio: {}"),
            "the type is LeastAllocated",
        ),
        (constraints(&format!("{{{RACK}, matchLabelKeys: [a]}}")), "matchLabelKeys: no effect"),
        (required_term(""), "matches no node"),
    ]);
}

#[test]
fn packing_that_spreading_outweighs_gets_a_warning() {
    assert_warnings(&[
        (scoring("type: MostAllocated"), "outweighs MostAllocated"),
        (shape("{}, {utilization: 100, score: 10}"), "outweighs RequestedToCapacityRatio"),
    ]);
    let heavy = v1("\
profiles:
- plugins: {score: {enabled: [{name: NodeResourcesFit, weight: 50}]}}
  pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated}}}]");
    for text in [heavy, shape("{score: 10}, {utilization: 100}")] {
        assert_eq!(accepted(&text).warnings, []);
    }
}
