//! TaintToleration: hard taints must be tolerated, and soft ones count against a node.

use super::{MAX_SCORE, share_of_max};
use crate::model::{Node, Taint, TaintEffect, Toleration};

pub fn is_tolerated(taint: &Taint, tolerations: &[Toleration]) -> bool {
    tolerations.iter().any(|toleration| {
        toleration.effect.is_none_or(|effect| effect == taint.effect)
            && (toleration.key.is_empty() || toleration.key == taint.key)
            && toleration.value.as_ref().is_none_or(|value| *value == taint.value)
    })
}

pub fn admits(node: &Node, tolerations: &[Toleration]) -> bool {
    let mut hard = node.taints.iter().filter(|taint| taint.effect != TaintEffect::PreferNoSchedule);
    hard.all(|taint| is_tolerated(taint, tolerations))
}

pub fn raw_score(node: &Node, tolerations: &[Toleration]) -> u32 {
    let soft = node.taints.iter().filter(|taint| taint.effect == TaintEffect::PreferNoSchedule);
    soft.filter(|taint| !is_tolerated(taint, tolerations)).count() as u32
}

pub fn normalise(raw: u32, max: u32) -> i64 {
    MAX_SCORE - share_of_max(raw.into(), max.into())
}
