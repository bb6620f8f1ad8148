//! `diff` and `describe`.

use berth_policy::*;

use crate::generator::Generator;
use crate::support::*;

fn changes(old: &str, new: &str) -> Vec<String> {
    strings(diff(&accepted(&v1(old)).policy, &accepted(&v1(new)).policy))
}

#[test]
fn a_diff_is_in_resolved_terms() {
    let old = "profiles: [{schedulerName: a}, {schedulerName: gone}]";
    let new = "\
podMaxBackoffSeconds: 20
profiles:
- schedulerName: a
  plugins:
    preEnqueue: {enabled: [{name: DynamicResources}], disabled: [{name: DefaultPreemption}]}
    multiPoint: {enabled: [{name: NodeAffinity, weight: 5}], disabled: [{name: ImageLocality}]}
- schedulerName: new
  pluginConfig: [{name: NodeResourcesFit, args: {ignoredResourceGroups: [a.io]}}]
extenders: [{urlPrefix: 'http://e', filterVerb: f}]";
    assert_eq!(
        changes(old, new),
        [
            "- profiles: gone",
            "+ profiles: new",
            "- [a] preEnqueue: DefaultPreemption",
            "~ [a] preEnqueue order: SchedulingGates, DynamicResources -> DynamicResources, SchedulingGates",
            "~ [a] score.NodeAffinity: weight 2 -> weight 5",
            "- [a] score.ImageLocality: weight 1",
            "+ [new] NodeResourcesFit.ignoredResourceGroups: a.io",
            "+ extenders[0]: http://e",
            "+ extenders[0].filterVerb: f",
            "~ podMaxBackoffSeconds: 10 -> 20",
        ]
    );
}

#[test]
fn a_diff_is_empty_only_for_equal_policies() {
    type Graft = fn(&mut Policy, Policy);
    let grafts: [Graft; 5] = [
        |policy, other| policy.profiles[0].plugins = other.profiles[0].plugins.clone(),
        |policy, other| policy.profiles[0].args = other.profiles[0].args.clone(),
        |policy, other| policy.extenders = other.extenders,
        |policy, other| policy.pod_max_backoff_seconds = other.pod_max_backoff_seconds,
        |policy, _| policy.profiles.reverse(),
    ];
    for seed in 0..200 {
        let mut generator = Generator::new(seed);
        let old = generator.policy();
        for graft in grafts {
            let mut new = old.clone();
            graft(&mut new, generator.policy());
            assert_eq!(diff(&old, &new).is_empty(), old == new, "seed {seed}");
        }
    }
}

#[test]
fn a_description_lists_the_points_in_order_then_the_arguments() {
    let text = describe(&Policy::default());
    let expected = [
        "Profile berth\n  preEnqueue  SchedulingGates, ",
        "  filter      NodeUnschedulable, NodeName, ",
        "  score       TaintToleration 3, NodeAffinity 2, ",
        "  bind        DefaultBinder\n",
        "NodeResourcesFit.scoringStrategy.resources",
        "  podMaxBackoffSeconds      10\n",
    ];
    let places = expected.map(|part| text.find(part).expect(part));
    assert!(places.is_sorted(), "{text}");
}

#[test]
fn secrets_are_compared_and_never_shown() {
    let extender = |key: &str| {
        format!("extenders: [{{urlPrefix: 'https://me:hunter2@e', tlsConfig: {{keyData: {key}}}}}]")
    };
    // "hunter2", and "hunter3".
    let (old, new) = (extender("aHVudGVyMg=="), extender("aHVudGVyMw=="));
    let expected = "~ extenders[0].tlsConfig.keyData: (hidden) -> (hidden), changed";
    assert_eq!(changes(&old, &new), [expected]);

    let parsed = accepted(&v1(&old));
    let added = diff(&Policy::default(), &parsed.policy);
    let shown = [
        describe(&parsed.policy),
        serde_json::to_string(&added).unwrap(),
        format!("{parsed:?}"),
        format!("{:?}", to_v1(&parsed.policy, &parsed.settings)),
        refused(&v1(&extender("hunter2!"))).to_string(),
    ];
    for text in shown {
        for secret in ["hunter", "aHVudGVy", "104, 117, 110"] {
            assert!(!text.contains(secret), "{text}");
        }
    }
}
