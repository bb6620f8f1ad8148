//! kube-scheduler's rules for merging a profile's plugin lists with the defaults.

use super::catalog::{Named, Retired, multi_point_defaults, point_defaults};
use super::draft::{Draft, Enabled};
use super::plugin_sets::{PluginSet, PluginSets};
use crate::document::Field;
use crate::{Dialect, ExtensionPoint, Plugin};

/// Fills a draft's extension points from a profile's `plugins`.
pub fn read_plugins<'a>(plugins: &Field<'a>, draft: &mut Draft<'a>) {
    let dialect = draft.dialect;
    let errors_before = plugins.report().error_count();
    let sets = PluginSets::read(plugins, dialect);
    let names_are_sound = plugins.report().error_count() == errors_before;

    let multi_point = merge(None, &sets.multi_point, dialect);
    for point in ExtensionPoint::ALL {
        let set = sets.at(point);
        let own = merge(Some(point), set, dialect);
        let shared = multi_point
            .iter()
            .filter(|entry| entry.plugin.extends(point, dialect) && !set.disables(entry.plugin));
        *draft.at_mut(point) = expand(own, shared.cloned().collect());
    }

    let needed = [
        (ExtensionPoint::QueueSort, Plugin::PrioritySort),
        (ExtensionPoint::Bind, Plugin::DefaultBinder),
    ];
    for (point, plugin) in needed {
        if names_are_sound && draft.at(point).is_empty() {
            plugins.get(point.name()).error(format!("a profile needs {plugin} at {point}"));
        }
    }
    warn_of_dropped_weights(draft, &multi_point);
    warn_of_idle_disabling(&sets, draft);
}

/// Only filters and scores are looked at. The other points merely support them, and files name a
/// plugin at all of those to be safe.
fn warn_of_idle_disabling(sets: &PluginSets, draft: &Draft) {
    use ExtensionPoint::{Filter, Score};
    let dialect = draft.dialect;
    let mut shared: Vec<_> = multi_point_defaults(dialect).into_iter().map(|it| it.0).collect();
    shared.extend(sets.multi_point.enabled.iter().map(|entry| entry.plugin));
    let mut lists = Vec::from([Filter, Score].map(|it| (sets.at(it), point_defaults(dialect, it))));
    if dialect >= Dialect::V1Beta3 {
        lists.push((&sets.multi_point, Vec::new()));
    }
    for (set, defaults) in lists.iter().filter(|(set, _)| !set.disables_all) {
        for (plugin, site) in &set.disabled {
            let is_there = shared.contains(plugin) || defaults.iter().any(|it| it.0 == *plugin);
            // Disabling and enabling is the usual way to set a weight.
            if is_there || set.enabled.iter().any(|entry| entry.plugin == *plugin) {
                continue;
            }
            let namesake: Option<Named> = match plugin {
                // These were defaults of kube-scheduler's, though not of Berth's tables.
                Named::Retired(retired) if retired.is_volume_limit() => continue,
                Named::Retired(Retired::SelectorSpread) => Some(Plugin::PodTopologySpread.into()),
                Named::Current(Plugin::NodeResourcesFit) => Some(Retired::LeastAllocated.into()),
                _ => None,
            };
            let hint = match namesake {
                // The author has covered both names, and gets what was meant.
                Some(other) if !draft.has(Score, other) => continue,
                Some(other) => format!("; {other} does that scoring"),
                None => String::new(),
            };
            let version = dialect.short_name();
            site.warn(format!("disables nothing: {plugin} is not on here in {version}{hint}"));
        }
    }
}

/// Applies one list's `disabled` and `enabled` to its defaults. `None` is `multiPoint`.
fn merge<'a>(
    point: Option<ExtensionPoint>,
    set: &PluginSet<'a>,
    dialect: Dialect,
) -> Vec<Enabled<'a>> {
    let defaults = match point {
        Some(point) => point_defaults(dialect, point),
        None => multi_point_defaults(dialect),
    };
    let surviving = defaults.into_iter().filter(|(plugin, _)| !set.disables(*plugin));
    let mut list: Vec<_> = surviving.map(Enabled::by_default).collect();
    for entry in &set.enabled {
        let Some(default) = list.iter_mut().find(|other| other.plugin == entry.plugin) else {
            list.push(entry.clone());
            continue;
        };
        // VolumeBinding's score is a default only in Berth's tables.
        let is_opt_in =
            point == Some(ExtensionPoint::Score) && entry.plugin == Plugin::VolumeBinding.into();
        if let Some(site) = entry.site.as_ref().filter(|_| dialect < Dialect::V1Beta2 && !is_opt_in)
        {
            site.error(format!(
                "plugin \"{}\" is already registered by default; in {}, list it under disabled too",
                entry.plugin,
                dialect.short_name()
            ));
        }
        *default = entry.clone();
    }
    list
}

/// A point's own entries that override `multiPoint`, the rest of `multiPoint`, then its other own.
fn expand<'a>(own: Vec<Enabled<'a>>, mut shared: Vec<Enabled<'a>>) -> Vec<Enabled<'a>> {
    let holds = |list: &[Enabled], entry: &Enabled| list.iter().any(|it| it.plugin == entry.plugin);
    let (overriding, added): (Vec<_>, Vec<_>) = own.into_iter().partition(|it| holds(&shared, it));
    shared.retain(|entry| !holds(&overriding, entry));
    [overriding, shared, added].concat()
}

/// An entry with no weight means 1, not "as before", which surprises nearly everyone.
fn warn_of_dropped_weights(draft: &Draft, multi_point: &[Enabled]) {
    let mut defaults = multi_point_defaults(draft.dialect);
    defaults.extend(point_defaults(draft.dialect, ExtensionPoint::Score));
    for entry in draft.at(ExtensionPoint::Score).iter().filter(|entry| entry.weight.is_none()) {
        let plugin = entry.plugin;
        let shared = multi_point.iter().find(|it| it.plugin == plugin).and_then(|it| it.weight);
        let default = defaults.iter().find(|it| it.0 == plugin).map(|it| it.1);
        if let Some(before) = shared.or(default).filter(|&weight| weight > 1) {
            draft.site_of(entry).warn(format!(
                "{plugin} is enabled without a weight, so its weight drops from {before} to 1; \
                 add `weight: {before}` to keep it"
            ));
        }
    }
}
