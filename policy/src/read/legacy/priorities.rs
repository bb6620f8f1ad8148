//! A Policy's priorities, as scores.

use super::{has_one_member, report_unknown, warn_of_shadowed_argument};
use crate::ExtensionPoint::Score;
use crate::document::Field;
use crate::read::catalog::{Named, Retired};
use crate::read::draft::{Draft, Enabled, LabelPreference};
use crate::read::resource_args;
use crate::{Plugin, ShapePoint};

/// Built in until 1.17, and also the name that the documentation gave to a custom shape.
const CAPACITY_RATIO: &str = "RequestedToCapacityRatioPriority";

/// Each priority's plugin, and its weight when there is no list.
const PRIORITIES: [(&str, Option<Named>, Option<i32>); 14] = [
    ("LeastRequestedPriority", retired(Retired::LeastAllocated), Some(1)),
    ("MostRequestedPriority", retired(Retired::MostAllocated), None),
    (CAPACITY_RATIO, retired(Retired::CapacityRatio), None),
    ("BalancedResourceAllocation", current(Plugin::NodeResourcesBalancedAllocation), Some(1)),
    ("ImageLocalityPriority", current(Plugin::ImageLocality), Some(1)),
    ("NodeAffinityPriority", current(Plugin::NodeAffinity), Some(1)),
    ("TaintTolerationPriority", current(Plugin::TaintToleration), Some(1)),
    ("InterPodAffinityPriority", current(Plugin::InterPodAffinity), Some(1)),
    ("NodePreferAvoidPodsPriority", retired(Retired::PreferAvoidPods), Some(10_000)),
    ("SelectorSpreadPriority", retired(Retired::SelectorSpread), Some(1)),
    ("ServiceSpreadingPriority", retired(Retired::SelectorSpread), None),
    ("EvenPodsSpreadPriority", current(Plugin::PodTopologySpread), Some(2)),
    ("ResourceLimitsPriority", retired(Retired::ResourceLimits), None),
    ("EqualPriority", None, None),
];

const fn current(plugin: Plugin) -> Option<Named> {
    Some(Named::Current(plugin))
}

const fn retired(plugin: Retired) -> Option<Named> {
    Some(Named::Retired(plugin))
}

pub fn read<'a>(list: &Field<'a>, draft: &mut Draft<'a>) {
    if !list.is_set() {
        let defaults = PRIORITIES.iter().filter_map(|&(_, plugin, weight)| plugin.zip(weight));
        draft.at_mut(Score).extend(defaults.map(Enabled::by_default));
        // It scores nothing. It is here so that a conversion does not have to disable it.
        return draft.ensure(Score, Plugin::VolumeBinding, 1);
    }
    for item in list.items() {
        let [name, weight, argument] = item.fields(["name", "weight", "argument"]);
        let weight = weight.required().integer(1..=i32::MAX).unwrap_or(1);
        let Some(plugin) = plugin_of(&name, &argument, weight, draft) else { continue };
        let earlier = draft.take(Score, plugin).map(|entry| entry.weight());
        let weight = match (plugin, earlier) {
            (_, None) => weight,
            // Each of these entries adds a label to one plugin, whose score is their mean.
            (Named::Current(Plugin::NodeLabel | Plugin::ServiceAffinity), Some(earlier)) => {
                weight.saturating_add(earlier)
            }
            (_, Some(earlier)) => {
                item.warn(format!(
                    "this priority is repeated; its weight of {earlier} is replaced"
                ));
                weight
            }
        };
        draft.at_mut(Score).push(Enabled { plugin, weight: Some(weight), site: Some(item) });
    }
}

fn plugin_of(name: &Field, argument: &Field, weight: i32, draft: &mut Draft) -> Option<Named> {
    match PRIORITIES.into_iter().find(|row| Some(row.0) == name.string()) {
        Some((CAPACITY_RATIO, plugin, _)) if !argument.is_set() => {
            let falling = [(0, 10), (100, 0)];
            let shape = falling.map(|(utilization, score)| ShapePoint { utilization, score });
            set_shape(name, shape.into(), draft);
            plugin
        }
        Some((built_in, plugin, _)) if built_in != CAPACITY_RATIO => {
            warn_of_shadowed_argument(argument, built_in);
            plugin
        }
        _ if argument.is_set() => custom(argument, weight, draft),
        _ => {
            name.required().string()?;
            report_unknown(name, "priority", PRIORITIES.map(|row| row.0));
            None
        }
    }
}

fn custom(argument: &Field, weight: i32, draft: &mut Draft) -> Option<Named> {
    let members = argument.fields([
        "serviceAntiAffinity",
        "labelPreference",
        "requestedToCapacityRatioArguments",
    ]);
    if !has_one_member(argument, &members) {
        return None;
    }
    let [anti_affinity, preference, ratio] = members;
    if anti_affinity.is_set() {
        let [label] = anti_affinity.fields(["label"]);
        draft.retired.anti_affinity_labels.push(label.qualified_name()?);
        current(Plugin::ServiceAffinity)
    } else if preference.is_set() {
        let [label, presence] = preference.fields(["label", "presence"]);
        let is_present = presence.boolean().unwrap_or(false);
        let label = label.qualified_name()?;
        draft.retired.label_preferences.push(LabelPreference { label, is_present, weight });
        current(Plugin::NodeLabel)
    } else {
        let [shape, resources] = ratio.fields(["shape", "resources"]);
        draft.retired.ratio_resources = resource_args::weighted(&resources);
        let shape = Some(resource_args::shape(&shape)).filter(|shape| !shape.is_empty())?;
        set_shape(&ratio, shape, draft);
        retired(Retired::CapacityRatio)
    }
}

fn set_shape(site: &Field, shape: Vec<ShapePoint>, draft: &mut Draft) {
    if !std::mem::replace(&mut draft.retired.ratio_shape, shape).is_empty() {
        site.error("only one priority can be a RequestedToCapacityRatio");
    }
}
