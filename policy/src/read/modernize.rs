//! From a draft to a profile: retired plugins take their nearest modern form.

use std::collections::HashSet;

use super::advice;
use super::catalog::{Named, Retired, point_defaults};
use super::draft::{Draft, Enabled};
use crate::ExtensionPoint::*;
use crate::selector::{NodeTerm, PreferredNodeTerm, Requirement};
use crate::{
    DefaultSpread, Dialect, ExtensionPoint, Plugin, Plugins, Profile, SpreadRule, Strategy,
    WhenUnsatisfiable,
};

pub fn into_profile(mut draft: Draft, name: &str) -> Profile {
    restore_needed_steps(&mut draft);
    volume_limits(&mut draft);
    resource_scores(&mut draft);
    selector_spread(&mut draft);
    service_anti_affinity(&mut draft);
    label_preferences(&mut draft);
    scores_with_no_successor(&mut draft);
    retired_filters(&mut draft);
    if draft.dialect < Dialect::V1Beta3 {
        derive_supporting_points(&mut draft);
    }
    let at = |point| {
        let current = draft.at(point).iter().filter_map(|entry| match entry.plugin {
            Named::Current(plugin) if plugin.extends(point) => Some(plugin),
            _ => None,
        });
        current.collect()
    };
    let weight = |plugin| draft.find(Score, plugin).map_or(1, Enabled::weight);
    let plugins = Plugins::from_fn(at, weight);
    let profile = Profile { scheduler_name: name.into(), plugins, args: draft.args };
    advice::on_profile(&profile, &draft.site);
    profile
}

/// Without these steps kube-scheduler fails every pod. Nobody means that.
fn restore_needed_steps(draft: &mut Draft) {
    use Plugin::*;
    let filters = [
        NodePorts,
        NodeResourcesFit,
        VolumeRestrictions,
        VolumeBinding,
        PodTopologySpread,
        InterPodAffinity,
        DynamicResources,
    ];
    let scores = [TaintToleration, PodTopologySpread, InterPodAffinity];
    let dialect = draft.dialect;
    for (step, point, plugins) in [(PreFilter, Filter, &filters[..]), (PreScore, Score, &scores)] {
        for &plugin in plugins {
            let had_step = dialect >= Dialect::V1Beta3
                || point_defaults(dialect, step).iter().any(|it| it.0 == plugin.into());
            let is_missing = draft.has(point, plugin) && !draft.has(step, plugin);
            if dialect != Dialect::Policy && had_step && is_missing {
                draft.site.get("plugins").warn(format!(
                    "{plugin} is on at {point} but off at {step}, which would fail every pod in \
                     kube-scheduler; Berth runs it at both"
                ));
                draft.ensure(step, plugin, 1);
            }
        }
    }
}

fn volume_limits(draft: &mut Draft) {
    // v1 lost these plugins part-way through its life, so today's kube-scheduler refuses the file.
    let warns = draft.dialect >= Dialect::V1;
    for point in [PreFilter, Filter] {
        let mut is_present = draft.has(point, Plugin::NodeVolumeLimits);
        draft.at_mut(point).retain_mut(|entry| match entry.plugin {
            Named::Retired(plugin) if plugin.is_volume_limit() => {
                if let Some(site) = entry.site.as_ref().filter(|_| warns) {
                    site.warn(format!(
                        "{} is retired; NodeVolumeLimits does its work",
                        entry.plugin
                    ));
                }
                entry.plugin = Plugin::NodeVolumeLimits.into();
                !std::mem::replace(&mut is_present, true)
            }
            _ => true,
        });
    }
}

/// The three old resource scores could run together. NodeResourcesFit has one strategy.
fn resource_scores(draft: &mut Draft) {
    let old = &draft.retired;
    let forms = [
        (Retired::LeastAllocated, Strategy::LeastAllocated, old.least_allocated.clone()),
        (Retired::MostAllocated, Strategy::MostAllocated, old.most_allocated.clone()),
        (
            Retired::CapacityRatio,
            Strategy::RequestedToCapacityRatio(old.ratio_shape.clone()),
            old.ratio_resources.clone(),
        ),
    ];
    let are_opposites = old.least_allocated == old.most_allocated;
    let entries = [0, 1, 2].map(|index| draft.take(Score, forms[index].0));
    let enabled: Vec<_> = entries.iter().flatten().collect();
    let Some(last) = enabled.last() else { return };
    let site = draft.site_of(last).clone();
    if draft.has(Score, Plugin::NodeResourcesFit) {
        return site.error(format!("{} cannot score beside NodeResourcesFit", last.plugin));
    }
    if last.plugin == Retired::CapacityRatio.into() && draft.retired.ratio_shape.is_empty() {
        return site.error("RequestedToCapacityRatio needs a shape in its arguments");
    }

    let mut weights = entries.each_ref().map(|entry| entry.as_ref().map_or(0, Enabled::weight));
    if are_opposites {
        // On the same resources the two scores add up to 100, so only their difference ranks.
        let common = weights[0].min(weights[1]);
        weights[0] -= common;
        weights[1] -= common;
    }
    let heaviest = forms.into_iter().zip(weights).max_by_key(|(_, weight)| *weight);
    let outcome = match heaviest.filter(|(_, weight)| *weight > 0) {
        Some(((_, strategy, resources), weight)) => {
            let outcome =
                format!("NodeResourcesFit scores by {} at weight {weight}", strategy.name());
            (draft.args.fit.strategy, draft.args.fit.resources) = (strategy, resources);
            draft.ensure(Score, Plugin::NodeResourcesFit, weight);
            outcome
        }
        None => "they cancel out, so NodeResourcesFit does not score".to_owned(),
    };
    if enabled.len() > 1 {
        let names: Vec<_> = enabled.iter().map(|entry| entry.plugin.name()).collect();
        site.warn(format!("{} can no longer score together; {outcome}", names.join(" and ")));
    } else if last.site.is_some() && draft.dialect != Dialect::Policy {
        site.warn(format!("{} is retired; {outcome}, which is the same", last.plugin));
    }
}

fn selector_spread(draft: &mut Draft) {
    for plugin in [Retired::DefaultPodTopologySpread, Retired::SelectorSpread] {
        let Some(entry) = draft.take(Score, plugin) else { continue };
        if draft.args.default_spread == DefaultSpread::List(Vec::new()) {
            draft.args.default_spread = DefaultSpread::System;
        }
        draft.ensure(Score, Plugin::PodTopologySpread, entry.weight());
        // A Policy's defaults have meant this since 1.20. One that names the score may be older.
        if draft.dialect != Dialect::Policy || entry.site.is_some() {
            let how = "PodTopologySpread's default constraints stand in, with other arithmetic";
            warn_retired(draft, &entry, how);
        }
    }
}

fn service_anti_affinity(draft: &mut Draft) {
    let Some(entry) = draft.take(Score, Plugin::ServiceAffinity) else { return };
    let labels = std::mem::take(&mut draft.retired.anti_affinity_labels);
    if labels.is_empty() {
        return;
    }
    let mut rules = match &draft.args.default_spread {
        DefaultSpread::List(rules) => rules.clone(),
        // Not the zone rule too: under a list, a node that lacks any one key gets no score.
        DefaultSpread::System if draft.has(Score, Plugin::PodTopologySpread) => {
            vec![SpreadRule::soft(SpreadRule::HOSTNAME_KEY, 3)]
        }
        DefaultSpread::System => Vec::new(),
    };
    let is_soft = |rule: &&SpreadRule| rule.when_unsatisfiable == WhenUnsatisfiable::ScheduleAnyway;
    let mut keys: HashSet<_> =
        rules.iter().filter(is_soft).map(|rule| rule.topology_key.clone()).collect();
    let new_labels = labels.iter().filter(|&label| keys.insert(label.clone()));
    rules.extend(new_labels.map(|label| SpreadRule::soft(label, 1)));
    draft.args.default_spread = DefaultSpread::List(rules);
    score_at_least(draft, Plugin::PodTopologySpread, entry.weight());
    warn_retired(draft, &entry, "a default topology spread constraint over each label stands in");
}

fn label_preferences(draft: &mut Draft) {
    let Some(entry) = draft.take(Score, Plugin::NodeLabel) else { return };
    let preferences = std::mem::take(&mut draft.retired.label_preferences);
    if preferences.is_empty() {
        return;
    }
    let terms = preferences.into_iter().map(|it| PreferredNodeTerm {
        weight: it.weight.min(100),
        preference: NodeTerm {
            match_expressions: vec![Requirement::presence(it.label, it.is_present)],
            match_fields: Vec::new(),
        },
    });
    draft.args.added_affinity.preferred.extend(terms);
    score_at_least(draft, Plugin::NodeAffinity, entry.weight());
    let how = "preferred terms in NodeAffinity's addedAffinity stand in for the label preferences";
    warn_retired(draft, &entry, how);
}

fn scores_with_no_successor(draft: &mut Draft) {
    let dropped = [
        (Retired::PreferAvoidPods, "the preferAvoidPods annotation on nodes is ignored"),
        (Retired::ResourceLimits, "containers' limits do not affect placement"),
    ];
    for (plugin, consequence) in dropped {
        if let Some(entry) = draft.take(Score, plugin) {
            warn_retired(draft, &entry, consequence);
        }
    }
}

/// NodeLabel and ServiceAffinity stay as filters, as long as they have something to check.
fn retired_filters(draft: &mut Draft) {
    if draft.args.node_label == Default::default() {
        draft.take(Filter, Plugin::NodeLabel);
    }
    if draft.args.service_affinity_labels.is_empty() {
        draft.take(Filter, Plugin::ServiceAffinity);
    }
    if !draft.has(Filter, Plugin::ServiceAffinity) {
        draft.args.service_affinity_labels.clear();
    }
    let Some(entry) = draft.find(Filter, Plugin::NodeLabel) else {
        draft.args.node_label = Default::default();
        return;
    };
    let labels = &draft.args.node_label;
    let present: HashSet<_> = labels.present_labels.iter().collect();
    if let Some(label) = labels.absent_labels.iter().find(|label| present.contains(label)) {
        draft.site_of(entry).error(format!("the label {label} must be both present and absent"));
    }
}

/// Plugins have gained extension points since these dialects, and pods have gained gates and
/// device claims, which must never be overlooked. So only filters, scores and preemption are taken
/// from the document, and the rest follows from them.
fn derive_supporting_points(draft: &mut Draft) {
    draft.ensure(Filter, Plugin::DynamicResources, 1);
    let is_on = |plugin: Plugin, point: ExtensionPoint| match (plugin, point) {
        (Plugin::SchedulingGates | Plugin::DynamicResources, _) => true,
        (Plugin::DefaultPreemption, _) => draft.has(PostFilter, plugin),
        (_, PreScore | Score) => draft.has(Score, plugin),
        _ => draft.has(Filter, plugin),
    };
    let lists =
        [PreEnqueue, PreFilter, PostFilter, PreScore, Score, Reserve, PreBind].map(|point| {
            let plugins = Plugin::defaults().filter(|&it| it.extends(point) && is_on(it, point));
            let weighted =
                |it: Plugin| (it.into(), draft.find(Score, it).map_or(1, Enabled::weight));
            (point, plugins.map(weighted).map(Enabled::by_default).collect())
        });
    for (point, list) in lists {
        *draft.at_mut(point) = list;
    }
}

fn score_at_least(draft: &mut Draft, plugin: Plugin, weight: i32) {
    let before = draft.take(Score, plugin).map_or(0, |entry| entry.weight());
    draft.ensure(Score, plugin, before.max(weight));
}

fn warn_retired(draft: &Draft, entry: &Enabled, consequence: &str) {
    if entry.site.is_none() && draft.site.report().error_count() > 0 {
        // Remarks on defaults would only bury the errors.
        return;
    }
    let origin = if entry.site.is_none() { ", a default of this version," } else { "" };
    let message = format!("the {} score{origin} is retired; {consequence}", entry.plugin);
    entry.site.as_ref().unwrap_or(&draft.site).warn(message);
}
