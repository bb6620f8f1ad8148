//! Documents from their interesting part, and checks on tables of cases.

use std::fmt::Display;

use berth_policy::{ParseOptions, Parsed, Plugins, Problems, Profile, parse};

/// A configuration whose body starts on line 3.
pub fn config(version: &str, body: &str) -> String {
    format!(
        "apiVersion: kubescheduler.config.k8s.io/{version}\nkind: KubeSchedulerConfiguration\n{body}\n"
    )
}

pub fn v1(body: &str) -> String {
    config("v1", body)
}

/// A configuration with one profile, whose `plugins` are given in flow style.
pub fn with_plugins(version: &str, plugins: &str) -> String {
    config(version, &format!("profiles: [{{plugins: {{{plugins}}}}}]"))
}

/// A configuration with one profile and one plugin's arguments, given in flow style.
pub fn with_args(version: &str, plugin: &str, args: &str) -> String {
    config(
        version,
        &format!("profiles: [{{pluginConfig: [{{name: {plugin}, args: {{{args}}}}}]}}]"),
    )
}

pub fn legacy(body: &str) -> String {
    format!("apiVersion: v1\nkind: Policy\n{body}\n")
}

#[track_caller]
pub fn accepted(text: &str) -> Parsed {
    match parse(text, &ParseOptions::default()) {
        Ok(parsed) => parsed,
        Err(problems) => panic!("refused:\n{problems}\n{text}"),
    }
}

#[track_caller]
pub fn refused(text: &str) -> Problems {
    parse(text, &ParseOptions::default()).expect_err(text)
}

#[track_caller]
pub fn profile(text: &str) -> Profile {
    accepted(text).policy.profiles.remove(0)
}

pub fn strings<T: Display>(items: impl IntoIterator<Item = T>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

pub fn words<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    strings(items).join(" ")
}

pub fn scores(plugins: &Plugins) -> String {
    words(plugins.score.iter().map(|entry| format!("{}={}", entry.name, entry.weight)))
}

/// Each document must be refused for exactly one error, which contains the given text.
#[track_caller]
pub fn assert_errors(cases: &[(String, &str)]) {
    for (text, expected) in cases {
        let errors = strings(refused(text).errors);
        assert!(
            matches!(&errors[..], [only] if only.contains(expected)),
            "{expected}: {errors:#?}"
        );
    }
}

/// Each document must be accepted, with exactly one warning that contains the given text.
#[track_caller]
pub fn assert_warnings(cases: &[(String, &str)]) {
    for (text, expected) in cases {
        let warnings = strings(accepted(text).warnings);
        let count = warnings.iter().filter(|warning| warning.contains(expected)).count();
        assert_eq!(count, 1, "{expected}: {warnings:#?}");
    }
}
