//! The `enabled` and `disabled` lists under `plugins`, as written.

use super::catalog::Named;
use super::draft::Enabled;
use crate::document::Field;
use crate::{Dialect, ExtensionPoint};

const MULTI_POINT: &str = "multiPoint";

#[derive(Default)]
pub struct PluginSet<'a> {
    pub enabled: Vec<Enabled<'a>>,
    /// Each with the place that names it.
    pub disabled: Vec<(Named, Field<'a>)>,
    /// `"*"` is among the disabled.
    pub disables_all: bool,
}

impl PluginSet<'_> {
    pub fn disables(&self, plugin: Named) -> bool {
        self.disables_all || self.disabled.iter().any(|(it, _)| *it == plugin)
    }
}

#[derive(Default)]
pub struct PluginSets<'a> {
    pub multi_point: PluginSet<'a>,
    points: [PluginSet<'a>; ExtensionPoint::ALL.len()],
}

impl<'a> PluginSets<'a> {
    pub fn at(&self, point: ExtensionPoint) -> &PluginSet<'a> {
        &self.points[point as usize]
    }

    pub fn read(plugins: &Field<'a>, dialect: Dialect) -> Self {
        let mut sets = Self::default();
        let mut known = Vec::new();
        for point in ExtensionPoint::ALL {
            if let Some(key) = key_of(point, dialect) {
                known.push(key);
                sets.points[point as usize] = read_set(&plugins.get(key), Some(point), dialect);
            }
        }
        for &(key, point) in folded_points(dialect) {
            known.push(key);
            read_set(&plugins.get(key), Some(point), dialect);
        }
        if dialect >= Dialect::V1Beta2 {
            known.push(MULTI_POINT);
            let multi_point = plugins.get(MULTI_POINT);
            sets.multi_point = read_set(&multi_point, None, dialect);
            if dialect == Dialect::V1Beta2 && multi_point.get("disabled").is_set() {
                let message = "no effect: v1beta2's defaults are disabled point by point";
                multi_point.get("disabled").warn(message);
            }
        }
        plugins.check_keys(&known, |key| {
            let is_newer =
                key == MULTI_POINT || ExtensionPoint::ALL.iter().any(|p| p.name() == key);
            is_newer.then(|| format!("{} has no such extension point", dialect.short_name()))
        });
        sets
    }
}

/// A dialect's key for a point, if it has the point.
fn key_of(point: ExtensionPoint, dialect: Dialect) -> Option<&'static str> {
    match point {
        ExtensionPoint::PreEnqueue if dialect < Dialect::V1Beta2 => None,
        ExtensionPoint::PostFilter if dialect < Dialect::V1Beta1 => None,
        ExtensionPoint::PreScore if dialect <= Dialect::V1Alpha1 => Some("postFilter"),
        _ => Some(point.name()),
    }
}

/// Points that later became part of another. Their names are checked, and then follow that one.
fn folded_points(dialect: Dialect) -> &'static [(&'static str, ExtensionPoint)] {
    const UNRESERVE: (&str, ExtensionPoint) = ("unreserve", ExtensionPoint::Reserve);
    match dialect {
        Dialect::ComponentConfig | Dialect::V1Alpha1 => {
            &[UNRESERVE, ("normalizeScore", ExtensionPoint::Score)]
        }
        Dialect::V1Alpha2 => &[UNRESERVE],
        _ => &[],
    }
}

/// `point` is `None` for `multiPoint`.
fn read_set<'a>(set: &Field<'a>, point: Option<ExtensionPoint>, dialect: Dialect) -> PluginSet<'a> {
    let [enabled, disabled] = set.fields(["enabled", "disabled"]);
    let mut set = PluginSet::default();
    for item in enabled.items() {
        let Some(entry) = read_enabled(&item, point, dialect) else { continue };
        if set.enabled.iter().any(|earlier| earlier.plugin == entry.plugin) {
            item.error(format!("plugin \"{}\" is already enabled in this list", entry.plugin));
        } else {
            set.enabled.push(entry);
        }
    }
    for item in disabled.items() {
        let [name, _weight] = item.fields(["name", "weight"]);
        match name.string() {
            None => item.warn("ignored: it names no plugin"),
            Some("*") => set.disables_all = true,
            Some(text) => match plugin_at(text, point, dialect) {
                Ok(plugin) => set.disabled.push((plugin, name)),
                Err(why) => name.warn(format!("disables nothing: {why}")),
            },
        }
    }
    set
}

fn read_enabled<'a>(
    item: &Field<'a>,
    point: Option<ExtensionPoint>,
    dialect: Dialect,
) -> Option<Enabled<'a>> {
    let [name, weight_field] = item.fields(["name", "weight"]);
    let weight = weight_field.integer(0..=i32::MAX).filter(|&weight| weight > 0);
    let found = match name.required().string()? {
        "*" => Err("\"*\" belongs under disabled; the defaults are enabled already".to_owned()),
        text => plugin_at(text, point, dialect),
    };
    let plugin = found.map_err(|why| name.error(why)).ok()?;
    let scores = point.is_none_or(|point| point == ExtensionPoint::Score)
        && plugin.extends(ExtensionPoint::Score, dialect);
    if weight.is_some_and(|weight| weight > 1) && !scores {
        weight_field.warn("no effect: only a score has a weight");
    }
    Some(Enabled { plugin, weight, site: Some(item.clone()) })
}

fn plugin_at(name: &str, point: Option<ExtensionPoint>, dialect: Dialect) -> Result<Named, String> {
    let plugin = Named::lookup(name, dialect)?;
    match point {
        Some(point) if !plugin.extends(point, dialect) => {
            Err(format!("plugin {name:?} does not extend {point}"))
        }
        _ => Ok(plugin),
    }
}
