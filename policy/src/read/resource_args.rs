//! The arguments of the plugins that weigh resources.

use std::collections::HashSet;

use super::plugin_config::Args;
use crate::document::Field;
use crate::document::wording::{did_you_mean, quoted};
use crate::{FitArgs, Name, PluginArgs, ShapePoint, Strategy, WeightedResource};

pub fn fit(args: &Args) -> FitArgs {
    let [ignored, groups, scoring] =
        args.fields(["ignoredResources", "ignoredResourceGroups", "scoringStrategy"]);
    let [kind, resources, ratio] =
        scoring.fields(["type", "resources", "requestedToCapacityRatio"]);
    FitArgs {
        ignored_resources: ignored.qualified_names(),
        ignored_resource_groups: groups.items().iter().filter_map(group).collect(),
        strategy: if scoring.is_set() { strategy(&kind, &ratio) } else { Strategy::LeastAllocated },
        resources: weighted(&resources),
    }
}

fn group(field: &Field) -> Option<Name> {
    let name = field.qualified_name()?;
    if name.contains('/') {
        field.error("a resource group is the part before the '/', such as example.com");
    }
    Some(name)
}

fn strategy(kind: &Field, ratio: &Field) -> Strategy {
    let with_shape = Strategy::RequestedToCapacityRatio(Vec::new());
    let all = [&Strategy::LeastAllocated, &Strategy::MostAllocated, &with_shape];
    let [points] = ratio.fields(["shape"]);
    match kind.required().one_of(&all.map(|strategy| (strategy.name(), strategy))) {
        Some(Strategy::RequestedToCapacityRatio(_)) => {
            Strategy::RequestedToCapacityRatio(shape(&points))
        }
        Some(simple) => {
            if ratio.is_set() {
                ratio.warn(format!("no effect: the type is {}", simple.name()));
            }
            simple.clone()
        }
        None => Strategy::LeastAllocated,
    }
}

pub fn shape(list: &Field) -> Vec<ShapePoint> {
    let items = list.items();
    if items.is_empty() {
        list.error("at least one point must be specified");
    }
    let mut points: Vec<ShapePoint> = Vec::new();
    for item in items {
        let [utilization, score] = item.fields(["utilization", "score"]);
        let score = score.integer(0..=10).unwrap_or(0);
        let stated = if utilization.is_set() { utilization.integer(0..=100) } else { Some(0) };
        let Some(percent) = stated else { continue };
        if points.last().is_some_and(|last| last.utilization >= percent) {
            utilization.error("utilization values must be sorted in increasing order");
        }
        points.push(ShapePoint { utilization: percent, score });
    }
    points
}

/// An empty list means cpu and memory.
pub fn weighted(list: &Field) -> Vec<WeightedResource> {
    let resource = |item: &Field| {
        let [name, weight] = item.fields(["name", "weight"]);
        let weight = weight.integer(0..=100).unwrap_or(1).max(1);
        Some(WeightedResource { name: resource_name(&name)?, weight })
    };
    let resources: Vec<_> = list.items().iter().filter_map(resource).collect();
    if resources.is_empty() { FitArgs::default().resources } else { resources }
}

pub fn balanced(args: &Args) -> Vec<Name> {
    let [list] = args.fields(["resources"]);
    let mut seen = HashSet::new();
    let resource = |item: &Field| {
        let [name, weight] = item.fields(["name", "weight"]);
        if weight.integer(i64::MIN..=i64::MAX).is_some_and(|weight| !matches!(weight, 0 | 1)) {
            weight.error("must be 1: balanced resources are not weighted");
        }
        let resource = resource_name(&name)?;
        if !seen.insert(resource.clone()) {
            name.error(format!("{} is listed twice", quoted(&resource)));
        }
        Some(resource)
    };
    let resources: Vec<_> = list.items().iter().filter_map(resource).collect();
    if resources.is_empty() { PluginArgs::default().balanced_resources } else { resources }
}

fn resource_name(field: &Field) -> Option<Name> {
    const BUILT_IN: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
    let name = field.required().string()?;
    let is_scalar = name.contains('/')
        || name.starts_with("hugepages-")
        || name.starts_with("attachable-volumes-");
    if !is_scalar && !BUILT_IN.contains(&name) {
        let hint = did_you_mean(name, BUILT_IN.into_iter().filter(|_| name != "gpu"));
        field.warn(format!("no effect: {} is not a resource that is scored{hint}", quoted(name)));
    }
    Some(name.into())
}
