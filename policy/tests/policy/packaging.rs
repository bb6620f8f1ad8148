//! The ways in which a configuration is saved and wrapped, and the limits on a text.

use berth_policy::{Dialect, MAX_DOCUMENT_BYTES, PolicySource, Strategy};

use crate::support::*;

const JSON: &str = "{\n\t\"apiVersion\":\"kubescheduler.config.k8s.io\\/v1\",\n\t\"kind\":\t\
    \"KubeSchedulerConfiguration\",\n\t\"profiles\": [\n\t\t{\"schedulerName\": \"\\u0061\"}\n\t]\n}\n";
const SERVICE: &str = "apiVersion: v1\nkind: Service\nmetadata: {name: other}\n";

/// A ConfigMap whose value starts on line 6.
fn config_map(name: &str, key: &str, text: &str) -> String {
    let block: String = text.lines().map(|line| format!("    {line}\n")).collect();
    format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata:\n  {key}: |\n{block}"
    )
}

fn packing_policy() -> String {
    legacy("priorities: [{name: MostRequestedPriority, weight: 1}]")
}

fn pointing_to(source: &str) -> String {
    config("v1alpha1", &format!("schedulerName: old\nalgorithmSource: {{policy: {{{source}}}}}"))
}

#[test]
fn every_packaging_gives_the_same_policy() {
    let plain = v1("profiles:\n- schedulerName: a");
    let wrapped = config_map("c", "config.yaml", &plain);
    let as_json = serde_json::json!({"kind": "ConfigMap", "data": {"config": plain}});
    let audit = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: []\n";
    let script = config_map("s", "run.sh", "case $1 in\n  Policy) a: b: [ ;;\nesac");
    let cases = [
        ("CRLF", plain.replace('\n', "\r\n")),
        ("a byte-order mark", format!("\u{feff}{plain}")),
        ("JSON with tabs and escapes", JSON.to_owned()),
        ("JSON from Windows", format!("\u{feff}{}", JSON.replace('\n', "\r\n"))),
        ("flow style", format!("{{{}}}", v1("profiles: [{schedulerName: a}]").replace('\n', ", "))),
        ("among other documents", format!("---\n{SERVICE}---\n---\n{plain}...\n---\n{audit}")),
        ("a ConfigMap with CRLF", wrapped.replace('\n', "\r\n")),
        ("JSON in a ConfigMap", config_map("c", "config.json", JSON)),
        ("a ConfigMap in a JSON List", format!("{{\"kind\": \"List\", \"items\": [{as_json}]}}")),
        ("concatenated JSON", format!("{{\"kind\": \"Service\"}}{{}}\n{JSON}[]")),
        ("JSON documents with separators", format!("{{\"kind\": \"Service\"}}\n---\n{JSON}")),
        ("a JSON array", format!("[{{\"kind\": \"Service\"}}, {as_json}]")),
        ("beside prose", format!("{}---\n{plain}", config_map("d", "README", "Policy: see: here"))),
        (
            "beside prose that parses",
            format!("{}---\n{plain}", config_map("d", "a", "Priorities: few")),
        ),
        ("beside a script", format!("{script}---\n{wrapped}")),
    ];
    for (name, text) in cases {
        assert_eq!(accepted(&text), accepted(&plain), "{name}");
    }
}

#[test]
fn anchors_and_merges_are_applied() {
    let text = v1("\
profiles:
- &first
  schedulerName: a
  plugins: {score: {disabled: [{name: '*'}]}}
- schedulerName: b
  <<: *first");
    let profiles = accepted(&text).policy.profiles;
    assert_eq!((profiles[1].scheduler_name.as_str(), &profiles[1].plugins.score), ("b", &vec![]));
}

#[test]
fn a_policy_needs_no_kind() {
    assert_eq!(accepted("{\"priorities\": []}").dialect, Dialect::Policy);
}

#[test]
fn lines_are_those_of_the_outer_file() {
    let bad = v1("podMaxBackoffSeconds: 0");
    let in_string = format!("kind: ConfigMap\ndata:\n  config: {}", serde_json::json!(bad));
    assert_errors(&[
        (config_map("c", "config.yaml", &bad), "line 8: podMaxBackoffSeconds"),
        (config_map("c", "config.yaml", &bad).replace('\n', "\r\n"), "line 8: podMax"),
        (config_map("c", "config.yaml", &format!("\n\n# Note\n{bad}")), "line 11: podMax"),
        (format!("{SERVICE}---\n{bad}"), "line 7: podMaxBackoffSeconds"),
        (in_string, "line 3: podMaxBackoffSeconds"),
        (
            config_map("c", "policy.cfg", "{\n\"predicates\": [],\n}"),
            "line 8: data[\"policy.cfg\"]: invalid JSON: trailing comma",
        ),
    ]);
}

#[test]
fn algorithm_source_finds_a_policy_in_the_same_text() {
    let (policy, decoy) = (packing_policy(), config_map("decoy", "policy.cfg", &legacy("")));
    let cases = [
        ("configMap: {name: p}", format!("{decoy}---\n{}", config_map("p", "policy.cfg", &policy))),
        (
            "file: {path: /etc/p.yaml}",
            format!("{decoy}---\n{}", config_map("c", "p.yaml", &policy)),
        ),
        ("file: {path: /etc/any}", policy.clone()),
        ("configMap: {name: any}", policy),
    ];
    for (source, rest) in cases {
        let parsed = accepted(&format!("{}---\n{rest}", pointing_to(source)));
        let profile = &parsed.policy.profiles[0];
        assert_eq!(profile.args.fit.strategy, Strategy::MostAllocated, "{source}");
        assert_eq!(profile.scheduler_name, "old");
        assert_eq!(parsed.settings.policy_source, None);
    }
}

#[test]
fn a_policy_elsewhere_is_left_to_the_caller() {
    let other = config_map("other", "policy.cfg", &packing_policy());
    let text = format!("{}---\n{other}", pointing_to("configMap: {name: p}"));
    let source = PolicySource::ConfigMap { namespace: "kube-system".into(), name: "p".into() };
    assert_eq!(accepted(&text).settings.policy_source, Some(source));
    assert_eq!(profile(&text).args.fit.strategy, Strategy::LeastAllocated);
    assert_warnings(&[
        (text.clone(), "ConfigMap kube-system/p is not in this document"),
        (text, "no algorithmSource points to this Policy"),
    ]);
    let settings = accepted(&pointing_to("file: {path: /etc/p}")).settings;
    assert_eq!(settings.policy_source, Some(PolicySource::File("/etc/p".into())));
}

#[test]
fn a_text_without_exactly_one_configuration_is_refused() {
    let with_plugins_too =
        format!("{}plugins: {{}}\n---\n{}", pointing_to("file: {path: p}"), legacy(""));
    assert_errors(&[
        (String::new(), "empty"),
        ("# Nothing yet\n---\n".to_owned(), "empty"),
        (SERVICE.to_owned(), "line 2: kind: no KubeSchedulerConfiguration"),
        ("kind: KubeSchedulerConfig".to_owned(), "did you mean \"KubeSchedulerConfiguration\"?"),
        (
            format!(
                "{}---\n{}",
                config_map("c", "a", &v1("").replace("Configuration", "")),
                legacy("")
            ),
            "line 7: kind: must be KubeSchedulerConfiguration",
        ),
        (v1("").replace("kind: ", "kind:\u{a0}") + "profiles: []", "line 2 has a no-break space"),
        ("profiles: []".to_owned(), "`kind` is missing"),
        (format!("{}---\n{}", v1(""), v1("")), "at lines 1, 5"),
        (v1("profiles: [\n"), "invalid YAML"),
        (v1("parallelism: {{ .Values.n }}"), "template"),
        (v1("profiles: &a [*a]"), "contains it"),
        (with_plugins_too, "together with a Policy"),
    ]);
}

#[test]
fn a_text_past_a_limit_is_refused() {
    let tower = |base: &str, levels: usize, width: usize| {
        let level = |n: usize| format!("a{}: &a{0} [{}]\n", n + 1, format!("*a{n},").repeat(width));
        format!("a0: &a0 {base}\n{}", (0..levels).map(level).collect::<String>())
    };
    assert_errors(&[
        (v1(&"#".repeat(MAX_DOCUMENT_BYTES)), "larger than 1048576 bytes"),
        ("[".repeat(100) + &"]".repeat(100), "64 levels"),
        ("[".repeat(100_000), "64 levels"),
        ("- ".repeat(100_000), "64 levels"),
        (tower("x", 100, 1), "64 levels"),
        (tower("x", 1, 1001), "1000 aliases"),
        (tower("x", 9, 9), "100000 values"),
        (
            with_plugins("v1", &format!("bind: {{disabled: [{}]}}", "{name: X},".repeat(2000))),
            "1000 problems",
        ),
        (tower(&"x".repeat(100_000), 1, 50), "4194304 bytes"),
        (config_map("c", "policy.cfg", &tower("x", 9, 9)), "100000 values"),
    ]);
}

#[test]
fn messages_are_bounded_and_printable() {
    let strays: String = (0..150).map(|index| format!("stray{index}: 1\n")).collect();
    let errors = refused(&v1(&strays)).errors;
    assert_eq!((errors.len(), errors[100].to_string()), (101, "and 50 more".to_owned()));

    let message = refused(&v1(&format!("\"\\e[2J\\n{}\": 1", "x".repeat(900)))).to_string();
    assert!(message.len() < 200 && !message.contains(char::is_control), "{message:?}");
}

#[test]
fn a_policy_is_found_with_its_keys_in_any_case() {
    let expected = accepted(&legacy("predicates: []")).policy;
    for text in [r#"{"Kind":"Policy","APIVersion":"v1","Predicates":[]}"#, r#"{"PREDICATES":[]}"#] {
        assert_eq!(accepted(text).policy, expected, "{text}");
        assert_eq!(accepted(&config_map("c", "p", text)).policy, expected, "{text}");
    }
    refused(r#"{"Kind":"Policy","APIVersion":"audit.k8s.io/v1"}"#);
}

#[test]
fn a_broken_configuration_is_not_passed_over() {
    let beside = |text| format!("{}---\n{}", config_map("c", "config", text), v1(""));
    assert_errors(&[
        (beside("kind: Policy\npredicates: ["), "invalid YAML"),
        (beside(r#"{"priorities": [{"name": "A"},]}"#), "invalid JSON"),
        ("{\n}\n{\"kind\": \"Policy\",\n}".to_owned(), "line 4: invalid JSON"),
        (format!("{JSON}{JSON}"), "at lines 1, 8"),
    ]);
}

#[test]
fn a_comment_in_json_is_named() {
    assert_errors(&[
        (format!("// Note\n{JSON}"), "line 1: a // comment"),
        (JSON.replacen('\n', "\n// Note\n", 1), "line 2: a // comment"),
        (JSON.replacen(",\n", ", /* Note */\n", 1), "line 2: a /* comment"),
        (JSON.replace("\t]", "\t// Note\n]"), "line 6: a // comment"),
        (format!("{JSON}// Note"), "line 8: a // comment"),
    ]);
}
