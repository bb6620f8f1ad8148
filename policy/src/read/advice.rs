//! Warnings about valid profiles that will not do what their authors expect.

use crate::document::Field;
use crate::{DefaultSpread, Plugin, Profile, SpreadRule, Strategy, WhenUnsatisfiable};

/// A replica on a node costs that node about 50 points of spreading, and a pod that takes a
/// twentieth of the node earns it 5 of packing.
const PACKING_WEIGHT_TO_MATCH_SPREADING: i64 = 10;

pub fn on_profile(profile: &Profile, site: &Field) {
    let packing = profile.plugins.weight(Plugin::NodeResourcesFit);
    let spreading = profile.plugins.weight(Plugin::PodTopologySpread);
    let is_outweighed = packing > 0 && packing <= spreading * PACKING_WEIGHT_TO_MATCH_SPREADING;
    let strategy = &profile.args.fit.strategy;
    if is_outweighed && packs(strategy) && spreads_over_nodes(&profile.args.default_spread) {
        site.warn(format!(
            "default spreading (PodTopologySpread, weight {spreading}) outweighs {} (weight \
             {packing}), so a workload's replicas still go to different nodes; to pack them, give \
             PodTopologySpread `defaultingType: List` with no constraint on the hostname",
            strategy.name()
        ));
    }
    if !profile.plugins.filter.contains(&Plugin::NodeResourcesFit) {
        site.warn("NodeResourcesFit does not filter, so pods can be sent to nodes that are full");
    }
}

fn packs(strategy: &Strategy) -> bool {
    match strategy {
        Strategy::LeastAllocated => false,
        Strategy::MostAllocated => true,
        Strategy::RequestedToCapacityRatio(shape) => {
            shape.first().zip(shape.last()).is_some_and(|(first, last)| first.score < last.score)
        }
    }
}

fn spreads_over_nodes(spread: &DefaultSpread) -> bool {
    match spread {
        DefaultSpread::System => true,
        DefaultSpread::List(rules) => rules.iter().any(|rule| {
            rule.topology_key == SpreadRule::HOSTNAME_KEY
                && rule.when_unsatisfiable == WhenUnsatisfiable::ScheduleAnyway
        }),
    }
}
