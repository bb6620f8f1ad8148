//! The flags that say where the policy comes from, for `run` and `simulate` alike.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use berth_coordinator::{Additions, Source, joined};
use berth_engine::model::NamespacedName;
use berth_policy::{
    DEFAULT_SCHEDULER_NAME, Name, ParseOptions, Parsed, Policy, PolicySource, Problem, Profile,
    Settings,
};
use clap::Args;
use tokio::sync::Notify;

use crate::config::{problems, read_document};

#[derive(Args)]
#[command(next_help_heading = "Policy")]
pub struct PolicyFlags {
    /// A KubeSchedulerConfiguration of any version, or a legacy Policy
    #[arg(long, env = "BERTH_CONFIG", value_name = "FILE")]
    config: Option<OsString>,
    /// A legacy Policy. It replaces the profiles of --config, which then gives only settings
    #[arg(long, env = "BERTH_POLICY_CONFIG_FILE", value_name = "FILE")]
    policy_config_file: Option<OsString>,
    /// DefaultProvider, or ClusterAutoscalerProvider to score with MostAllocated
    #[arg(long, env = "BERTH_ALGORITHM_PROVIDER", value_name = "NAME")]
    algorithm_provider: Option<String>,
    /// Renames the only profile, or the one named default-scheduler, in every version of the policy
    #[arg(long, env = "BERTH_SCHEDULER_NAME", value_name = "NAME")]
    scheduler_name: Option<Name>,
}

/// What the flags and the files that they name add up to.
pub struct Start {
    /// The policy, unless a ConfigMap or the data folder has another.
    pub policy: Policy,
    pub settings: Settings,
    pub source: Option<Source>,
    /// About the source. A coordinator logs them itself, whenever it reads that.
    pub warnings: Vec<Problem>,
    pub additions: Additions,
    pub scheduler_name: Option<Name>,
    /// Where the configuration's `algorithmSource` points.
    pub config_map: Option<NamespacedName>,
}

impl PolicyFlags {
    /// Templates leave a flag empty to mean that it is not given.
    pub fn load(self, reload: Option<Arc<Notify>>) -> anyhow::Result<Start> {
        let given =
            |flag: Option<OsString>| flag.filter(|path| !path.is_empty()).map(PathBuf::from);
        let (config, policy_file) = (given(self.config), given(self.policy_config_file));
        let provider = self.algorithm_provider.filter(|name| !name.is_empty());
        let provided = provider
            .as_deref()
            .map(berth_policy::provider_policy)
            .transpose()
            .context("--algorithm-provider")?;
        let profile = provided.iter().flat_map(|policy| &policy.profiles).next();
        let mut start = Start {
            source: provided
                .as_ref()
                .map(|policy| Source::Flags(berth_policy::to_document(policy))),
            additions: Additions {
                strategy: profile.map(|it| it.args.fit.strategy.clone()),
                ..Additions::default()
            },
            policy: provided.unwrap_or_default(),
            settings: Settings::default(),
            scheduler_name: self.scheduler_name,
            config_map: None,
            warnings: Vec::new(),
        };
        if let Some(name) = &start.scheduler_name {
            start.policy.rename_profile(name).context("--scheduler-name")?;
        }
        if let Some(path) = config {
            let text = read_document(&path)?;
            let parsed = start.parse(&path, &text)?;
            start.settings = parsed.settings.clone();
            match start.settings.policy_source.take() {
                _ if policy_file.is_some() => start.take_settings_only(&path, parsed),
                None => start.take(path, text, parsed, reload.clone()),
                Some(PolicySource::File(file)) => {
                    let text = joined(&read_document(file.as_ref())?, &text);
                    let parsed = start.parse_policy(file.as_ref(), &text)?;
                    start.take(path, text, parsed, reload.clone());
                }
                Some(PolicySource::ConfigMap { namespace, name }) => {
                    start.config_map = Some(NamespacedName::new(namespace, name));
                    start.additions.configuration = Some(text.clone());
                    start.take(path, text, parsed, reload.clone());
                }
            }
        }
        if let Some(path) = policy_file {
            let text = read_document(&path)?;
            let parsed = start.parse_policy(&path, &text)?;
            start.take(path, text, parsed, reload);
        }
        Ok(start)
    }
}

impl Start {
    fn parse(&self, path: &Path, text: &str) -> anyhow::Result<Parsed> {
        let options = ParseOptions {
            scheduler_name: self.scheduler_name.clone(),
            nameless_profile: self.additions.first_name.clone(),
        };
        berth_policy::parse(text, &options).map_err(|found| {
            problems::refuse(
                &path.display().to_string(),
                &problems::list(found.errors),
                &problems::list(found.warnings),
            )
        })
    }

    fn parse_policy(&self, path: &Path, text: &str) -> anyhow::Result<Parsed> {
        let parsed = self.parse(path, text)?;
        ensure!(
            parsed.settings.policy_source.is_none(),
            "{} does not hold a Policy",
            path.display()
        );
        Ok(parsed)
    }

    /// A Policy has no name, so it takes the file's: a second scheduler must not become the default one.
    fn take_settings_only(&mut self, path: &Path, parsed: Parsed) {
        if let [only] = &parsed.policy.profiles[..] {
            self.additions.first_name = Some(only.scheduler_name.clone());
        }
        // No coordinator will read this file and log them.
        for warning in parsed.warnings {
            tracing::warn!("{}: {warning}", path.display());
        }
        tracing::warn!(
            "--policy-config-file, or BERTH_POLICY_CONFIG_FILE, overrides the policy in {}",
            path.display()
        );
    }

    fn take(
        &mut self,
        path: PathBuf,
        text: String,
        mut parsed: Parsed,
        reload: Option<Arc<Notify>>,
    ) {
        let as_written = parsed.policy.clone();
        self.additions.adjust(&text, &mut parsed);
        if parsed.policy != as_written {
            tracing::warn!(
                "--algorithm-provider overrides the scoring strategy in {}",
                path.display()
            );
        } else if self.additions.strategy.is_some() {
            tracing::warn!(
                "--algorithm-provider changes nothing in the policy of {}",
                path.display()
            );
        }
        if let Some(name) = &self.scheduler_name
            && let Ok(unnamed) = berth_policy::parse(&text, &ParseOptions::default())
            && let [Profile { scheduler_name: own, .. }] = &unnamed.policy.profiles[..]
            && own != name
            && own != DEFAULT_SCHEDULER_NAME
        {
            tracing::warn!(
                "--scheduler-name is {name:?}, which overrides {own:?} in {}",
                path.display()
            );
        }
        self.warnings = parsed.warnings;
        (self.policy, self.source) = (parsed.policy, Some(Source::File { path, text, reload }));
    }
}
