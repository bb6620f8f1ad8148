//! The legacy `Policy`: predicates and priorities, mapped to plugins by table.

mod predicates;
mod priorities;

use super::draft::Draft;
use super::{extenders, modernize};
use crate::document::wording::{did_you_mean, quoted};
use crate::document::{Field, KeyRules, Node};
use crate::problem::Report;
use crate::{Dialect, ExtensionPoint, Plugin, Policy};

pub fn root<'a>(node: &'a Node, report: &'a Report) -> Field<'a> {
    Field::root(node, KeyRules::AnyCase, report)
}

/// Reads a Policy that no configuration points to.
pub fn read_alone(node: &Node, name: &str, report: &Report) -> Policy {
    let root = root(node, report);
    let mut draft = Draft::new(Dialect::Policy, root.clone());
    read_into(&root, &mut draft);
    let profiles = vec![modernize::into_profile(draft, name)];
    let mut policy = Policy { profiles, ..Policy::default() };
    extenders::read(&root.get("extenders"), Dialect::Policy, &mut policy);
    policy
}

/// Reads everything but the extenders, which belong to no profile.
pub fn read_into<'a>(root: &Field<'a>, draft: &mut Draft<'a>) {
    let [predicates, priorities, affinity_weight, check_all, ..] = root.fields([
        "predicates",
        "priorities",
        "hardPodAffinitySymmetricWeight",
        "alwaysCheckAllPredicates",
        "extenders",
        "kind",
        "apiVersion",
    ]);
    draft.ensure(ExtensionPoint::QueueSort, Plugin::PrioritySort, 1);
    draft.ensure(ExtensionPoint::PostFilter, Plugin::DefaultPreemption, 1);
    draft.ensure(ExtensionPoint::Bind, Plugin::DefaultBinder, 1);
    predicates::read(&predicates, draft);
    priorities::read(&priorities, draft);
    read_hard_affinity_weight(&affinity_weight, draft);
    if check_all.boolean() == Some(true) {
        check_all.warn("no effect: a node is reported for the first filter that it fails");
    }
}

/// 0 stood for "not set".
pub fn read_hard_affinity_weight(field: &Field, draft: &mut Draft) {
    if let Some(weight) = field.integer(0..=100).filter(|&weight| weight > 0) {
        draft.args.inter_pod_affinity.hard_pod_affinity_weight = weight;
    }
}

/// Whether a custom entry's `argument` holds exactly one of its members. If not, that is reported.
fn has_one_member(argument: &Field, members: &[Field]) -> bool {
    let count = members.iter().filter(|member| member.is_set()).count();
    if count != 1 {
        argument.error(format!("must hold exactly one kind of argument, not {count}"));
    }
    count == 1
}

fn warn_of_shadowed_argument(argument: &Field, name: &str) {
    if argument.is_set() {
        argument.warn(format!(
            "ignored: {name} is a built-in name; give the entry another for its argument to count"
        ));
    }
}

fn report_unknown<'a>(field: &Field, kind: &str, known: impl IntoIterator<Item = &'a str>) {
    let name = field.string().unwrap_or_default();
    field.error(format!("{kind} type not found for {}{}", quoted(name), did_you_mean(name, known)));
}
