//! NodeResourcesBalancedAllocation: favours nodes whose resources end up equally used.
//!
//! The order of the float operations is upstream's, since the result is truncated.

use smallvec::SmallVec;

use super::MAX_SCORE;
use super::node_resources_fit::is_scored;
use crate::model::{Load, Node, Resource, Resources};

/// A pod that requests none of the resources is not scored.
pub fn applies(resources: &[Resource], requests: &Resources) -> bool {
    resources.iter().any(|resource| requests.get(resource) > 0)
}

pub fn score(resources: &[Resource], node: &Node, load: &Load, requests: &Resources) -> i64 {
    if !applies(resources, requests) {
        return 0;
    }
    let fraction = |resource: &Resource| {
        let capacity = node.allocatable.get(resource);
        let used = load.requested.get(resource).saturating_add(requests.get(resource));
        (capacity > 0 && is_scored(resource, requests))
            .then(|| (used as f64 / capacity as f64).min(1.0))
    };
    let fractions: SmallVec<[f64; 4]> = resources.iter().filter_map(fraction).collect();
    let deviation = match fractions[..] {
        [] | [_] => 0.0,
        [a, b] => ((a - b) / 2.0).abs(),
        _ => {
            let count = fractions.len() as f64;
            let mean = fractions.iter().sum::<f64>() / count;
            (fractions.iter().map(|f| (f - mean) * (f - mean)).sum::<f64>() / count).sqrt()
        }
    };
    ((1.0 - deviation) * MAX_SCORE as f64) as i64
}
