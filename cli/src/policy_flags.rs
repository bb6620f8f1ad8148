//! The flags that say where the policy comes from, for `run` and `simulate` alike.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};
use berth_coordinator::{Additions, Source};
use berth_engine::model::NamespacedName;
use berth_policy::{
    DEFAULT_SCHEDULER_NAME, Name, ParseOptions, Parsed, Policy, PolicySource, Problem, Profile,
    Settings, Strategy,
};
use clap::Args;
use tokio::sync::Notify;

use crate::config::{problems, read_document};

#[derive(Args)]
#[command(next_help_heading = "Policy")]
pub struct PolicyFlags {
    /// A KubeSchedulerConfiguration of any version, or a legacy Policy
    #[arg(long, env = "BERTH_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// A legacy Policy. It replaces the profiles of --config, which then gives only settings
    #[arg(long, env = "BERTH_POLICY_CONFIG_FILE", value_name = "FILE")]
    policy_config_file: Option<PathBuf>,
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
    pub fn load(self, reload: Option<Arc<Notify>>) -> anyhow::Result<Start> {
        let options =
            ParseOptions { scheduler_name: self.scheduler_name.clone(), nameless_profile: None };
        let provided = self.algorithm_provider.as_deref().map(berth_policy::provider_policy);
        let provided = provided.transpose().context("--algorithm-provider")?;
        let strategy = provided
            .iter()
            .flat_map(|policy| &policy.profiles)
            .map(|it| it.args.fit.strategy.clone());
        let mut start = Start {
            source: provided
                .as_ref()
                .map(|policy| Source::Flags(berth_policy::to_document(policy))),
            additions: Additions {
                configuration: None,
                strategy: strategy.into_iter().find(|it| *it != Strategy::LeastAllocated),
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
        let mut policy_file = self.policy_config_file;
        if let Some(path) = self.config {
            let text = read_document(&path)?;
            let parsed = parse(&path, &text, &options)?;
            start.settings = parsed.settings.clone();
            match (start.settings.policy_source.take(), &policy_file) {
                (None, None) => start.take(path, text, parsed, reload.clone()),
                (_, Some(_)) => {
                    // Its settings still count, and no coordinator will read it.
                    for warning in parsed.warnings {
                        tracing::warn!("{}: {warning}", path.display());
                    }
                    tracing::warn!(
                        "--policy-config-file overrides the policy in {}",
                        path.display()
                    );
                }
                (Some(PolicySource::File(file)), None) => {
                    (start.additions.configuration, policy_file) = (Some(text), Some(file.into()));
                }
                (Some(PolicySource::ConfigMap { namespace, name }), None) => {
                    (start.additions.configuration, start.source) = (Some(text), None);
                    start.warnings = parsed.warnings;
                    start.config_map = Some(NamespacedName::new(namespace, name));
                }
            }
        }
        if let Some(path) = policy_file {
            let text = read_document(&path)?;
            let parsed = parse(&path, &start.additions.complete(text.clone()), &options)?;
            if parsed.settings.policy_source.is_some() {
                bail!("{} does not hold a Policy", path.display());
            }
            start.take(path, text, parsed, reload);
        }
        Ok(start)
    }
}

impl Start {
    fn take(
        &mut self,
        path: PathBuf,
        text: String,
        mut parsed: Parsed,
        reload: Option<Arc<Notify>>,
    ) {
        let as_written = parsed.policy.clone();
        self.additions.adjust(&mut parsed);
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
            && let Ok(unnamed) = berth_policy::parse(
                &self.additions.complete(text.clone()),
                &ParseOptions::default(),
            )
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

fn parse(path: &Path, text: &str, options: &ParseOptions) -> anyhow::Result<Parsed> {
    berth_policy::parse(text, options).map_err(|found| {
        problems::refuse(
            &path.display().to_string(),
            &problems::list(found.errors),
            &problems::list(found.warnings),
        )
    })
}
