//! A `KubeSchedulerConfiguration` of any version.

use std::ops::RangeInclusive;

use super::catalog::Retired;
use super::draft::{Draft, Enabled};
use super::locate::Found;
use super::plugin_config::seconds;
use super::{extenders, legacy, merge, modernize, plugin_config, process};
use crate::Dialect::*;
use crate::document::wording::{did_you_mean, quoted};
use crate::document::{Field, KeyRules, Node};
use crate::problem::Report;
use crate::provider::Provider;
use crate::{Carried, Dialect, ExtensionPoint, Plugin, PolicySource, Problem, Profile, Settings};

/// Every worker holds every profile. Real clusters have a handful.
const MAX_PROFILES: usize = 256;

/// The top-level fields, and the dialects that have each.
const TOP_LEVEL: [(&str, RangeInclusive<Dialect>); 23] = [
    ("apiVersion", ComponentConfig..=Berth),
    ("kind", ComponentConfig..=Berth),
    ("clientConnection", ComponentConfig..=Berth),
    ("leaderElection", ComponentConfig..=Berth),
    ("enableProfiling", ComponentConfig..=Berth),
    ("enableContentionProfiling", ComponentConfig..=Berth),
    ("percentageOfNodesToScore", ComponentConfig..=Berth),
    ("podInitialBackoffSeconds", ComponentConfig..=Berth),
    ("podMaxBackoffSeconds", ComponentConfig..=Berth),
    ("profiles", V1Alpha2..=Berth),
    ("extenders", V1Alpha2..=Berth),
    ("parallelism", V1Beta1..=Berth),
    ("delayCacheUntilActive", V1..=Berth),
    ("healthzBindAddress", ComponentConfig..=V1Beta2),
    ("metricsBindAddress", ComponentConfig..=V1Beta2),
    ("disablePreemption", ComponentConfig..=V1Alpha2),
    ("bindTimeoutSeconds", ComponentConfig..=V1Alpha2),
    ("schedulerName", ComponentConfig..=V1Alpha1),
    ("algorithmSource", ComponentConfig..=V1Alpha1),
    ("hardPodAffinitySymmetricWeight", ComponentConfig..=V1Alpha1),
    ("failureDomains", ComponentConfig..=V1Alpha1),
    ("plugins", ComponentConfig..=V1Alpha1),
    ("pluginConfig", ComponentConfig..=V1Alpha1),
];

pub fn dialect_of(node: &Node) -> Result<Dialect, Problem> {
    let stated = node.text_at("apiVersion");
    let dialect = Dialect::CONFIGURATIONS.into_iter().find(|it| Some(it.api_version()) == stated);
    dialect.ok_or_else(|| {
        let message = match stated {
            Some(stated) => {
                let hint = did_you_mean(stated, Dialect::CONFIGURATIONS.map(Dialect::api_version));
                let fallback = || format!("; the current one is {}", V1.api_version());
                let hint = if hint.is_empty() { fallback() } else { hint };
                format!("{} is not a known version{hint}", quoted(stated))
            }
            None => format!("required; the current one is {}", V1.api_version()),
        };
        let line = node.get("apiVersion").map_or(node.line, |value| value.line);
        Problem { line: Some(line), path: "apiVersion".into(), message }
    })
}

pub fn read(
    node: &Node,
    dialect: Dialect,
    found: &Found,
    default_name: &str,
    report: &Report,
) -> (crate::Policy, Settings) {
    let rules = if dialect <= V1Alpha1 { KeyRules::Lenient } else { KeyRules::Strict };
    let top = TopLevel { root: Field::root(node, rules, report), dialect };
    top.check_keys();
    let mut settings = process::read(|key| top.get(key), dialect);
    let mut policy = crate::Policy { profiles: Vec::new(), ..Default::default() };
    top.read_backoff(&mut policy);
    settings.carried.percentage_of_nodes_to_score =
        read_sampling(&top.get("percentageOfNodesToScore"));

    let algorithm = Algorithm::read(&top.get("algorithmSource"), found);
    let used_policy = if let Algorithm::Policy(node) = algorithm { Some(node) } else { None };
    let is_unused = |node: &&Node| used_policy.is_none_or(|used| !std::ptr::eq(used, *node));
    for unused in found.policies().filter(is_unused) {
        let message = "ignored: no algorithmSource points to this Policy";
        report.warn(Problem::at_line(Some(unused.line), message));
    }

    if dialect >= V1Alpha2 {
        policy.profiles = top.profiles(default_name, &mut settings.carried);
        extenders::read(&top.get("extenders"), dialect, &mut policy);
        return (policy, settings);
    }
    let name = top.get("schedulerName").string().unwrap_or(default_name);
    match algorithm {
        Algorithm::Policy(node) => {
            let root = legacy::root(node, report);
            policy.profiles.push(top.profile_from_policy(&root, name));
            extenders::read(&root.get("extenders"), Dialect::Policy, &mut policy);
        }
        Algorithm::Elsewhere(source) => {
            settings.policy_source = Some(source);
            policy.profiles.push(top.sole_profile(Provider::Default, name));
        }
        Algorithm::Provider(provider) => policy.profiles.push(top.sole_profile(provider, name)),
    }
    (policy, settings)
}

struct TopLevel<'a> {
    root: Field<'a>,
    dialect: Dialect,
}

impl<'a> TopLevel<'a> {
    fn keys(&self) -> impl Iterator<Item = &'static str> {
        TOP_LEVEL.into_iter().filter(|(_, life)| life.contains(&self.dialect)).map(|(key, _)| key)
    }

    /// A field that the dialect lacks reads as absent.
    fn get(&self, key: &str) -> Field<'a> {
        let field = self.root.get(key);
        if self.keys().any(|known| known == key) { field } else { field.emptied() }
    }

    fn check_keys(&self) {
        self.root.check_keys(&self.keys().collect::<Vec<_>>(), |key| {
            let (_, life) = TOP_LEVEL.into_iter().find(|(known, _)| *known == key)?;
            Some(if matches!(key, "schedulerName" | "plugins" | "pluginConfig") {
                "it belongs in an item of profiles".to_owned()
            } else if self.dialect < *life.start() {
                format!("it first appeared in {}", life.start().short_name())
            } else {
                format!("it was removed after {}", life.end().short_name())
            })
        });
    }

    fn read_backoff(&self, policy: &mut crate::Policy) {
        let [initial, max] =
            ["podInitialBackoffSeconds", "podMaxBackoffSeconds"].map(|key| self.get(key));
        let first = seconds(&initial, 1).unwrap_or(policy.pod_initial_backoff_seconds);
        let last = seconds(&max, 1).unwrap_or(policy.pod_max_backoff_seconds);
        if last < first {
            let site = if max.is_set() { max } else { initial };
            site.error(format!("the longest backoff, {last}s, is less than the first, {first}s"));
        }
        (policy.pod_initial_backoff_seconds, policy.pod_max_backoff_seconds) = (first, last);
    }

    fn profiles(&self, default_name: &str, carried: &mut Carried) -> Vec<Profile> {
        let list = self.get("profiles");
        let mut items = list.items();
        if items.len() > MAX_PROFILES {
            list.error(format!("more than {MAX_PROFILES} profiles"));
            return Vec::new();
        }
        if items.is_empty() {
            items.push(list.emptied());
        }
        let mut profiles: Vec<Profile> = Vec::new();
        let mut percentages = Vec::new();
        for item in &items {
            let keys = ["schedulerName", "plugins", "pluginConfig", "percentageOfNodesToScore"];
            item.check_keys(&keys[..if self.dialect >= V1 { 4 } else { 3 }], |key| {
                self.keys().any(|known| known == key).then(|| "it belongs at the top level".into())
            });
            let [name_field, plugins, plugin_config, sampling] = keys.map(|key| item.get(key));
            percentages.push(read_sampling(&sampling));
            let name = name_field.string();
            if name.is_none() && items.len() > 1 {
                name_field.error("required when there are several profiles");
            }
            if let Some(name) = name.filter(|it| profiles.iter().any(|p| p.scheduler_name == *it)) {
                name_field.error(format!("an earlier profile is also named {}", quoted(name)));
            }
            let mut draft = self.draft(item.clone());
            merge::read_plugins(&plugins, &mut draft);
            plugin_config::read(&plugin_config, &mut draft);
            profiles.push(self.finish(draft, name.unwrap_or(default_name)));
        }
        if percentages.iter().any(Option::is_some) {
            carried.profile_percentages = percentages;
        }
        profiles
    }

    /// v1alpha1's one profile, whose fields are at the top level.
    fn sole_profile(&self, provider: Provider, name: &str) -> Profile {
        let mut draft = self.draft(self.root.clone());
        merge::read_plugins(&self.get("plugins"), &mut draft);
        let is_default = |entry: &&mut Enabled| entry.site.is_none();
        if provider == Provider::ClusterAutoscaler
            && !draft.has(ExtensionPoint::Score, Retired::MostAllocated)
        {
            for entry in draft.at_mut(ExtensionPoint::Score).iter_mut().filter(is_default) {
                if entry.plugin == Retired::LeastAllocated.into() {
                    entry.plugin = Retired::MostAllocated.into();
                }
            }
        }
        plugin_config::read(&self.get("pluginConfig"), &mut draft);
        self.finish(draft, name)
    }

    fn profile_from_policy(&self, policy: &Field<'a>, name: &str) -> Profile {
        for field in ["plugins", "pluginConfig"].map(|key| self.get(key)) {
            if field.is_set() {
                field.error("cannot be set together with a Policy");
            }
        }
        let mut draft = self.draft(policy.clone());
        draft.dialect = Dialect::Policy;
        legacy::read_into(policy, &mut draft);
        self.finish(draft, name)
    }

    /// A draft with the arguments that the alpha versions kept at the top level.
    fn draft(&self, site: Field<'a>) -> Draft<'a> {
        let mut draft = Draft::new(self.dialect, site);
        if let Some(timeout) = seconds(&self.get("bindTimeoutSeconds"), 0) {
            draft.args.volume_binding.bind_timeout_seconds = timeout;
        }
        legacy::read_hard_affinity_weight(&self.get("hardPodAffinitySymmetricWeight"), &mut draft);
        draft
    }

    fn finish(&self, mut draft: Draft, name: &str) -> Profile {
        if self.get("disablePreemption").boolean() == Some(true) {
            draft.take(ExtensionPoint::PostFilter, Plugin::DefaultPreemption);
        }
        modernize::into_profile(draft, name)
    }
}

fn read_sampling(field: &Field) -> Option<u8> {
    let percentage = field.integer(0..=100)?;
    if !matches!(percentage, 0 | 100) {
        field.warn("no effect: Berth always scores every node");
    }
    Some(percentage)
}

/// What `algorithmSource` chooses.
enum Algorithm<'a> {
    Provider(Provider),
    Policy(&'a Node),
    Elsewhere(PolicySource),
}

impl<'a> Algorithm<'a> {
    fn read(field: &Field, found: &'a Found) -> Self {
        let [provider, policy] = field.fields(["provider", "policy"]);
        let [file, config_map] = policy.fields(["file", "configMap"]);
        let ([path], [namespace, name]) =
            (file.fields(["path"]), config_map.fields(["namespace", "name"]));
        let chosen = provider.one_of(&Provider::ALL.map(|provider| (provider.name(), provider)));
        let source = if file.is_set() {
            path.required().owned_string().map(PolicySource::File)
        } else if config_map.is_set() {
            let namespace = namespace.string().unwrap_or("kube-system").to_owned();
            name.required().owned_string().map(|name| PolicySource::ConfigMap { namespace, name })
        } else {
            None
        };
        let Some(source) = source else {
            return Self::Provider(chosen.unwrap_or(Provider::Default));
        };
        if chosen.is_some() {
            provider.warn("no effect: the Policy takes precedence");
        }
        found.policy_at(&source).map(Self::Policy).unwrap_or_else(|| {
            policy.warn(format!(
                "the Policy in {source} is not in this document; alone, it means the default plugins"
            ));
            Self::Elsewhere(source)
        })
    }
}
