//! Scheduler profiles: which plugins run, in what order, and with what arguments.

use serde_json::{Value, json};

use super::{Dice, GPU, HUGE_PAGES, NIC, Scenario, nodes, topology};

const FILTERS: [&str; 8] = [
    "NodeUnschedulable",
    "NodeName",
    "TaintToleration",
    "NodeAffinity",
    "NodePorts",
    "NodeResourcesFit",
    "PodTopologySpread",
    "InterPodAffinity",
];
const SCORERS: [&str; 7] = [
    "TaintToleration",
    "NodeAffinity",
    "NodeResourcesFit",
    "PodTopologySpread",
    "InterPodAffinity",
    "NodeResourcesBalancedAllocation",
    "ImageLocality",
];

impl Scenario {
    /// Some scorer always remains: with none, kube-scheduler stops at the first feasible node,
    /// and its log does not show the others.
    pub fn profile(&mut self) -> Value {
        let dice = &mut self.dice;
        json!({"plugins": plugins(dice), "pluginConfig": arguments(dice)})
    }
}

fn plugins(dice: &mut Dice) -> Value {
    let everything = named(["*"]);
    let mut filters = FILTERS.to_vec();
    let mut scorers = SCORERS.to_vec();
    let multi_point = match dice.between(0, 5) {
        0 => {
            let mut all = [&FILTERS[..], &SCORERS, &["PrioritySort", "DefaultBinder"]].concat();
            all.sort_unstable();
            all.dedup();
            let count = all.len();
            let shuffled = dice.sample(all, count, count);
            json!({"disabled": everything, "enabled": weighted(dice, shuffled)})
        }
        1 => {
            // A filter or scorer that is enabled without its first phase fails every pod.
            let dropped = dice.pick(FILTERS);
            filters.retain(|name| *name != dropped);
            scorers.retain(|name| *name != dropped);
            json!({"disabled": named([dropped])})
        }
        2 => {
            let reweighted = dice.sample(SCORERS, 1, 3);
            json!({"enabled": weighted(dice, reweighted)})
        }
        _ => json!({}),
    };
    let filter = match dice.between(0, 5) {
        0 => json!({"disabled": everything, "enabled": named(dice.sample(filters, 6, 8))}),
        1 => json!({"enabled": named(dice.sample(filters, 1, 4))}),
        // One that is in both lists moves to the back.
        2 => json!({
            "disabled": named(dice.sample(FILTERS, 1, 2)),
            "enabled": named(dice.sample(filters, 0, 4)),
        }),
        _ => json!({}),
    };
    let (disabled, enabled) = match dice.between(0, 5) {
        0 => (everything, dice.sample(scorers, 2, 6)),
        1 => (named(dice.sample(SCORERS, 1, 2)), dice.subset(scorers, 0.3)),
        _ => (json!([]), dice.subset(scorers, 0.3)),
    };
    let score = json!({"disabled": disabled, "enabled": weighted(dice, enabled)});
    json!({"multiPoint": multi_point, "filter": filter, "score": score})
}

fn named<'a>(names: impl IntoIterator<Item = &'a str>) -> Value {
    names.into_iter().map(|name| json!({"name": name})).collect()
}

/// A weight of 0 stands for 1, and not for the plugin's default.
fn weighted(dice: &mut Dice, names: Vec<&str>) -> Value {
    let entry = |name| match SCORERS.contains(&name) {
        true => json!({"name": name, "weight": dice.between(0, 9)}),
        false => json!({"name": name}),
    };
    names.into_iter().map(entry).collect()
}

fn arguments(dice: &mut Dice) -> Vec<Value> {
    let balanced = resource_names(dice).into_iter().map(|name| json!({"name": name, "weight": 1}));
    let default_constraints = if dice.chance(0.8) { topology::spread_rules(dice) } else { vec![] };
    let options = [
        ("NodeResourcesFit", 0.9, fit_arguments(dice)),
        ("NodeResourcesBalancedAllocation", 0.5, json!({"resources": Value::from_iter(balanced)})),
        ("NodeAffinity", 0.35, json!({"addedAffinity": nodes::node_affinity(dice, 0.5, 0.7)})),
        (
            "PodTopologySpread",
            0.4,
            json!({"defaultingType": "List", "defaultConstraints": default_constraints}),
        ),
        (
            "InterPodAffinity",
            0.6,
            json!({
                "hardPodAffinityWeight": dice.pick([0, 1, 30, 100]),
                "ignorePreferredTermsOfExistingPods": dice.chance(0.4),
            }),
        ),
    ];
    let chosen = options.into_iter().filter(|(_, probability, _)| dice.chance(*probability));
    chosen.map(|(name, _, args)| json!({"name": name, "args": args})).collect()
}

fn fit_arguments(dice: &mut Dice) -> Value {
    let kind = dice.pick(["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"]);
    let names = resource_names(dice).into_iter();
    let resources: Value =
        names.map(|name| json!({"name": name, "weight": dice.between(1, 5)})).collect();
    let mut strategy = json!({"type": kind, "resources": resources});
    if kind == "RequestedToCapacityRatio" {
        let mut utilizations = dice.sample([0, 15, 35, 70, 100], 2, 4);
        utilizations.sort_unstable();
        let point = |at| json!({"utilization": at, "score": dice.between(0, 10)});
        let shape: Value = utilizations.into_iter().map(point).collect();
        strategy["requestedToCapacityRatio"] = json!({"shape": shape});
    }
    json!({
        "scoringStrategy": strategy,
        // Only extended resources can be ignored, so naming huge pages must change nothing.
        "ignoredResources": dice.subset([GPU, HUGE_PAGES], 0.2),
        "ignoredResourceGroups": dice.subset(["vendor.example"], 0.25),
    })
}

fn resource_names(dice: &mut Dice) -> Vec<&'static str> {
    let mut names = dice.sample(["cpu", "memory"], 2, 2);
    names.extend(dice.sample(["ephemeral-storage", GPU, NIC, HUGE_PAGES], 0, 3));
    names
}
