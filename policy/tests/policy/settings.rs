//! The fields that concern the process, and the queue's backoff.

use std::time::Duration;

use berth_policy::Settings;

use crate::support::*;

#[test]
fn stated_settings_are_returned() {
    let text = v1("\
clientConnection: {kubeconfig: /etc/k.conf, qps: 0.5, burst: 1_000}
leaderElection: {leaderElect: no, leaseDuration: 1m30s, retryPeriod: 1.5s, resourceName: second}");
    let expected = Settings {
        kubeconfig: Some("/etc/k.conf".into()),
        qps: Some(0.5),
        burst: Some(1000),
        leader_elect: Some(false),
        lease_duration: Some(Duration::from_secs(90)),
        retry_period: Some(Duration::from_millis(1500)),
        lease_name: Some("second".into()),
        ..Settings::default()
    };
    assert_eq!(accepted(&text).settings, expected);
}

#[test]
fn zeros_and_boilerplate_count_as_absent() {
    for body in [
        "clientConnection: {kubeconfig: '', qps: 0, burst: 0, contentType: ''}",
        "clientConnection: {qps: -1}",
        "leaderElection: {leaderElect: null, leaseDuration: 0s, renewDeadline: '0', retryPeriod: 0s}",
        "leaderElection: {leaseDuration: 15s, retryPeriod: 2000ms}",
        "percentageOfNodesToScore: 100\nenableProfiling: false",
    ] {
        let parsed = accepted(&v1(body));
        let in_force = Settings { carried: Default::default(), ..parsed.settings };
        assert_eq!((in_force, parsed.warnings), (Settings::default(), vec![]), "{body}");
    }
}

#[test]
fn whole_numbers_are_spelt_as_in_yaml_1_1() {
    for (text, expected) in [("20", 20), ("020", 16), ("0x20", 32), ("20.0", 20), ("2e+1", 20)] {
        let policy = accepted(&v1(&format!("podMaxBackoffSeconds: {text}"))).policy;
        assert_eq!(policy.pod_max_backoff_seconds, expected, "{text}");
    }
}

#[test]
fn bad_settings_are_refused() {
    assert_errors(&[
        (v1("podInitialBackoffSeconds: 0"), "must be from 1"),
        (v1("podInitialBackoffSeconds: 11"), "10s, is less than the first, 11s"),
        (v1("podMaxBackoffSeconds: 1.5"), "must be a whole number"),
        (v1("podMaxBackoffSeconds: 1e300"), "must be from 1"),
        (v1("percentageOfNodesToScore: 101"), "to 100"),
        (v1("profiles: [{percentageOfNodesToScore: -1}]"), "to 100"),
        (v1("parallelism: 0"), "must be from 1"),
        (v1("clientConnection: {burst: -1}"), "must be from 0"),
        (v1("clientConnection: {qps: inf}"), "must be a number"),
        (v1("leaderElection: {leaderElect: maybe}"), "true or false"),
        (v1("leaderElection: {leaseDuration: 5s, renewDeadline: 5s}"), "less than leaseDuration"),
        (v1("leaderElection: {leaseDuration: 9999999h}"), "must be a duration"),
        (v1("leaderElection: {lockObjectName: a}"), "it is now resourceName"),
        (config("v1alpha1", "leaderElection: {lockObjectName: a, resourceName: b}"), "must agree"),
    ]);
}

#[test]
fn a_setting_with_no_effect_gets_one_warning() {
    assert_warnings(&[
        (v1("clientConnection: {qps: 50}"), "kube-scheduler's default"),
        (v1("percentageOfNodesToScore: 30"), "scores every node"),
        (v1("parallelism: 16"), "number of workers"),
        (v1("leaderElection: {resourceLock: leases, resourceName: a}"), "takes no lock"),
        (v1("enableProfiling: true\nenableContentionProfiling: true"), "profiler"),
        (config("v1beta2", "metricsBindAddress: 0.0.0.0:10251"), "--listen"),
    ]);
}
