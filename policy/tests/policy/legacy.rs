//! `kind: Policy`.

use berth_policy::selector::Requirement;
use berth_policy::*;

use crate::support::*;

fn predicates(list: &str) -> String {
    legacy(&format!("predicates: [{list}]"))
}

fn priorities(list: &str) -> String {
    legacy(&format!("priorities: [{list}]"))
}

/// A list of entries from `Name=weight` words.
fn weighted(words: &str) -> String {
    let entry = |word: &str| format!("{{name: {}}}", word.replace('=', ", weight: "));
    priorities(&words.split_whitespace().map(entry).collect::<Vec<_>>().join(", "))
}

fn custom_priority(weight: i32, argument: &str) -> String {
    format!("{{name: Own, weight: {weight}, argument: {{{argument}}}}}")
}

fn presence(labels: &str, is_present: bool) -> String {
    format!(
        "{{name: Own, argument: {{labelsPresence: {{labels: [{labels}], presence: {is_present}}}}}}}"
    )
}

#[test]
fn predicates_run_in_the_tables_order_with_the_mandatory_ones() {
    let cases = [
        ("", "NodeUnschedulable TaintToleration"),
        (
            "{name: CheckNodeMemoryPressure}, {name: CheckNodeCondition}",
            "NodeUnschedulable TaintToleration",
        ),
        (
            "{name: MatchInterPodAffinity}, {name: PodFitsResources}, {name: PodFitsPorts}",
            "NodeUnschedulable NodePorts NodeResourcesFit TaintToleration InterPodAffinity",
        ),
        (
            "{name: HostName}, {name: GeneralPredicates}, {name: HostName}",
            "NodeUnschedulable NodeResourcesFit NodeName NodePorts NodeAffinity TaintToleration",
        ),
        (
            "{name: NoVolumeNodeConflict}, {name: MaxEBSVolumeCount}, {name: MaxCinderVolumeCount}",
            "NodeUnschedulable TaintToleration NodeVolumeLimits VolumeBinding",
        ),
    ];
    for (list, expected) in cases {
        let filter = profile(&predicates(list)).plugins.filter;
        assert_eq!(words(filter), format!("{expected} DynamicResources"));
    }
}

#[test]
fn the_other_points_follow_from_the_filters() {
    let plugins = profile(&predicates("{name: CheckVolumeBinding}")).plugins;
    for list in [&plugins.pre_filter, &plugins.reserve, &plugins.pre_bind] {
        assert_eq!(words(list), "VolumeBinding DynamicResources");
    }
    assert!(plugins.pre_enqueue.contains(&Plugin::SchedulingGates));
    assert!(plugins.post_filter.contains(&Plugin::DefaultPreemption));
}

#[test]
fn custom_predicates_accumulate_and_stay_hard_rules() {
    let region = "{name: Region, argument: {serviceAffinity: {labels: [region]}}}";
    let list = [region, &presence("a, b", true), &presence("c", false), &presence("d", true)];
    let Profile { plugins, args, .. } = profile(&predicates(&list.join(", ")));
    assert_eq!(words(&plugins.filter[2..4]), "NodeLabel ServiceAffinity");
    assert_eq!(args.node_label.present_labels, ["a", "b", "d"]);
    assert_eq!(args.node_label.absent_labels, ["c"]);
    assert_eq!(args.service_affinity_labels, ["region"]);
}

#[test]
fn priorities_map_to_scores() {
    let none = || DefaultSpread::List(vec![]);
    let cases = [
        ("", "", none()),
        ("EqualPriority=1 NodePreferAvoidPodsPriority=10000", "", none()),
        ("ImageLocalityPriority=5 ImageLocalityPriority=2", "ImageLocality=2", none()),
        (
            "MostRequestedPriority=3 NodeAffinityPriority=2",
            "NodeAffinity=2 NodeResourcesFit=3",
            none(),
        ),
        ("ServiceSpreadingPriority=4", "PodTopologySpread=4", DefaultSpread::System),
        ("EvenPodsSpreadPriority=3", "PodTopologySpread=3", none()),
        (
            "EvenPodsSpreadPriority=3 SelectorSpreadPriority=9",
            "PodTopologySpread=3",
            DefaultSpread::System,
        ),
    ];
    for (list, expected, spread) in cases {
        let profile = profile(&weighted(list));
        assert_eq!(scores(&profile.plugins), expected, "{list}");
        assert_eq!(profile.args.default_spread, spread, "{list}");
    }
}

#[test]
fn a_capacity_ratio_takes_its_shape_under_any_name() {
    let shape = "requestedToCapacityRatioArguments: {shape: [{utilization: 100, score: 10}]}";
    let own = priorities(&custom_priority(2, shape));
    for text in [own.replace("Own", "RequestedToCapacityRatioPriority"), own] {
        let profile = profile(&text);
        let points = vec![ShapePoint { utilization: 100, score: 10 }];
        assert_eq!(profile.args.fit.strategy, Strategy::RequestedToCapacityRatio(points));
        assert_eq!(scores(&profile.plugins), "NodeResourcesFit=2");
    }
    let bare = profile(&weighted("RequestedToCapacityRatioPriority=1")).args.fit.strategy;
    assert!(matches!(bare, Strategy::RequestedToCapacityRatio(shape) if shape[0].score == 10));
}

#[test]
fn label_preferences_become_added_affinity() {
    let ssd = custom_priority(2, "labelPreference: {label: ssd, presence: true}");
    let old = custom_priority(3, "labelPreference: {label: old}");
    let text = priorities(&format!("{ssd}, {old}"));
    let profile = profile(&text);
    assert_eq!(scores(&profile.plugins), "NodeAffinity=5");
    let terms = profile.args.added_affinity.preferred.into_iter();
    let terms: Vec<_> = terms.map(|it| (it.weight, it.preference.match_expressions)).collect();
    let label = |key: &str, is_present| vec![Requirement::presence(key.into(), is_present)];
    assert_eq!(terms, [(2, label("ssd", true)), (3, label("old", false))]);
    assert_warnings(&[(text, "the NodeLabel score is retired")]);
}

#[test]
fn service_anti_affinity_becomes_a_default_constraint() {
    let rack = custom_priority(4, "serviceAntiAffinity: {label: rack}");
    let over_racks = SpreadRule::soft("rack", 1);
    let alone = profile(&priorities(&rack));
    assert_eq!(alone.args.default_spread, DefaultSpread::List(vec![over_racks.clone()]));

    let both =
        profile(&priorities(&format!("{rack}, {{name: SelectorSpreadPriority, weight: 1}}")));
    let over_nodes = SpreadRule::soft("kubernetes.io/hostname", 3);
    assert_eq!(both.args.default_spread, DefaultSpread::List(vec![over_nodes, over_racks]));
    assert_eq!(scores(&both.plugins), "PodTopologySpread=4");
}

#[test]
fn a_symmetric_weight_of_zero_is_the_default() {
    for (stated, expected) in [(0, 1), (10, 10)] {
        let args = profile(&legacy(&format!("hardPodAffinitySymmetricWeight: {stated}"))).args;
        assert_eq!(args.inter_pod_affinity.hard_pod_affinity_weight, expected);
    }
}

#[test]
fn bad_policies_are_refused() {
    let ratio = custom_priority(1, "requestedToCapacityRatioArguments: {shape: [{score: 1}]}");
    assert_errors(&[
        (predicates("{name: PodFitResources}"), "did you mean \"PodFitsResources\"?"),
        (predicates("{name: Own, argument: {}}"), "exactly one kind of argument, not 0"),
        (
            predicates(&format!("{}, {}", presence("a", true), presence("a", false))),
            "both present and absent",
        ),
        (weighted("MostRequested=1"), "did you mean \"MostRequestedPriority\"?"),
        (weighted("EqualPriority"), "weight: required"),
        (weighted("EqualPriority=0"), "must be from 1"),
        (priorities(&custom_priority(1, "labelPreference: {}")), "label: required"),
        (priorities(&format!("{ratio}, {ratio}")), "only one priority"),
        (legacy("hardPodAffinitySymmetricWeight: 101"), "to 100"),
    ]);
}

#[test]
fn surprises_get_a_warning() {
    assert_warnings(&[
        (
            predicates("{name: GeneralPredicates}"),
            "VolumeZone, PodTopologySpread, InterPodAffinity",
        ),
        (
            predicates(&presence("a", true).replace("Own", "CheckNodeLabelPresence")),
            "built-in name",
        ),
        (predicates(&presence("", true)), "lists no labels"),
        (weighted("ImageLocalityPriority=5 ImageLocalityPriority=2"), "weight of 5 is replaced"),
        (weighted("LeastRequestedPriority=1 MostRequestedPriority=1"), "cancel out"),
        (weighted("ResourceLimitsPriority=1"), "is retired"),
        (legacy("priorites: []"), "ignored: unknown field; did you mean \"priorities\"?"),
        (legacy("alwaysCheckAllPredicates: true"), "first filter"),
    ]);
}

#[test]
fn a_name_cut_short_suggests_the_whole_name() {
    assert_errors(&[(predicates("{name: MaxCSIVolumeCount}"), "mean \"MaxCSIVolumeCountPred\"?")]);
}

#[test]
fn a_timeout_with_a_unit_is_told_to_be_nanoseconds() {
    assert_errors(&[(legacy("extenders: [{httpTimeout: 30s}]"), "a number of nanoseconds")]);
}

#[test]
fn a_spreading_priority_gets_a_warning_only_when_listed() {
    const RETIRED: &str = "default constraints stand in";
    assert_warnings(&[
        (weighted("SelectorSpreadPriority=1"), RETIRED),
        (weighted("ServiceSpreadingPriority=1"), RETIRED),
    ]);
    assert!(!words(accepted(&legacy("")).warnings).contains(RETIRED));
}
