//! A profile's `pluginConfig`.

use super::catalog::{Named, Retired};
use super::draft::{Draft, LabelPreference};
use super::{affinity_args, resource_args, spread_args};
use crate::document::wording::quoted;
use crate::document::{Field, KeyRules};
use crate::{Dialect, ExtensionPoint, NodeLabelArgs, Plugin, PreemptionArgs, VolumeBindingArgs};

/// The `args` of one plugin, which may also state their own `kind` and `apiVersion`.
pub struct Args<'a>(Field<'a>);

impl<'a> Args<'a> {
    pub fn fields<const N: usize>(&self, keys: [&str; N]) -> [Field<'a>; N] {
        self.0.check_keys(&[&keys[..], &["kind", "apiVersion"]].concat(), |_| None);
        keys.map(|key| self.0.get(key))
    }
}

/// Sets a draft's arguments. Its plugins must have been read.
pub fn read<'a>(list: &Field<'a>, draft: &mut Draft<'a>) {
    let mut seen = Vec::new();
    for item in list.items() {
        let [name, args] = item.fields(["name", "args"]);
        let Some(text) = name.string() else {
            item.warn(format!("ignored: it has no name{}", guess_name(&args)));
            continue;
        };
        match Named::lookup(text, draft.dialect) {
            Ok(plugin) if seen.contains(&plugin) => {
                name.error(format!("repeated config for plugin {plugin}"));
            }
            Ok(plugin) => {
                seen.push(plugin);
                read_args(plugin, args, draft);
            }
            Err(why) if is_refused(text, draft.dialect) => name.error(why),
            Err(why) => name.warn(format!("ignored: {why}")),
        }
    }
}

/// Upstream ignores the arguments of an unknown plugin, unless it has just been removed.
fn is_refused(name: &str, dialect: Dialect) -> bool {
    dialect == Dialect::V1Beta2 && Named::lookup(name, Dialect::V1Beta1).is_ok()
}

fn guess_name(args: &Field) -> String {
    const TELLTALES: [(&str, Plugin); 6] = [
        ("scoringStrategy", Plugin::NodeResourcesFit),
        ("ignoredResources", Plugin::NodeResourcesFit),
        ("defaultConstraints", Plugin::PodTopologySpread),
        ("defaultingType", Plugin::PodTopologySpread),
        ("addedAffinity", Plugin::NodeAffinity),
        ("hardPodAffinityWeight", Plugin::InterPodAffinity),
    ];
    let guess = TELLTALES.iter().find(|(key, _)| args.get(key).is_set());
    guess.map_or_else(String::new, |(_, plugin)| format!("; did you mean `name: {plugin}`?"))
}

fn read_args<'a>(plugin: Named, field: Field<'a>, draft: &mut Draft<'a>) {
    use Named::Current;
    // Arguments had no schema before v1beta1. Each plugin decoded its own, with Go's defaults.
    let is_untyped = draft.dialect < Dialect::V1Beta1;
    let field = if is_untyped { field.with_rules(KeyRules::AnyCase) } else { field };
    check_type(plugin, &field, draft.dialect);
    let is_enabled = ExtensionPoint::ALL.iter().any(|&point| draft.has(point, plugin));
    let is_opt_in = !matches!(plugin, Current(current) if !current.is_retired());
    if is_opt_in && !is_enabled {
        field.warn(format!("no effect: {plugin} is not enabled"));
    }

    if plugin == Plugin::NodeResourcesFit.into() {
        warn_of_unused_strategy(&field.get("scoringStrategy"), draft);
    }

    let args = Args(field);
    let (into, retired) = (&mut draft.args, &mut draft.retired);
    match plugin {
        Current(Plugin::NodeResourcesFit) => into.fit = resource_args::fit(&args),
        Current(Plugin::NodeResourcesBalancedAllocation) => {
            into.balanced_resources = resource_args::balanced(&args);
        }
        Current(Plugin::NodeAffinity) => into.added_affinity = affinity_args::added(&args),
        Current(Plugin::InterPodAffinity) => {
            into.inter_pod_affinity = affinity_args::inter_pod(&args);
        }
        Current(Plugin::PodTopologySpread) => {
            into.default_spread = spread_args::read(&args, draft.dialect);
        }
        Current(Plugin::DefaultPreemption) => into.preemption = preemption(&args),
        Current(Plugin::VolumeBinding) => volume_binding(&args, &mut into.volume_binding),
        Current(Plugin::DynamicResources) => {
            let [timeout] = args.fields(["filterTimeout"]);
            let current = &mut into.dynamic_resources.filter_timeout;
            *current = timeout.duration().unwrap_or(*current);
        }
        Current(Plugin::NodeLabel) => node_label(&args, draft),
        Current(Plugin::ServiceAffinity) => {
            let [together, apart] = args.fields(["affinityLabels", "antiAffinityLabelsPreference"]);
            into.service_affinity_labels = together.qualified_names();
            retired.anti_affinity_labels = apart.qualified_names();
        }
        Named::Retired(Retired::LeastAllocated) => {
            retired.least_allocated = resource_args::weighted(&args.fields(["resources"])[0]);
        }
        Named::Retired(Retired::MostAllocated) => {
            retired.most_allocated = resource_args::weighted(&args.fields(["resources"])[0]);
        }
        Named::Retired(Retired::CapacityRatio) => {
            let [shape, resources] = args.fields(["shape", "resources"]);
            retired.ratio_shape = resource_args::shape(&shape);
            retired.ratio_resources = resource_args::weighted(&resources);
        }
        _ => args.0.warn(format!("ignored: {plugin} takes no arguments")),
    }
}

fn warn_of_unused_strategy(strategy: &Field, draft: &Draft) {
    if !strategy.is_set() || draft.has(ExtensionPoint::Score, Plugin::NodeResourcesFit) {
        return;
    }
    let remedy = if draft.has(ExtensionPoint::Score, Retired::LeastAllocated) {
        "enable it at score, and disable NodeResourcesLeastAllocated there"
    } else {
        "enable it at score"
    };
    strategy.warn(format!("no effect: NodeResourcesFit does not score; {remedy}"));
}

fn check_type(plugin: Named, args: &Field, dialect: Dialect) {
    let (kind, api_version) = (args.get("kind"), args.get("apiVersion"));
    if let Some(stated) = kind.string().filter(|stated| *stated != format!("{plugin}Args")) {
        kind.error(format!("must be {plugin}Args, not {}", quoted(stated)));
    }
    let own_version = dialect.min(Dialect::V1).api_version();
    if api_version.string().is_some_and(|stated| stated != own_version) {
        api_version.warn(format!("ignored: the arguments are read as {own_version}"));
    }
}

fn preemption(args: &Args) -> PreemptionArgs {
    let [percentage, absolute] =
        args.fields(["minCandidateNodesPercentage", "minCandidateNodesAbsolute"]);
    let default = PreemptionArgs::default();
    let read = PreemptionArgs {
        min_candidate_nodes_percentage: percentage
            .integer(0..=100)
            .unwrap_or(default.min_candidate_nodes_percentage),
        min_candidate_nodes_absolute: absolute
            .integer(0..=i32::MAX as u32)
            .unwrap_or(default.min_candidate_nodes_absolute),
    };
    if read.min_candidate_nodes_percentage == 0 && read.min_candidate_nodes_absolute == 0 {
        percentage.error("cannot be zero at the same time as minCandidateNodesAbsolute");
    }
    read
}

fn volume_binding(args: &Args, into: &mut VolumeBindingArgs) {
    let [timeout, shape] = args.fields(["bindTimeoutSeconds", "shape"]);
    into.bind_timeout_seconds = seconds(&timeout, 0).unwrap_or(into.bind_timeout_seconds);
    if !shape.items().is_empty() {
        shape.error("needs the alpha feature StorageCapacityScoring, which Berth does not have");
    }
}

/// A count of seconds, small enough to add to any clock.
pub fn seconds(field: &Field, least: u64) -> Option<u64> {
    field.integer(least..=i32::MAX as u64)
}

fn node_label(args: &Args, draft: &mut Draft) {
    let [present, absent, preferred, avoided] = args.fields([
        "presentLabels",
        "absentLabels",
        "presentLabelsPreference",
        "absentLabelsPreference",
    ]);
    draft.args.node_label = NodeLabelArgs {
        present_labels: present.qualified_names(),
        absent_labels: absent.qualified_names(),
    };
    for (labels, is_present) in [(preferred, true), (avoided, false)] {
        let preference = |label| LabelPreference { label, is_present, weight: 1 };
        draft
            .retired
            .label_preferences
            .extend(labels.qualified_names().into_iter().map(preference));
    }
}
