//! The shortest `plugins` that the merge rules turn into the given lists.

use serde_json::{Value, json};

use super::map;
use crate::defaults::default_plugins_at;
use crate::{ExtensionPoint, Plugin, Plugins};

pub fn print(plugins: &Plugins) -> Value {
    let is_unused =
        |plugin: &Plugin| ExtensionPoint::ALL.iter().all(|&it| !plugins.at(it).contains(plugin));
    let unused: Vec<_> = Plugin::defaults().filter(is_unused).collect();
    let edits = ExtensionPoint::ALL.map(|point| {
        let mut inherited = default_plugins_at(point);
        inherited.retain(|plugin| !unused.contains(plugin));
        Edit::between(&inherited, &plugins.at(point))
    });

    // Under multiPoint a new weight leaves the plugin in its place. Under score it would move.
    let listed_at_score = &edits[ExtensionPoint::Score as usize].enabled;
    let reweighted = plugins.score.iter().filter(|entry| {
        entry.weight != entry.name.default_weight() && !listed_at_score.contains(&entry.name)
    });
    let multi_point = map([
        ("enabled", reweighted.map(|entry| json!(entry)).collect()),
        ("disabled", unused.iter().map(|plugin| named(plugin.name())).collect()),
    ]);

    let points = ExtensionPoint::ALL.into_iter().zip(&edits).map(|(point, edit)| {
        let entry = |&plugin: &Plugin| match point {
            ExtensionPoint::Score => json!({"name": plugin, "weight": plugins.weight(plugin)}),
            _ => named(plugin.name()),
        };
        let set = map([
            ("enabled", edit.enabled.iter().map(entry).collect()),
            ("disabled", edit.disabled.iter().copied().map(named).collect()),
        ]);
        (point.name(), set)
    });
    map([("multiPoint", multi_point)].into_iter().chain(points))
}

fn named(name: &str) -> Value {
    json!({"name": name})
}

/// The lists to write at one extension point.
struct Edit {
    enabled: Vec<Plugin>,
    disabled: Vec<&'static str>,
}

impl Edit {
    /// Enabling an inherited plugin moves it to the front. Enabling another, or one that is also
    /// disabled, appends it. So the wanted list is split into a front, an untouched middle in
    /// inherited order, and a back, in whichever way takes the fewest entries.
    fn between(inherited: &[Plugin], wanted: &[Plugin]) -> Self {
        let rank = |plugin: &Plugin| inherited.iter().position(|other| other == plugin);
        let ends = 0..=wanted.len();
        let splits = ends.flat_map(|start| (start..=wanted.len()).map(move |end| (start, end)));
        let edits = splits.filter_map(|(start, end)| {
            let kept = &wanted[..end];
            let is_possible = kept.iter().all(|plugin| rank(plugin).is_some())
                && wanted[start..end].iter().map(rank).is_sorted();
            let disabled = inherited.iter().filter(|plugin| !kept.contains(plugin));
            is_possible.then(|| Self {
                enabled: [&wanted[..start], &wanted[end..]].concat(),
                disabled: disabled.map(|plugin| plugin.name()).collect(),
            })
        });
        let from_scratch = || Self { enabled: wanted.to_vec(), disabled: vec!["*"] };
        let shortest = edits.min_by_key(Self::entries);
        shortest.filter(|edit| edit.entries() <= wanted.len() + 1).unwrap_or_else(from_scratch)
    }

    fn entries(&self) -> usize {
        self.enabled.len() + self.disabled.len()
    }
}
