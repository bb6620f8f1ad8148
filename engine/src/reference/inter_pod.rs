//! InterPodAffinity, counted from scratch for each pod.

use berth_policy::InterPodAffinityArgs;
use foldhash::HashMap;

use super::{Host, World};
use crate::model::{AffinityKind, AffinityTerm, Footprint, Labels, Name, Node};
use crate::plugins::inter_pod_affinity::{foreign_weight, normalise};
use crate::reasons::Reasons;

/// A number for each topology key and value.
#[derive(Default)]
struct ByDomain<'a>(HashMap<&'a (Name, Name), i64>);

impl<'a> ByDomain<'a> {
    fn add(&mut self, node: &'a Node, term: &AffinityTerm, amount: i64) {
        if let Some(domain) = node.labels.iter().find(|(key, _)| *key == term.topology_key) {
            *self.0.entry(domain).or_default() += amount;
        }
    }

    fn around(&self, node: &Node) -> i64 {
        node.labels.iter().filter_map(|domain| self.0.get(domain)).sum()
    }
}

pub fn filter<'a>(world: &'a World, pod: &'a Footprint) -> impl Fn(&Node) -> Reasons + use<'a> {
    let required: Vec<_> = terms(pod, AffinityKind::Required).collect();
    let matches_all =
        |other: &Footprint| required.iter().all(|term| own_term_matches(world, term, other));
    let [mut wanted, mut avoided, mut avoided_by] = [(); 3].map(|()| ByDomain::default());
    for (node, other) in world.residents() {
        if matches_all(other) {
            required.iter().for_each(|term| wanted.add(node, term, 1));
        }
        for term in terms(pod, AffinityKind::RequiredAnti)
            .filter(|term| own_term_matches(world, term, other))
        {
            avoided.add(node, term, 1);
        }
        for term in
            terms(other, AffinityKind::RequiredAnti).filter(|term| term_matches(world, term, pod))
        {
            avoided_by.add(node, term, 1);
        }
    }
    let goes_first = wanted.0.is_empty() && matches_all(pod);
    move |node| {
        let is_met = |term: &&AffinityTerm| {
            let domain = node.labels.iter().find(|(key, _)| *key == term.topology_key);
            domain.is_some_and(|domain| goes_first || wanted.0.contains_key(domain))
        };
        if !required.iter().all(is_met) {
            Reasons::POD_AFFINITY
        } else if avoided.around(node) > 0 {
            Reasons::POD_ANTI_AFFINITY
        } else {
            Reasons::EXISTING_ANTI_AFFINITY.when(avoided_by.around(node) > 0)
        }
    }
}

pub fn scores(
    world: &World,
    args: InterPodAffinityArgs,
    pod: &Footprint,
    feasible: &[&Host],
) -> Vec<i64> {
    let preferred = pod.affinity_terms.iter().filter_map(|term| match term.kind {
        AffinityKind::Preferred(weight) => Some((term, weight)),
        _ => None,
    });
    if args.ignore_preferred_terms_of_existing_pods && preferred.clone().next().is_none() {
        return vec![0; feasible.len()];
    }
    let mut sums = ByDomain::default();
    for (node, other) in world.residents() {
        for (term, weight) in
            preferred.clone().filter(|(term, _)| own_term_matches(world, term, other))
        {
            sums.add(node, term, weight.into());
        }
        for term in other.affinity_terms.iter().filter(|term| term_matches(world, term, pod)) {
            sums.add(node, term, foreign_weight(args, term.kind));
        }
    }
    let raws: Vec<_> = feasible.iter().map(|host| sums.around(host.node)).collect();
    let (min, max) =
        (raws.iter().copied().min().unwrap_or(0), raws.iter().copied().max().unwrap_or(0));
    raws.iter().map(|raw| normalise(*raw, min, max)).collect()
}

fn terms(pod: &Footprint, kind: AffinityKind) -> impl Iterator<Item = &AffinityTerm> {
    pod.affinity_terms.iter().filter(move |term| term.kind == kind)
}

/// The incoming pod's namespace selectors are also tried on an empty label set, as in 1.34.
fn own_term_matches(world: &World, term: &AffinityTerm, pod: &Footprint) -> bool {
    term_matches(world, term, pod) || matches_with(term, pod, &Labels::default())
}

fn term_matches(world: &World, term: &AffinityTerm, pod: &Footprint) -> bool {
    matches_with(term, pod, world.namespace_labels(&pod.namespace).unwrap_or(&Labels::default()))
}

fn matches_with(
    AffinityTerm { pods, .. }: &AffinityTerm,
    pod: &Footprint,
    namespace_labels: &Labels,
) -> bool {
    pods.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
        && (pods.namespaces.contains(&pod.namespace)
            || pods
                .namespace_selector
                .as_ref()
                .is_some_and(|selector| selector.matches(namespace_labels)))
}
