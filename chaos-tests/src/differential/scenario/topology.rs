//! The rules that depend on other pods: inter-pod affinity and topology spread.

use serde_json::{Value, json};

use super::{APPS, Dice, NAMESPACES, RACK};
use crate::objects::{HOSTNAME, PREFERRED, REQUIRED, With, ZONE};

const KEYS: [&str; 3] = [HOSTNAME, RACK, ZONE];
const SPREAD_ACTIONS: [&str; 2] = ["DoNotSchedule", "ScheduleAnyway"];

pub(super) fn pod_affinities(dice: &mut Dice, app: &str) -> Value {
    json!({
        "podAffinity": terms(dice, app, 0.15, &KEYS),
        // Barring whole zones would soon leave most pods with nowhere to go.
        "podAntiAffinity": terms(dice, app, 0.12, &[HOSTNAME, HOSTNAME, HOSTNAME, RACK]),
    })
}

fn terms(dice: &mut Dice, app: &str, required_chance: f64, required_keys: &[&str]) -> Value {
    let mut terms = json!({});
    if dice.chance(required_chance) {
        // A resident must match all required affinity terms at once, so they are about one app.
        let other = dice.pick(APPS);
        let target = dice.pick([app, other]);
        terms[REQUIRED] = dice.several(3, |dice| term(dice, target, required_keys)).into();
    }
    if dice.chance(0.2) {
        let weighted = |dice: &mut Dice| {
            let target = dice.pick(APPS);
            json!({"weight": dice.between(1, 100), "podAffinityTerm": term(dice, target, &KEYS)})
        };
        terms[PREFERRED] = dice.several(3, weighted).into();
    }
    terms
}

fn term(dice: &mut Dice, app: &str, keys: &[&str]) -> Value {
    let team = |operator| {
        let requirement = json!({"key": "team", "operator": operator, "values": ["retail"]});
        json!({"matchExpressions": [requirement]})
    };
    let scope = match dice.between(0, 8) {
        0 => json!({"namespaces": dice.sample(NAMESPACES, 1, 2)}),
        1 => json!({"namespaceSelector": {}}),
        2 => json!({"namespaceSelector": team("In")}),
        3 => json!({"namespaceSelector": team("NotIn")}),
        4 => {
            json!({"namespaces": ["lab"], "namespaceSelector": {"matchLabels": {"team": "retail"}}})
        }
        _ => json!({}),
    };
    let mut term = scope.with(json!({
        "topologyKey": dice.pick_from(keys),
        "labelSelector": selector(dice, app),
    }));
    if !term["labelSelector"].is_null() && dice.chance(0.15) {
        term[dice.pick(["matchLabelKeys", "mismatchLabelKeys"])] = json!(["revision"]);
    }
    term
}

pub(super) fn spread_constraints(dice: &mut Dice, app: &str) -> Vec<Value> {
    let mut constraints = spread_rules(dice);
    for constraint in &mut constraints {
        constraint["labelSelector"] = selector(dice, app);
        if !constraint["labelSelector"].is_null() && dice.chance(0.2) {
            constraint["matchLabelKeys"] = json!(["revision"]);
        }
    }
    constraints
}

/// Constraints without selectors, as a profile's defaults are. A key may come once per action.
pub(super) fn spread_rules(dice: &mut Dice) -> Vec<Value> {
    let pairs = KEYS.map(|key| SPREAD_ACTIONS.map(|action| (key, action))).concat();
    let mut rules = Vec::new();
    for (key, action) in dice.sample(pairs, 1, 3) {
        let policies = dice.map(&[
            ("nodeAffinityPolicy", 0.4, &["Honor", "Ignore"]),
            ("nodeTaintsPolicy", 0.4, &["Honor", "Ignore"]),
        ]);
        let mut rule = policies.with(
            json!({"topologyKey": key, "whenUnsatisfiable": action, "maxSkew": dice.between(1, 3)}),
        );
        if action == "DoNotSchedule" && dice.chance(0.3) {
            rule["minDomains"] = dice.between(2, 8).into();
        }
        rules.push(rule);
    }
    rules
}

fn selector(dice: &mut Dice, app: &str) -> Value {
    let apps = [app, dice.pick(APPS)];
    match dice.between(0, 15) {
        0 => Value::Null,
        1 => json!({}),
        2 | 3 => json!({"matchExpressions": [{"key": "app", "operator": "In", "values": apps}]}),
        4 => json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": apps}]}),
        5 => json!({
            "matchLabels": {"app": app},
            "matchExpressions": [
                {"key": "canary", "operator": dice.pick(["Exists", "DoesNotExist"])},
            ],
        }),
        _ => json!({"matchLabels": {"app": app}}),
    }
}
