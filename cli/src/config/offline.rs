//! `validate` and `convert`, which need no coordinator and open only the file that they are given.

use std::path::PathBuf;

use berth_policy::{ParseOptions, Parsed};
use clap::Args;
use serde::Serialize;

use super::document::Document;
use super::problems::{self, Problem};
use crate::output::{self, Format, escape};

#[derive(Args, Debug)]
pub struct Validate {
    /// A KubeSchedulerConfiguration of any version or a legacy Policy; - for standard input
    file: PathBuf,
}

#[derive(Serialize)]
struct Verdict {
    valid: bool,
    dialect: Option<String>,
    profiles: Vec<String>,
    errors: Vec<Problem>,
    warnings: Vec<Problem>,
}

impl Validate {
    pub fn run(self, format: Format) -> anyhow::Result<()> {
        let document = Document::read(&self.file)?;
        let verdict = Verdict::of(&document);
        if format == Format::Json {
            output::print_json(&verdict)?;
        }
        let Some(dialect) = &verdict.dialect else {
            return Err(problems::refuse(&document.name, &verdict.errors, &verdict.warnings));
        };
        problems::warn(&document.name, &verdict.warnings);
        if format == Format::Text {
            let profiles = verdict.profiles.join(", ");
            let summary = format!("{} is a valid {dialect}, for {profiles}", document.name);
            output::print(&(escape(&summary) + "\n"))?;
        }
        Ok(())
    }
}

impl Verdict {
    fn of(document: &Document) -> Self {
        match berth_policy::parse(&document.text, &ParseOptions::default()) {
            Ok(Parsed { policy, dialect, warnings, .. }) => Self {
                valid: true,
                dialect: Some(dialect.to_string()),
                profiles: policy.profiles.iter().map(|it| it.scheduler_name.to_string()).collect(),
                errors: Vec::new(),
                warnings: problems::list(warnings),
            },
            Err(found) => Self {
                valid: false,
                dialect: None,
                profiles: Vec::new(),
                errors: problems::list(found.errors),
                warnings: problems::list(found.warnings),
            },
        }
    }
}

#[derive(Args, Debug)]
pub struct Convert {
    /// A KubeSchedulerConfiguration of any version or a legacy Policy; - for standard input
    file: PathBuf,
}

impl Convert {
    pub fn run(self, format: Format) -> anyhow::Result<()> {
        let document = Document::read(&self.file)?;
        let parsed = parse(&document)?;
        let converted = berth_policy::to_v1(&parsed.policy, &parsed.settings);
        for warning in &converted.warnings {
            output::warning(format_args!("{}: {warning}", document.name));
        }
        match format {
            Format::Text => output::print_document(&converted.yaml()),
            Format::Json => output::print_json(&converted.document),
        }
    }
}

/// Parses a document, and prints its errors and warnings.
pub fn parse(document: &Document) -> anyhow::Result<Parsed> {
    let parsed =
        berth_policy::parse(&document.text, &ParseOptions::default()).map_err(|found| {
            let (errors, warnings) = (problems::list(found.errors), problems::list(found.warnings));
            problems::refuse(&document.name, &errors, &warnings)
        })?;
    problems::warn(&document.name, &problems::list(parsed.warnings.iter().cloned()));
    Ok(parsed)
}
