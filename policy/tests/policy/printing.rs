//! `to_v1` and `to_document`.

use std::time::Duration;

use berth_policy::selector::Labels;
use berth_policy::*;
use serde_json::json;

use crate::generator::Generator;
use crate::support::*;

fn convert(text: &str) -> Converted {
    let parsed = accepted(text);
    to_v1(&parsed.policy, &parsed.settings)
}

#[test]
fn printing_then_parsing_gives_the_policy_back() {
    for seed in 0..150 {
        let policy = Generator::new(seed).policy();
        assert_eq!(accepted(&to_document(&policy)).policy, policy, "seed {seed}");

        let converted = to_v1(&policy, &Settings::default());
        let reread = accepted(&converted.yaml());
        assert_eq!(reread.dialect, Dialect::V1);
        assert_eq!(accepted(&converted.document.to_string()).policy, reread.policy, "seed {seed}");
        assert_eq!(reread.policy == policy, converted.warnings.is_empty(), "seed {seed}");
    }
}

#[test]
fn the_stored_form_gives_the_policy_back() {
    for seed in 0..100 {
        let policy = Generator::new(seed).policy();
        let stored = serde_json::to_string(&policy).unwrap();
        assert_eq!(serde_json::from_str::<Policy>(&stored).unwrap(), policy, "seed {seed}");
    }
}

#[test]
fn only_what_differs_from_the_defaults_is_printed() {
    assert_eq!(to_document(&Policy::default()), v1("profiles:\n- schedulerName: berth"));
    for plugins in [
        json!({"multiPoint": {"enabled": [{"name": "NodeAffinity", "weight": 9}]}}),
        json!({"multiPoint": {"disabled": [{"name": "DefaultPreemption"}]}}),
        json!({"filter": {"enabled": [{"name": "NodePorts"}]}}),
        json!({"score": {"disabled": [{"name": "InterPodAffinity"}]}}),
        json!({"score": {
            "enabled": [
                {"name": "NodeResourcesFit", "weight": 5},
                {"name": "ImageLocality", "weight": 1},
                {"name": "NodeResourcesBalancedAllocation", "weight": 1},
            ],
            "disabled": [{"name": "*"}],
        }}),
    ] {
        let converted = convert(&v1(&format!("profiles: [{{plugins: {plugins}}}]")));
        assert_eq!(converted.document["profiles"][0]["plugins"], plugins);
    }
}

#[test]
fn settings_survive_conversion() {
    let text = config(
        "v1alpha1",
        "\
clientConnection: {kubeconfig: /etc/k.conf, qps: 0.1, burst: 5}
leaderElection: {leaderElect: true, leaseDuration: 30s, lockObjectName: a, lockObjectNamespace: b}",
    );
    let converted = convert(&text);
    assert_eq!(accepted(&converted.yaml()).settings, accepted(&text).settings);
    assert_eq!(converted.document["clientConnection"]["qps"], json!(0.1));
}

#[test]
fn election_timings_are_ones_that_kube_scheduler_accepts() {
    let timed = |lease, retry| {
        let settings = Settings {
            lease_duration: Some(Duration::from_millis(lease)),
            retry_period: Some(Duration::from_millis(retry)),
            ..Settings::default()
        };
        let converted = to_v1(&Policy::default(), &settings);
        (converted.document["leaderElection"].clone(), converted.warnings.len())
    };
    let short = json!({"leaseDuration": "1s", "renewDeadline": "560ms", "retryPeriod": "100ms"});
    assert_eq!(timed(1000, 100), (short, 0));
    assert_eq!(timed(1000, 900), (json!(null), 1));
}

#[test]
fn v1_says_node_label_as_added_affinity_and_cannot_say_service_affinity() {
    let text = legacy(
        "\
predicates:
- {name: A, argument: {labelsPresence: {labels: [rack], presence: true}}}
- {name: B, argument: {labelsPresence: {labels: [retiring], presence: false}}}
- {name: C, argument: {serviceAffinity: {labels: [region]}}}",
    );
    let converted = convert(&text);
    let [service_affinity, node_label] = &converted.warnings[..] else { panic!("{converted:?}") };
    assert!(service_affinity.contains("no ServiceAffinity") && service_affinity.contains("region"));
    assert!(node_label.contains("turns on the NodeAffinity filter"));

    let profile = profile(&converted.yaml());
    assert!(profile.plugins.filter.contains(&Plugin::NodeAffinity));
    let terms = profile.args.added_affinity.required.unwrap();
    for (keys, is_allowed) in [(&["rack"][..], true), (&["rack", "retiring"], false), (&[], false)]
    {
        let labels: Labels = keys.iter().map(|&key| (key, "x")).collect();
        assert_eq!(terms.iter().any(|term| term.matches(&"n".into(), &labels)), is_allowed);
    }
    assert_eq!(accepted(&to_document(&accepted(&text).policy)).dialect, Dialect::Berth);
}

#[test]
fn a_pointer_to_a_policy_cannot_be_converted() {
    let converted = convert(&config("v1alpha1", "algorithmSource: {policy: {file: {path: /p}}}"));
    assert_eq!(
        converted.warnings,
        ["v1 cannot point to the Policy in file /p; convert that instead"]
    );
}

#[test]
fn timings_that_are_not_stated_are_derived_from_those_that_are() {
    let cases = [
        ("leaseDuration: 300ms", [Some("300ms"), Some("180ms"), Some("50ms")]),
        ("leaseDuration: 1s", [Some("1s"), Some("599.999999ms"), Some("166.666666ms")]),
        ("leaseDuration: 5s", [Some("5s"), Some("3.7s"), None]),
        ("retryPeriod: 100ms", [None, None, Some("100ms")]),
        ("retryPeriod: 20s", [Some("120s"), Some("72s"), Some("20s")]),
        ("renewDeadline: 20s", [Some("30s"), Some("20s"), None]),
        ("leaseDuration: 2s, renewDeadline: 1.2s", [Some("2s"), Some("1.2s"), Some("200ms")]),
    ];
    for (stated, expected) in cases {
        let converted = convert(&v1(&format!("leaderElection: {{{stated}}}")));
        let written = ["leaseDuration", "renewDeadline", "retryPeriod"]
            .map(|key| converted.document["leaderElection"][key].as_str());
        assert_eq!((written, converted.warnings.len()), (expected, 0), "{stated}");
        accepted(&converted.yaml());
    }
}

#[test]
fn what_only_kube_scheduler_uses_survives_conversion() {
    let document = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"qps": -1, "contentType": "a/b", "acceptContentTypes": "c/d"},
        "leaderElection": {"leaseDuration": "137s", "renewDeadline": "107s", "retryPeriod": "26s"},
        "parallelism": 4,
        "percentageOfNodesToScore": 30,
        "enableProfiling": false,
        "enableContentionProfiling": false,
        "delayCacheUntilActive": true,
        "profiles": [{"schedulerName": "a"}, {"schedulerName": "b", "percentageOfNodesToScore": 0}],
    });
    assert_eq!(convert(&document.to_string()), Converted { document, warnings: vec![] });
}

#[test]
fn a_setting_that_cannot_survive_conversion_gets_a_warning() {
    for (body, expected) in [
        ("metricsBindAddress: 0.0.0.0:10251", "v1 has no metricsBindAddress"),
        ("leaderElection: {resourceLock: endpoints}", "the lock is a Lease"),
        ("leaderElection: {renewDeadline: 3s, retryPeriod: 3s}", "renewDeadline is replaced"),
        ("leaderElection: {leaseDuration: 1ns}", "with leaseDuration 1ns, so"),
    ] {
        let warnings = convert(&config("v1beta1", body)).warnings;
        assert!(matches!(&warnings[..], [only] if only.contains(expected)), "{warnings:?}");
    }
}
