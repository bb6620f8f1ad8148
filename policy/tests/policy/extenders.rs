//! `extenders`.

use std::time::Duration;

use berth_policy::{Extender, ExtenderTls, ManagedResource, Pem};

use crate::support::*;

fn extender(fields: &str) -> String {
    v1(&format!("extenders: [{{{fields}}}]"))
}

#[test]
fn every_field_is_read() {
    let text = v1("\
extenders:
- urlPrefix: https://fit.example/v1
  filterVerb: filter
  prioritizeVerb: rank
  preemptVerb: ''
  bindVerb: bind
  weight: 4
  enableHTTPS: true
  tlsConfig: {serverName: fit, certFile: /c, keyData: a2V5, caFile: /ca}
  httpTimeout: 250ms
  nodeCacheCapable: true
  ignorable: true
  managedResources: [{name: example.com/disk, ignoredByScheduler: true}]");
    let disk = ManagedResource { name: "example.com/disk".into(), ignored_by_scheduler: true };
    let expected = Extender {
        url_prefix: "https://fit.example/v1".into(),
        filter_verb: Some("filter".into()),
        prioritize_verb: Some("rank".into()),
        preempt_verb: None,
        bind_verb: Some("bind".into()),
        weight: 4,
        enable_https: true,
        tls: ExtenderTls {
            server_name: Some("fit".into()),
            cert_file: Some("/c".into()),
            key_data: Some(Pem(b"key".to_vec())),
            ca_file: Some("/ca".into()),
            ..ExtenderTls::default()
        },
        http_timeout: Duration::from_millis(250),
        node_cache_capable: true,
        ignorable: true,
        managed_resources: vec![disk],
    };
    assert_eq!(accepted(&text).policy.extenders, [expected]);
}

#[test]
fn the_old_spelling_has_any_case_and_nanoseconds() {
    let body = "extenders: [{URLPrefix: 'http://a', enableHttps: true, httpTimeout: 2000000000}]";
    let expected = Extender {
        url_prefix: "http://a".into(),
        enable_https: true,
        http_timeout: Duration::from_secs(2),
        ..Extender::default()
    };
    for text in [legacy(body), config("v1alpha2", body)] {
        assert_eq!(accepted(&text).policy.extenders, std::slice::from_ref(&expected));
    }
}

#[test]
fn ignored_resources_replace_those_of_every_profile() {
    let text = v1("\
profiles:
- schedulerName: a
- schedulerName: b
  pluginConfig: [{name: NodeResourcesFit, args: {ignoredResources: [a.io/own]}}]
extenders:
- managedResources: [{name: a.io/ignored, ignoredByScheduler: true}, {name: a.io/counted}]");
    for profile in accepted(&text).policy.profiles {
        assert_eq!(profile.args.fit.ignored_resources, ["a.io/ignored"]);
    }
    assert_warnings(&[(text, "a.io/own is not ignored")]);
}

#[test]
fn bad_extenders_are_refused() {
    let managing = "{managedResources: [{name: a.io/b}]}";
    let many: String = (0..257).map(|index| format!("{{name: a.io/r{index}}},")).collect();
    assert_errors(&[
        (v1(&format!("extenders: [{}]", "{},".repeat(65))), "more than 64 extenders"),
        (extender(&format!("managedResources: [{many}]")), "more than 256 managed"),
        (extender("prioritizeVerb: p"), "weight: required"),
        (extender("prioritizeVerb: p, weight: 0"), "must be from 1"),
        (extender("enableHttps: true"), "did you mean \"enableHTTPS\"?"),
        (extender("httpTimeout: 30000000000"), "must be a duration"),
        (extender("managedResources: [{name: cpu}]"), "not an extended resource"),
        (extender("tlsConfig: {insecure: true, caFile: /ca}"), "together with a CA"),
        (extender("tlsConfig: {keyData: '-----BEGIN'}"), "keyData: must be base64"),
        (v1("extenders: [{bindVerb: a}, {bindVerb: b}]"), "[1].bindVerb: only one"),
        (v1(&format!("extenders: [{managing}, {managing}]")), "already managed"),
    ]);
}

#[test]
fn extenders_that_will_disappoint_get_a_warning() {
    assert_warnings(&[
        (extender("urlPrefix: 'fit:80', filterVerb: f"), "every call will fail"),
        (extender("urlPrefix: 'https://fit', enableHTTPS: true"), "is not checked"),
        (legacy("extenders: [{httpTimeout: 30}]"), "only 30ns"),
    ]);
}
