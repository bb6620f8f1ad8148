//! Profiles, and v1's merge rules. The expected lists are kube-scheduler 1.34's.

use berth_policy::ExtensionPoint::*;
use berth_policy::{ParseOptions, Plugin, Policy, Profile, RenameError, parse};

use crate::support::*;

fn plugins(text: &str) -> String {
    with_plugins("v1", text)
}

#[test]
fn an_empty_configuration_has_the_defaults_and_no_warning() {
    let parsed = accepted(&v1(""));
    assert_eq!(parsed.policy.profiles, [Profile::with_defaults("default-scheduler")]);
    assert_eq!(parsed.warnings, []);
    assert_eq!(parsed.dialect.to_string(), "KubeSchedulerConfiguration v1");

    let plugins = &parsed.policy.profiles[0].plugins;
    let pre_filter = "NodeAffinity NodePorts NodeResourcesFit VolumeRestrictions NodeVolumeLimits \
                      VolumeBinding VolumeZone PodTopologySpread InterPodAffinity DynamicResources";
    assert_eq!(words(&plugins.pre_enqueue), "SchedulingGates DynamicResources DefaultPreemption");
    assert_eq!(words(&plugins.pre_filter), pre_filter);
    assert_eq!(
        words(&plugins.filter),
        format!("NodeUnschedulable NodeName TaintToleration {pre_filter}")
    );
    assert_eq!(
        scores(plugins),
        "TaintToleration=3 NodeAffinity=2 NodeResourcesFit=1 VolumeBinding=1 PodTopologySpread=2 \
         InterPodAffinity=2 NodeResourcesBalancedAllocation=1 ImageLocality=1"
    );
}

#[test]
fn lists_merge_in_upstream_order() {
    let (first, second) = ("{name: DynamicResources}", "{name: DefaultPreemption}");
    let cases = [
        (
            "enabling moves to the front",
            format!("preEnqueue: {{enabled: [{second}, {first}]}}"),
            "DefaultPreemption DynamicResources SchedulingGates",
        ),
        (
            "disabling and enabling moves to the back",
            format!("preEnqueue: {{enabled: [{first}], disabled: [{first}]}}"),
            "SchedulingGates DefaultPreemption DynamicResources",
        ),
        (
            "multiPoint replaces in place",
            format!("multiPoint: {{enabled: [{second}, {first}]}}"),
            "SchedulingGates DynamicResources DefaultPreemption",
        ),
        (
            "multiPoint appends what it disabled",
            format!("multiPoint: {{enabled: [{first}], disabled: [{first}]}}"),
            "SchedulingGates DefaultPreemption DynamicResources",
        ),
        (
            "a point enables what multiPoint disabled",
            format!("multiPoint: {{disabled: [{first}]}}, preEnqueue: {{enabled: [{first}]}}"),
            "SchedulingGates DefaultPreemption DynamicResources",
        ),
        (
            "a star at a point",
            format!("preEnqueue: {{enabled: [{second}], disabled: [{{name: '*'}}]}}"),
            "DefaultPreemption",
        ),
        (
            "a star at multiPoint",
            format!(
                "multiPoint: {{enabled: [{{name: PrioritySort}}, {{name: DefaultBinder}}, {first}], \
                 disabled: [{{name: '*'}}]}}"
            ),
            "DynamicResources",
        ),
        (
            "points are independent",
            format!("postFilter: {{disabled: [{second}]}}"),
            "SchedulingGates DynamicResources DefaultPreemption",
        ),
    ];
    for (name, text, expected) in cases {
        assert_eq!(words(profile(&plugins(&text)).plugins.at(PreEnqueue)), expected, "{name}");
    }
}

#[test]
fn a_weight_comes_from_score_then_multi_point_and_is_otherwise_one() {
    let bare = "{enabled: [{name: TaintToleration}]}";
    let weighted = |weight| format!("{{enabled: [{{name: TaintToleration, weight: {weight}}}]}}");
    let cases = [
        (format!("multiPoint: {}", weighted(7)), 7),
        (format!("multiPoint: {}, score: {}", weighted(7), weighted(9)), 9),
        (format!("multiPoint: {}, score: {bare}", weighted(7)), 1),
        (format!("multiPoint: {bare}"), 1),
        (format!("score: {}", weighted(0)), 1),
        (format!("filter: {}", weighted(9)), 3),
        ("score: {disabled: [{name: TaintToleration}]}".to_owned(), 0),
    ];
    for (text, weight) in cases {
        let plugins = profile(&plugins(&text)).plugins;
        assert_eq!(plugins.weight(Plugin::TaintToleration), weight, "{text}");
    }
}

#[test]
fn a_step_that_a_plugin_needs_is_restored() {
    let text = plugins("preFilter: {disabled: [{name: '*'}]}, preScore: {disabled: [{name: '*'}]}");
    let plugins = profile(&text).plugins;
    assert!(plugins.pre_filter.contains(&Plugin::NodeResourcesFit));
    assert!(!plugins.pre_filter.contains(&Plugin::NodeAffinity), "it works without");
    assert_eq!(words(plugins.at(PreScore)), "TaintToleration PodTopologySpread InterPodAffinity");
    assert_warnings(&[(text, "NodePorts is on at filter but off at preFilter")]);
}

#[test]
fn bad_plugins_and_profiles_are_refused() {
    let many: Vec<_> = (0..257).map(|index| format!("{{schedulerName: s{index}}}")).collect();
    assert_errors(&[
        (
            plugins("score: {enabled: [{name: BalancedAllocation}]}"),
            "did you mean \"NodeResourcesBalancedAllocation\"?",
        ),
        (plugins("permit: {enabled: [{name: Gangs}]}"), "only the built-in plugins"),
        (plugins("score: {enabled: [{name: NodePorts}]}"), "does not extend score"),
        (
            plugins("filter: {enabled: [{name: NodeName}, {name: NodeName}]}"),
            "enabled[1]: plugin \"NodeName\" is already",
        ),
        (plugins("filter: {enabled: [{name: '*'}]}"), "belongs under disabled"),
        (plugins("filter: {enabled: [NodeName]}"), "enabled[0]: must be a map"),
        (plugins("filter: {enabled: [{}]}"), "enabled[0].name: required"),
        (
            plugins("score: {enabled: [{name: ImageLocality, weight: -1}]}"),
            "weight: must be from 0",
        ),
        (plugins("score: {enabled: [{name: ImageLocality, weight: '2'}]}"), "remove the quotes"),
        (plugins("queueSort: {disabled: [{name: '*'}]}"), "needs PrioritySort"),
        (plugins("multiPoint: {disabled: [{name: DefaultBinder}]}"), "needs DefaultBinder"),
        (plugins("multipoint: {}"), "did you mean \"multiPoint\"?"),
        (v1("profiles: [{schedulerName: a}, {}]"), "profiles[1].schedulerName: required"),
        (v1("profiles: [{schedulerName: a}, {schedulerName: a}]"), "also named \"a\""),
        (v1("profiles: {schedulerName: a}"), "profiles: must be a list"),
        (v1("profiles: [{extenders: []}]"), "belongs at the top level"),
        (v1("pluginConfig: []"), "belongs in an item of profiles"),
        (v1("profiles: []\nprofiles: []"), "line 4: profiles: duplicate field"),
        (v1(&format!("profiles: [{}]", many.join(", "))), "more than 256 profiles"),
    ]);
}

#[test]
fn what_upstream_passes_in_silence_gets_a_warning() {
    assert_warnings(&[
        (plugins("score: {disabled: [{name: ImageLocalty}]}"), "did you mean \"ImageLocality\"?"),
        (plugins("filter: {disabled: [{name: ImageLocality}]}"), "disables nothing"),
        (plugins("score: {disabled: [{name: SelectorSpread}]}"), "use PodTopologySpread"),
        (plugins("score: {enabled: [{name: TaintToleration}]}"), "drops from 3 to 1"),
        (
            plugins("filter: {enabled: [{name: NodeAffinity, weight: 5}]}"),
            "only a score has a weight",
        ),
        (plugins("filter: {disabled: [{name: NodeResourcesFit}]}"), "nodes that are full"),
    ]);
    let meant = plugins("score: {enabled: [{name: TaintToleration, weight: 1}]}");
    assert_eq!(accepted(&meant).warnings, []);
}

#[test]
fn errors_come_all_at_once_in_order_of_line() {
    let text = v1("\
profiles:
- plugins:
    score:
      enabled:
      - name: NodeResourceFit
        wieght: 2
podMaxBackoffSeconds: soon");
    assert_eq!(
        refused(&text).to_string(),
        "line 7: profiles[0].plugins.score.enabled[0].name: plugin \"NodeResourceFit\" does not \
         exist; did you mean \"NodeResourcesFit\"?\n\
         line 8: profiles[0].plugins.score.enabled[0].wieght: unknown field; did you mean \"weight\"?\n\
         line 9: podMaxBackoffSeconds: must be a whole number, not \"soon\""
    );
}

#[test]
fn options_name_the_profile() {
    let cases = [
        ("[{}]", None, Some("running"), "running"),
        ("[{schedulerName: a}]", None, Some("running"), "a"),
        ("[{schedulerName: a}]", Some("flag"), None, "flag"),
        ("[]", Some("flag"), Some("running"), "flag"),
        ("[{schedulerName: a}, {schedulerName: default-scheduler}]", Some("flag"), None, "a flag"),
        ("[{schedulerName: a}, {schedulerName: flag}]", Some("flag"), None, "a flag"),
    ];
    for (profiles, flag, nameless, expected) in cases {
        let options = ParseOptions {
            scheduler_name: flag.map(Into::into),
            nameless_profile: nameless.map(Into::into),
        };
        let policy = parse(&v1(&format!("profiles: {profiles}")), &options).unwrap().policy;
        assert_eq!(words(policy.profiles.iter().map(|it| &it.scheduler_name)), expected);
    }
}

#[test]
fn a_rename_that_cannot_apply_is_an_error() {
    let named = |names: [&str; 2]| Policy {
        profiles: names.map(Profile::with_defaults).into(),
        ..Policy::default()
    };
    assert_eq!(named(["a", "b"]).rename_profile("c"), Err(RenameError::Ambiguous("c".into())));
    let taken = named(["a", "default-scheduler"]).rename_profile("a");
    assert_eq!(taken, Err(RenameError::Taken("a".into())));
    assert_eq!(Policy::default().rename_profile(""), Err(RenameError::Empty));

    let options = ParseOptions { scheduler_name: Some("c".into()), ..Default::default() };
    let problems = parse(&v1("profiles: [{schedulerName: a}, {schedulerName: b}]"), &options);
    assert!(problems.unwrap_err().to_string().contains("none is default-scheduler"));
}
