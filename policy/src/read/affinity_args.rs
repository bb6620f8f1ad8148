//! The arguments of NodeAffinity and InterPodAffinity.

use super::plugin_config::Args;
use crate::InterPodAffinityArgs;
use crate::document::Field;
use crate::selector::{NodeAffinity, NodeTerm, Operator, PreferredNodeTerm, Requirement};

pub fn inter_pod(args: &Args) -> InterPodAffinityArgs {
    let [weight, ignore] =
        args.fields(["hardPodAffinityWeight", "ignorePreferredTermsOfExistingPods"]);
    let default = InterPodAffinityArgs::default();
    InterPodAffinityArgs {
        hard_pod_affinity_weight: weight
            .integer(0..=100)
            .unwrap_or(default.hard_pod_affinity_weight),
        ignore_preferred_terms_of_existing_pods: ignore.boolean().unwrap_or(false),
    }
}

pub fn added(args: &Args) -> NodeAffinity {
    let [affinity] = args.fields(["addedAffinity"]);
    let [required, preferred] = affinity.fields([
        "requiredDuringSchedulingIgnoredDuringExecution",
        "preferredDuringSchedulingIgnoredDuringExecution",
    ]);
    NodeAffinity {
        required: required.is_set().then(|| alternatives(&required)),
        preferred: preferred.items().iter().map(preference).collect(),
    }
}

fn alternatives(selector: &Field) -> Vec<NodeTerm> {
    let [list] = selector.fields(["nodeSelectorTerms"]);
    let terms: Vec<_> = list.items().iter().map(term).collect();
    if terms.is_empty() {
        list.warn("with no terms, no node matches and no pod is placed");
    }
    terms
}

fn preference(item: &Field) -> PreferredNodeTerm {
    let [weight, preference] = item.fields(["weight", "preference"]);
    if !weight.is_set() {
        item.warn("no effect: it has no weight");
    }
    PreferredNodeTerm {
        weight: weight.integer(0..=i32::MAX).unwrap_or(0),
        preference: term(&preference),
    }
}

fn term(field: &Field) -> NodeTerm {
    let [expressions, fields] = field.fields(["matchExpressions", "matchFields"]);
    let (expressions, fields) = (expressions.items(), fields.items());
    if expressions.is_empty() && fields.is_empty() {
        field.warn("an empty term matches no node");
    }
    let on_label = |item: &Field| {
        let requirement = requirement(item)?;
        requirement.flaw().inspect(|flaw| item.error(flaw));
        Some(requirement)
    };
    let on_field = |item: &Field| {
        let alone = NodeTerm { match_fields: vec![requirement(item)?], ..NodeTerm::default() };
        alone.flaw().inspect(|flaw| item.error(flaw));
        alone.match_fields.into_iter().next()
    };
    NodeTerm {
        match_expressions: expressions.iter().filter_map(on_label).collect(),
        match_fields: fields.iter().filter_map(on_field).collect(),
    }
}

fn requirement(item: &Field) -> Option<Requirement> {
    const OPERATORS: [(&str, Operator); 6] = [
        ("In", Operator::In),
        ("NotIn", Operator::NotIn),
        ("Exists", Operator::Exists),
        ("DoesNotExist", Operator::DoesNotExist),
        ("Gt", Operator::Gt),
        ("Lt", Operator::Lt),
    ];
    let [key, operator, values] = item.fields(["key", "operator", "values"]);
    let (key, operator) = (key.qualified_name(), operator.required().one_of(&OPERATORS));
    let values = values.items().iter().map(|it| it.string().unwrap_or_default().into()).collect();
    Some(Requirement { key: key?, operator: operator?, values })
}
