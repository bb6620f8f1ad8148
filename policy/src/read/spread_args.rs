//! The arguments of PodTopologySpread.

use std::collections::HashSet;

use super::plugin_config::Args;
use crate::document::Field;
use crate::{DefaultSpread, Dialect, SpreadRule, WhenUnsatisfiable};

pub fn read(args: &Args, dialect: Dialect) -> DefaultSpread {
    let [kind, constraints] = args.fields(["defaultingType", "defaultConstraints"]);
    let items = constraints.items();
    let mut seen = HashSet::new();
    let unique_rule = |item: &Field| {
        let rule = rule(item)?;
        if !seen.insert((rule.topology_key.clone(), rule.when_unsatisfiable)) {
            item.error("an earlier constraint has the same topologyKey and whenUnsatisfiable");
        }
        Some(rule)
    };
    let rules = items.iter().filter_map(unique_rule).collect();

    let is_list_unless_stated = match dialect {
        Dialect::V1Beta1 => !items.is_empty(),
        _ => dialect < Dialect::V1Beta1,
    };
    let stated = kind.one_of(&[("System", false), ("List", true)]);
    if stated.unwrap_or(is_list_unless_stated) {
        return DefaultSpread::List(rules);
    }
    let is_misspelt = stated.is_none() && kind.string().is_some();
    if !items.is_empty() && !is_misspelt {
        kind.error("must be List when there are defaultConstraints");
    }
    DefaultSpread::System
}

fn rule(item: &Field) -> Option<SpreadRule> {
    const ACTIONS: [(&str, WhenUnsatisfiable); 2] = [
        ("DoNotSchedule", WhenUnsatisfiable::DoNotSchedule),
        ("ScheduleAnyway", WhenUnsatisfiable::ScheduleAnyway),
    ];
    const HONORED: [(&str, bool); 2] = [("Honor", true), ("Ignore", false)];
    let [skew, key, action, min_domains, affinity, taints, selector, label_keys] = item.fields([
        "maxSkew",
        "topologyKey",
        "whenUnsatisfiable",
        "minDomains",
        "nodeAffinityPolicy",
        "nodeTaintsPolicy",
        "labelSelector",
        "matchLabelKeys",
    ]);
    if selector.is_set() {
        selector.error("not allowed: the selector comes from each pod's Services and owner");
    }
    if !label_keys.items().is_empty() {
        label_keys.warn("no effect: the selector comes from each pod's Services and owner");
    }
    let skew = skew.required().integer(1..=i32::MAX);
    let (key, action) = (key.qualified_name(), action.required().one_of(&ACTIONS));
    Some(SpreadRule {
        min_domains: min_domains.integer(0..=i32::MAX).unwrap_or(1).max(1),
        honor_node_affinity: affinity.one_of(&HONORED).unwrap_or(true),
        honor_node_taints: taints.one_of(&HONORED).unwrap_or(false),
        topology_key: key?,
        max_skew: skew?,
        when_unsatisfiable: action?,
    })
}
