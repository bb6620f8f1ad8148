//! A profile after its dialect's merge rules, still in the plugin names of its day.

use super::catalog::Named;
use crate::document::Field;
use crate::{
    DefaultSpread, Dialect, ExtensionPoint, FitArgs, Name, PluginArgs, ShapePoint, WeightedResource,
};

pub struct Draft<'a> {
    pub dialect: Dialect,
    /// Where to report on the profile as a whole.
    pub site: Field<'a>,
    pub args: PluginArgs,
    pub retired: RetiredArgs,
    lists: [Vec<Enabled<'a>>; ExtensionPoint::ALL.len()],
}

/// A plugin at an extension point.
#[derive(Clone)]
pub struct Enabled<'a> {
    pub plugin: Named,
    /// `None` when absent or 0, both of which mean 1.
    pub weight: Option<i32>,
    /// Where the document enables it. `None` for a default.
    pub site: Option<Field<'a>>,
}

impl Enabled<'_> {
    pub fn by_default((plugin, weight): (Named, i32)) -> Self {
        Self { plugin, weight: Some(weight), site: None }
    }

    pub fn weight(&self) -> i32 {
        self.weight.unwrap_or(1)
    }
}

/// The arguments of scores that no longer exist.
pub struct RetiredArgs {
    pub least_allocated: Vec<WeightedResource>,
    pub most_allocated: Vec<WeightedResource>,
    pub ratio_resources: Vec<WeightedResource>,
    pub ratio_shape: Vec<ShapePoint>,
    pub label_preferences: Vec<LabelPreference>,
    /// The node labels over which ServiceAffinity spreads a Service's pods.
    pub anti_affinity_labels: Vec<Name>,
}

pub struct LabelPreference {
    pub label: Name,
    pub is_present: bool,
    pub weight: i32,
}

impl<'a> Draft<'a> {
    /// A draft with its dialect's default arguments and no plugins.
    pub fn new(dialect: Dialect, site: Field<'a>) -> Self {
        let mut args = PluginArgs::default();
        if dialect <= Dialect::V1Alpha2 {
            // Default spreading was then a plugin of its own.
            args.default_spread = DefaultSpread::List(Vec::new());
        }
        let resources = FitArgs::default().resources;
        let retired = RetiredArgs {
            least_allocated: resources.clone(),
            most_allocated: resources.clone(),
            ratio_resources: resources,
            ratio_shape: Vec::new(),
            label_preferences: Vec::new(),
            anti_affinity_labels: Vec::new(),
        };
        Self { dialect, site, args, retired, lists: Default::default() }
    }

    pub fn at(&self, point: ExtensionPoint) -> &[Enabled<'a>] {
        &self.lists[point as usize]
    }

    pub fn at_mut(&mut self, point: ExtensionPoint) -> &mut Vec<Enabled<'a>> {
        &mut self.lists[point as usize]
    }

    pub fn find(&self, point: ExtensionPoint, plugin: impl Into<Named>) -> Option<&Enabled<'a>> {
        let plugin = plugin.into();
        self.at(point).iter().find(|entry| entry.plugin == plugin)
    }

    pub fn has(&self, point: ExtensionPoint, plugin: impl Into<Named>) -> bool {
        self.find(point, plugin).is_some()
    }

    /// Appends a plugin that is not there yet.
    pub fn ensure(&mut self, point: ExtensionPoint, plugin: impl Into<Named>, weight: i32) {
        let plugin = plugin.into();
        if !self.has(point, plugin) {
            self.at_mut(point).push(Enabled::by_default((plugin, weight)));
        }
    }

    pub fn take(&mut self, point: ExtensionPoint, plugin: impl Into<Named>) -> Option<Enabled<'a>> {
        let plugin = plugin.into();
        let index = self.at(point).iter().position(|entry| entry.plugin == plugin)?;
        Some(self.at_mut(point).remove(index))
    }

    /// Where to report on an entry.
    pub fn site_of<'s>(&'s self, entry: &'s Enabled<'a>) -> &'s Field<'a> {
        entry.site.as_ref().unwrap_or(&self.site)
    }
}
