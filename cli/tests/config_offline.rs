//! `berth config` with no coordinator.

mod support;

use std::fs;

use serde_json::{Value, json};
use support::{HEADER, PACK, Run, TWO_MISTAKES, assert_contains, berth, run};
use tempfile::TempDir;

const LEGACY: &str = r#"{
  "kind": "Policy",
  "apiVersion": "v1",
  "predicates": [
    {"name": "GeneralPredicates"},
    {"name": "Region", "argument": {"serviceAffinity": {"labels": ["region"]}}}
  ],
  "priorities": [{"name": "MostRequestedPriority", "weight": 5}]
}"#;

fn folder_with(files: &[(&str, &[u8])]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, content) in files {
        fs::write(folder.path().join(name), content).unwrap();
    }
    folder
}

/// Runs `berth config` beside a file `policy.yaml`.
fn config(content: impl AsRef<[u8]>, arguments: &[&str]) -> Run {
    let folder = folder_with(&[("policy.yaml", content.as_ref())]);
    run(berth(folder.path(), &["config"]).args(arguments), "")
}

#[test]
fn a_valid_file_is_named_with_its_dialect() {
    let run = config(PACK, &["validate", "policy.yaml"]).success();
    let expected = "policy.yaml is a valid KubeSchedulerConfiguration v1, for default-scheduler\n";
    assert_eq!((&*run.stdout, &*run.stderr), (expected, ""));
}

#[test]
fn every_error_comes_at_once_with_its_place() {
    for command in ["validate", "convert"] {
        let said = config(TWO_MISTAKES, &[command, "policy.yaml"]).failure();
        let lines: Vec<_> = said.lines().collect();
        assert!(lines[0].starts_with("policy.yaml:7: profiles[0].plugins.score.enabled[0].name: "));
        assert_contains(lines[0], "did you mean \"NodeResourcesFit\"");
        assert!(lines[1].starts_with("policy.yaml:8: "), "{said}");
        let last = "error: policy.yaml is not a valid policy; the first error is at line 7";
        assert_eq!(lines.last(), Some(&last));
    }
}

#[test]
fn a_verdict_in_json_has_one_shape() {
    let valid = config(PACK, &["-o", "json", "validate", "policy.yaml"]).json();
    let expected = json!({
        "valid": true,
        "dialect": "KubeSchedulerConfiguration v1",
        "profiles": ["default-scheduler"],
        "errors": [],
        "warnings": [],
    });
    assert_eq!(valid, expected);

    let run = config(TWO_MISTAKES, &["validate", "policy.yaml", "-o", "json"]);
    let invalid: Value = serde_json::from_str(&run.stdout).unwrap();
    assert_eq!(run.code, Some(1));
    assert_eq!((&invalid["valid"], &invalid["dialect"]), (&json!(false), &Value::Null));
    assert_eq!(invalid["errors"][1]["line"], 8);
}

#[test]
fn warnings_stay_out_of_a_conversion() {
    let run = config(LEGACY, &["convert", "policy.yaml", "-o", "json"]);
    assert!(run.stderr.lines().all(|line| line.starts_with("warning: policy.yaml")));
    assert_contains(&run.stderr, "ServiceAffinity");
    assert_eq!(run.json()["apiVersion"], "kubescheduler.config.k8s.io/v1");
}

#[test]
fn a_conversion_is_the_same_policy_in_yaml_and_json() {
    for format in ["text", "yaml", "json"] {
        let converted = config(PACK, &["convert", "policy.yaml", "-o", format]).success().stdout;
        let folder = folder_with(&[("policy.yaml", PACK.as_bytes())]);
        let mut diff = berth(folder.path(), &["config", "diff", "policy.yaml", "-"]);
        assert_eq!(run(&mut diff, &converted).stdout, "No change from policy.yaml to <stdin>.\n");
    }
}

#[test]
fn two_files_are_compared_in_resolved_terms() {
    let folder = folder_with(&[("7", HEADER.as_bytes()), ("pack.yaml", PACK.as_bytes())]);
    let mut command = berth(folder.path(), &["config", "diff", "./7", "pack.yaml", "-o", "json"]);
    let diff = run(&mut command, "").json();
    assert_eq!(diff["from"], json!({"file": "./7"}));
    assert_contains(&diff["changes"].to_string(), "LeastAllocated -> MostAllocated");
}

#[test]
fn a_file_that_the_document_names_is_not_opened() {
    let pointer = "apiVersion: kubescheduler.config.k8s.io/v1alpha1\n\
                   kind: KubeSchedulerConfiguration\n\
                   algorithmSource: {policy: {file: {path: legacy.json}}}\n";
    let folder = folder_with(&[("legacy.json", LEGACY.as_bytes())]);
    let run = run(&mut berth(folder.path(), &["config", "convert", "-"]), pointer).success();
    assert!(!run.stdout.contains("MostAllocated"));
    assert_contains(&run.stderr, "legacy.json");
}

#[test]
fn a_file_that_cannot_be_read_says_why() {
    let validate = |content: &[u8], path| config(content, &["validate", path]).failure();
    assert_eq!(validate(b"", "absent.yaml"), "error: cannot read absent.yaml: no such file\n");
    assert_eq!(validate(b"", "."), "error: cannot read .: it is a folder, not a file\n");

    let utf16: Vec<u8> = PACK.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for content in [[&[0xff, 0xfe], &utf16[..]].concat(), utf16] {
        assert_contains(&validate(&content, "policy.yaml"), "policy.yaml: line 1 is not UTF-8");
    }
    assert_contains(&validate(b"\n\n# caf\xe9\n", "policy.yaml"), "line 3 is not UTF-8");
}

#[test]
fn a_file_may_reach_the_size_limit_and_no_more() {
    let mut content = format!("{HEADER}#").into_bytes();
    content.resize(berth_policy::MAX_DOCUMENT_BYTES, b'x');
    config(&content, &["validate", "policy.yaml"]).success();
    content.push(b'x');
    assert_contains(&config(&content, &["validate", "policy.yaml"]).failure(), "is larger than");
}

#[test]
fn a_document_cannot_command_the_terminal() {
    for tail in ["\"\\e[2J\": 1", "profiles: [{schedulerName: \"a\\e[2J\"}]"] {
        let run = config(format!("{HEADER}{tail}\n"), &["validate", "policy.yaml"]);
        let said = run.stdout + &run.stderr;
        assert!(said.contains("[2J") && !said.contains('\x1b'), "{said:?}");
    }
}

#[test]
fn a_closed_pipe_changes_no_exit_code() {
    let files = [("good", LEGACY.as_bytes()), ("bad", TWO_MISTAKES.as_bytes())];
    let folder = folder_with(&files);
    let cases: [(&[&str], i32); 3] = [
        (&["config", "convert", "good"], 0),
        (&["config", "validate", "bad", "-o", "json"], 1),
        (&["completions", "bash"], 0),
    ];
    for (arguments, code) in cases {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = berth(folder.path(), arguments);
        let status = command.stderr(writer.try_clone().unwrap()).stdout(writer).status().unwrap();
        assert_eq!(status.code(), Some(code), "{arguments:?}");
    }
}

#[test]
fn wrong_arguments_are_refused_before_any_call() {
    let cases: [&[&str]; 7] = [
        &["apply"],
        &["apply", "policy.yaml", "--preset", "pack"],
        &["apply", "policy.yaml", "--profile", "berth"],
        &["apply", "policy.yaml", "--hold", "4"],
        &["rollback", "0"],
        &["diff", "0"],
        &["get", "latest"],
    ];
    for arguments in cases {
        // An empty list of servers, so that a command which slips through calls nobody.
        let run = config(PACK, &[arguments, &["--server="]].concat());
        assert_eq!(run.code, Some(2), "{arguments:?}: {run:?}");
    }
    assert_contains(&config("", &["history", "-o", "yaml", "--server="]).failure(), "use -o json");
    assert_contains(&config("", &["history", "--server", "berth"]).failure(), "HOST:PORT");
}

#[test]
fn an_absent_coordinator_is_named_with_advice() {
    // Bound but not listening, so that nothing else can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    let expected = format!(
        "error: cannot reach a coordinator at {address}: connection refused; \
         is `berth run` running? use --server\n"
    );
    let folder = folder_with(&[]);
    let mut status = berth(folder.path(), &["status"]);
    assert_eq!(run(status.env("BERTH_SERVER", &address), "").failure(), expected);
    assert_eq!(config("", &["--server", &address, "watch"]).failure(), expected);
}

#[test]
fn completions_know_the_subcommands() {
    let folder = folder_with(&[]);
    for shell in ["bash", "zsh", "fish"] {
        let script = run(&mut berth(folder.path(), &["completions", shell]), "").success().stdout;
        assert_contains(&script, "expected-version");
    }
}
