//! Damaged documents are refused or read, never a panic, and what is read can be printed.

use berth_policy::{ParseOptions, Policy, describe, diff, parse, to_document, to_v1};
use fastrand::Rng;

use crate::generator::Generator;
use crate::support::*;

const POLICY: &str = r#"{
  "kind": "Policy",
  "predicates": [
    {"name": "GeneralPredicates"},
    {"name": "A", "argument": {"labelsPresence": {"labels": ["rack"], "presence": true}}},
    {"name": "B", "argument": {"serviceAffinity": {"labels": ["region"]}}}
  ],
  "priorities": [
    {"name": "SelectorSpreadPriority", "weight": 1},
    {"name": "MostRequestedPriority", "weight": 2},
    {"name": "C", "weight": 2, "argument": {"serviceAntiAffinity": {"label": "rack"}}},
    {"name": "D", "weight": 1, "argument": {"labelPreference": {"label": "ssd"}}},
    {"name": "E", "weight": 3, "argument": {"requestedToCapacityRatioArguments": {"shape": [{"score": 1}]}}}
  ],
  "extenders": [{"urlPrefix": "http://e", "bindVerb": "bind", "httpTimeout": 1000000000}]
}"#;

const OLD_PROFILES: &str = "\
leaderElection:
  leaseDuration: 20s
  retryPeriod: 1s
clientConnection:
  qps: 5
profiles:
- &first
  schedulerName: a
  plugins:
    filter:
      enabled:
      - name: NodeLabel
      - name: ServiceAffinity
      - name: CinderLimits
    score:
      disabled:
      - name: '*'
      enabled:
      - name: NodeLabel
      - name: ServiceAffinity
      - name: NodeResourcesMostAllocated
        weight: 2
  pluginConfig:
  - name: NodeLabel
    args:
      presentLabels: [rack]
      absentLabelsPreference: [old]
  - name: ServiceAffinity
    args:
      affinityLabels: [region]
      antiAffinityLabelsPreference: [rack]
- <<: *first
  schedulerName: b";

const POINTER: &str = "\
kind: ConfigMap
data:
  config.yaml: |
    apiVersion: componentconfig/v1alpha1
    kind: KubeSchedulerConfiguration
    algorithmSource: {policy: {file: {path: policy.cfg}}}
  policy.cfg: |
    kind: Policy
    priorities: []
";

const SPLINTERS: [&str; 30] = [
    "",
    "0",
    "-1",
    "2147483647",
    "9223372036854775808",
    "1e999",
    ".nan",
    "0x",
    "null",
    "true",
    "[]",
    "{}",
    "[[",
    "}",
    "'",
    "\"",
    "*first",
    "&first ",
    "<<: ",
    "!!int ",
    "|",
    "- ",
    ": ",
    "\n---\n",
    "\t",
    "\r",
    "\0",
    "\u{feff}",
    "é\u{2028}",
    "2562047h",
];

fn mutate(text: &str, rng: &mut Rng) -> String {
    let is_word = |character: char| character.is_alphanumeric();
    let mut pieces: Vec<&str> = match rng.u8(..3) {
        0 => text.split_inclusive('\n').collect(),
        _ => {
            let runs = text.split_inclusive(|character| !is_word(character));
            runs.flat_map(|run| {
                <[_; 2]>::from(run.split_at(run.trim_end_matches(|c| !is_word(c)).len()))
            })
            .filter(|piece| !piece.is_empty())
            .collect()
        }
    };
    if pieces.is_empty() {
        return String::new();
    }
    let (here, there) = (rng.usize(..pieces.len()), rng.usize(..pieces.len()));
    let splinter = SPLINTERS[rng.usize(..SPLINTERS.len())];
    match rng.u8(..7) {
        0 => _ = pieces.remove(here),
        1 => pieces.swap(here, there),
        2 => pieces[here] = pieces[there],
        3 => pieces.insert(here, splinter),
        4 => pieces.truncate(here),
        _ => pieces[here] = splinter,
    }
    pieces.concat()
}

#[test]
fn a_mutated_document_is_refused_or_survives_printing() {
    const SEEDS: u64 = 2500;
    let mut read = 0;
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let mut text = match seed % 5 {
            0 => POLICY.to_owned(),
            1 => config("v1alpha2", OLD_PROFILES),
            2 => config("v1beta1", OLD_PROFILES),
            3 => POINTER.to_owned(),
            _ => to_document(&Generator::new(seed).policy()),
        };
        for _ in 0..rng.u8(1..3) {
            text = mutate(&text, &mut rng);
        }
        match parse(&text, &ParseOptions::default()) {
            Ok(parsed) => {
                read += 1;
                let policy = &parsed.policy;
                assert_eq!(accepted(&to_document(policy)).policy, *policy, "seed {seed}");
                accepted(&to_v1(policy, &parsed.settings).yaml());
                assert!(
                    !describe(policy).is_empty() && !diff(&Policy::default(), policy).is_empty()
                );
            }
            Err(problems) => {
                let count = problems.errors.len() + problems.warnings.len();
                assert!(!problems.errors.is_empty(), "seed {seed}");
                assert_eq!(problems.to_string().lines().count(), count, "seed {seed}: {problems}");
            }
        }
    }
    assert!(read > SEEDS / 10, "only {read} documents got past the reader");
}
