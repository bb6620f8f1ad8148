//! The versions before v1.

use berth_policy::*;

use crate::support::*;

const VERSIONS: [&str; 6] = ["v1alpha1", "v1alpha2", "v1beta1", "v1beta2", "v1beta3", "v1"];

#[test]
fn each_version_has_its_own_default_weights() {
    use Plugin::*;
    let expected =
        [[1, 1, 1, 1], [1, 1, 1, 1], [1, 1, 1, 2], [1, 1, 1, 2], [3, 2, 2, 2], [3, 2, 2, 2]];
    for (version, weights) in VERSIONS.into_iter().zip(expected) {
        let profile = profile(&config(version, ""));
        let scores = [TaintToleration, NodeAffinity, InterPodAffinity, PodTopologySpread];
        assert_eq!(scores.map(|it| profile.plugins.weight(it)), weights, "{version}");
        assert_eq!(profile.args, PluginArgs::default(), "{version}");
    }
}

#[test]
fn every_dialect_runs_all_of_todays_plugins_by_default() {
    let today = Profile::with_defaults("").plugins;
    for text in VERSIONS.map(|version| config(version, "")).into_iter().chain([legacy("")]) {
        let plugins = profile(&text).plugins;
        for point in ExtensionPoint::ALL {
            let mut list = plugins.at(point);
            list.sort();
            assert_eq!(list, today.at(point), "{point} of {text}");
        }
    }
}

#[test]
fn v1alpha1_keeps_its_profile_at_the_top() {
    let body = "\
schedulerName: old
hardPodAffinitySymmetricWeight: 7
bindTimeoutSeconds: 30
disablePreemption: true
algorithmSource: {provider: ClusterAutoscalerProvider}
plugins:
  postFilter: {enabled: [{name: NodeAffinity}]}
  score: {disabled: [{name: ImageLocality}]}";
    let text = config("v1alpha1", body);
    let older = text.replace("kubescheduler.config.k8s.io", "componentconfig");
    assert_eq!(accepted(&older).dialect, Dialect::ComponentConfig);
    assert_eq!(profile(&older), profile(&text));

    let Profile { scheduler_name, plugins, args } = profile(&text);
    assert_eq!(scheduler_name, "old");
    assert_eq!(args.inter_pod_affinity.hard_pod_affinity_weight, 7);
    assert_eq!(args.volume_binding.bind_timeout_seconds, 30);
    assert_eq!(args.fit.strategy, Strategy::MostAllocated);
    assert_eq!(plugins.post_filter, [Plugin::DynamicResources]);
    assert_eq!(plugins.weight(Plugin::ImageLocality), 0);
}

#[test]
fn enabling_a_default_again_depends_on_the_version() {
    let enabled = "enabled: [{name: ImageLocality, weight: 9}]";
    let both = format!("score: {{{enabled}, disabled: [{{name: ImageLocality}}]}}");
    let alone = format!("score: {{{enabled}}}");
    for text in [with_plugins("v1beta1", &both), with_plugins("v1beta2", &alone)] {
        assert_eq!(profile(&text).plugins.weight(Plugin::ImageLocality), 9);
    }
    assert_errors(&[(with_plugins("v1beta1", &alone), "list it under disabled too")]);
}

#[test]
fn old_resource_scores_become_one_strategy() {
    let no_least = "disabled: [{name: NodeResourcesLeastAllocated}]";
    let most =
        |weight| format!("enabled: [{{name: NodeResourcesMostAllocated, weight: {weight}}}]");
    let cases = [
        (format!("{no_least}, {}", most(5)), Strategy::MostAllocated, 5),
        (most(5), Strategy::MostAllocated, 4),
        (most(1), Strategy::LeastAllocated, 0),
        (no_least.to_owned(), Strategy::LeastAllocated, 0),
    ];
    for (score, strategy, weight) in cases {
        let profile = profile(&with_plugins("v1beta1", &format!("score: {{{score}}}")));
        let fit_weight = profile.plugins.weight(Plugin::NodeResourcesFit);
        assert_eq!((profile.args.fit.strategy, fit_weight), (strategy, weight), "{score}");
        assert!(profile.plugins.filter.contains(&Plugin::NodeResourcesFit));
    }
}

#[test]
fn an_old_score_brings_its_arguments() {
    let text = config(
        "v1alpha2",
        "\
profiles:
- plugins: {score: {enabled: [{name: RequestedToCapacityRatio, weight: 3}]}}
  pluginConfig:
  - name: RequestedToCapacityRatio
    args: {Shape: [{Utilization: 100, Score: 10}], Resources: [{Name: a.io/gpu, Weight: 5}]}",
    );
    let fit = profile(&text).args.fit;
    let shape = vec![ShapePoint { utilization: 100, score: 10 }];
    assert_eq!(fit.strategy, Strategy::RequestedToCapacityRatio(shape));
    assert_eq!(fit.resources, [WeightedResource { name: "a.io/gpu".into(), weight: 5 }]);
    assert_warnings(&[(text, "can no longer score together")]);
}

#[test]
fn default_spreading_follows_the_version() {
    let rack =
        "defaultConstraints: [{topologyKey: rack, maxSkew: 2, whenUnsatisfiable: ScheduleAnyway}]";
    let list = DefaultSpread::List(vec![SpreadRule::soft("rack", 2)]);
    let back_to_selector_spread = "\
profiles:
- plugins: {score: {enabled: [{name: SelectorSpread}]}}
  pluginConfig: [{name: PodTopologySpread, args: {defaultingType: List}}]";
    let cases = [
        (with_args("v1alpha2", "PodTopologySpread", rack), list.clone()),
        (with_args("v1beta1", "PodTopologySpread", rack), list),
        (with_args("v1beta1", "PodTopologySpread", ""), DefaultSpread::System),
        (
            with_plugins("v1alpha2", "score: {disabled: [{name: DefaultPodTopologySpread}]}"),
            DefaultSpread::List(vec![]),
        ),
        (config("v1beta3", back_to_selector_spread), DefaultSpread::System),
    ];
    for (text, expected) in cases {
        assert_eq!(profile(&text).args.default_spread, expected, "{text}");
    }
    assert_errors(&[(with_args("v1beta2", "PodTopologySpread", rack), "must be List")]);
}

#[test]
fn a_retired_filter_is_kept_only_if_enabled() {
    let config_only = with_args("v1beta1", "NodeLabel", "presentLabels: [rack]");
    let enabled = config_only
        .replace("[{plugin", "[{plugins: {filter: {enabled: [{name: NodeLabel}]}}, plugin");
    let profile_with = profile(&enabled);
    assert!(profile_with.plugins.filter.contains(&Plugin::NodeLabel));
    assert_eq!(profile_with.args.node_label.present_labels, ["rack"]);
    assert_eq!(profile(&config_only).args, PluginArgs::default());
    assert_warnings(&[(config_only, "NodeLabel is not enabled")]);
}

#[test]
fn in_tree_volume_limits_become_one_filter() {
    let only_old =
        "filter: {disabled: [{name: '*'}], enabled: [{name: EBSLimits}, {name: CinderLimits}]}";
    assert_eq!(
        profile(&with_plugins("v1beta3", only_old)).plugins.filter,
        [Plugin::NodeVolumeLimits]
    );
    let off = profile(&with_plugins("v1beta1", "filter: {disabled: [{name: NodeVolumeLimits}]}"));
    assert!(!off.plugins.filter.contains(&Plugin::NodeVolumeLimits));
}

#[test]
fn what_a_version_lacks_is_refused() {
    let score =
        |version, name| with_plugins(version, &format!("score: {{enabled: [{{name: {name}}}]}}"));
    assert_errors(&[
        (score("v1beta2", "NodeResourcesMostAllocated"), "scoringStrategy.type MostAllocated"),
        (score("v1", "SelectorSpread"), "does not exist in v1"),
        (score("v1", "NodeLabel"), "addedAffinity"),
        (score("v1beta1", "NodeResourcesFit"), "cannot score beside"),
        (score("v1beta1", "RequestedToCapacityRatio"), "needs a shape"),
        (with_args("v1beta2", "NodeLabel", ""), "does not exist in v1beta2"),
        (with_plugins("v1beta1", "multiPoint: {}"), "v1beta1 has no such extension point"),
        (with_plugins("v1alpha2", "postFilter: {}"), "v1alpha2 has no such extension point"),
        (config("v1beta3", "healthzBindAddress: ''"), "removed after v1beta2"),
        (config("v1alpha2", "parallelism: 4"), "first appeared in v1beta1"),
        (config("v1alpha1", "algorithmSource: {provider: Default}"), "\"DefaultProvider\"?"),
        (
            config("v1beta4", ""),
            "line 1: apiVersion: \"kubescheduler.config.k8s.io/v1beta4\" is not",
        ),
        ("kind: KubeSchedulerConfiguration".to_owned(), "apiVersion: required"),
    ]);
}

#[test]
fn a_stray_field_passes_where_it_once_did() {
    let stray_profiles = config("v1alpha1", "profiles: [{schedulerName: a}]");
    assert_eq!(profile(&stray_profiles).scheduler_name, "default-scheduler");
    assert_warnings(&[
        (stray_profiles, "ignored: unknown field; it first appeared in v1alpha2"),
        (config("v1alpha1", "schedulerName: a\nschedulerName: b"), "the last one counts"),
        (with_args("v1alpha2", "NodeResourcesFit", "extra: 1"), "ignored: unknown field"),
        (with_plugins("v1beta2", "multiPoint: {disabled: [{name: '*'}]}"), "point by point"),
    ]);
}

#[test]
fn providers_differ_in_strategy() {
    assert_eq!(provider_policy("DefaultProvider"), Ok(Policy::default()));
    let packing = provider_policy("ClusterAutoscalerProvider").unwrap();
    assert_eq!(
        strings(diff(&Policy::default(), &packing)),
        ["~ [berth] NodeResourcesFit.scoringStrategy.type: LeastAllocated -> MostAllocated"]
    );
    let error = provider_policy("ClusterAutoscaler").unwrap_err().to_string();
    assert!(error.ends_with("did you mean \"ClusterAutoscalerProvider\"?"), "{error}");
}

#[test]
fn v1_maps_the_in_tree_volume_limits_that_it_once_had() {
    for name in ["EBSLimits", "GCEPDLimits", "AzureDiskLimits", "CinderLimits"] {
        for point in ["filter", "multiPoint"] {
            let text = with_plugins("v1", &format!("{point}: {{enabled: [{{name: {name}}}]}}"));
            assert_eq!(profile(&text), profile(&v1("")), "{text}");
            assert_warnings(&[(text, "NodeVolumeLimits does its work")]);
        }
        assert_warnings(&[(with_args("v1", name, ""), "takes no arguments")]);
    }
}

#[test]
fn a_strategy_that_nothing_scores_by_gets_a_warning() {
    let most =
        |version| with_args(version, "NodeResourcesFit", "scoringStrategy: {type: MostAllocated}");
    let no_scores = "[{plugins: {score: {disabled: [{name: '*'}]}}, plugin";
    assert_warnings(&[
        (most("v1beta1"), "disable NodeResourcesLeastAllocated"),
        (most("v1").replace("[{plugin", no_scores), "scoringStrategy: no effect"),
    ]);
    assert!(!words(accepted(&most("v1")).warnings).contains("no effect"));
}

#[test]
fn disabling_what_is_not_on_gets_a_warning_unless_it_is_boilerplate() {
    let disabling = |version, point, names: &str| {
        let names = strings(names.split(' ').map(|name| format!("{{name: '{name}'}}"))).join(", ");
        with_plugins(version, &format!("{point}: {{disabled: [{names}]}}"))
    };
    assert_warnings(&[
        (disabling("v1beta1", "score", "NodeResourcesFit"), "LeastAllocated does that scoring"),
        (disabling("v1beta1", "score", "NodeResourcesMostAllocated"), "disables nothing"),
        (disabling("v1beta3", "multiPoint", "SelectorSpread"), "PodTopologySpread does that"),
    ]);
    let most = "[{name: NodeResourcesMostAllocated}]";
    for text in [
        disabling("v1beta1", "score", "NodeResourcesFit NodeResourcesLeastAllocated"),
        disabling("v1beta1", "score", "NodeLabel *"),
        disabling("v1beta2", "score", "SelectorSpread PodTopologySpread"),
        disabling("v1beta2", "preScore", "NodeAffinity"),
        disabling("v1", "filter", "EBSLimits NodePorts"),
        with_plugins("v1beta1", &format!("score: {{disabled: {most}, enabled: {most}}}")),
    ] {
        assert!(!words(accepted(&text).warnings).contains("disables nothing"), "{text}");
    }
}
