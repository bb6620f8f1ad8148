//! Reading a text in any dialect.
//!
//! [`locate`] finds the configuration in the text. [`configuration`] or [`legacy`] turns each of
//! its profiles into a [`draft`], in the plugin names of its day, and [`modernize`] turns a draft
//! into a profile of today. Every step reports what is wrong and carries on.

mod advice;
mod affinity_args;
mod catalog;
mod configuration;
mod draft;
mod extenders;
mod legacy;
mod locate;
mod merge;
mod modernize;
mod plugin_config;
mod plugin_sets;
mod process;
mod resource_args;
mod spread_args;

use crate::problem::Report;
use crate::{DEFAULT_SCHEDULER_NAME, Dialect, Name, Policy, Problem, Problems, Settings};

#[derive(Clone, Debug, Default)]
pub struct ParseOptions {
    /// `--scheduler-name`: renames the only profile, or the one named `default-scheduler`.
    pub scheduler_name: Option<Name>,
    /// The name for a profile that has none. `None` means `default-scheduler`.
    pub nameless_profile: Option<Name>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Parsed {
    pub policy: Policy,
    pub settings: Settings,
    pub dialect: Dialect,
    /// In order of line.
    pub warnings: Vec<Problem>,
}

/// Reads a scheduler configuration of any dialect. It opens no file that the text names.
pub fn parse(text: &str, options: &ParseOptions) -> Result<Parsed, Problems> {
    let found = locate::find(text)?;
    let report = Report::default();
    let default_name = options.nameless_profile.as_deref().unwrap_or(DEFAULT_SCHEDULER_NAME);
    let (dialect, mut policy, settings) = match found.main()? {
        locate::Main::Configuration(node) => {
            let dialect = configuration::dialect_of(node)?;
            let (policy, settings) =
                configuration::read(node, dialect, &found, default_name, &report);
            (dialect, policy, settings)
        }
        locate::Main::Policy(node) => {
            (Dialect::Policy, legacy::read_alone(node, default_name, &report), Settings::default())
        }
    };
    if let Some(name) = &options.scheduler_name
        && report.error_count() == 0
        && let Err(error) = policy.rename_profile(name)
    {
        report.error(Problem { line: None, path: "profiles".into(), message: error.to_string() });
    }
    Ok(Parsed { policy, settings, dialect, warnings: report.finish()? })
}
