//! A whole policy, as text.

use super::facts::{self, Fact, printable};
use crate::document::wording::join;
use crate::{ExtensionPoint, Plugins, Policy};

/// Each profile's extension points in order and its arguments, then the extenders and the backoff.
pub fn describe(policy: &Policy) -> String {
    let mut sections = Vec::new();
    for profile in &policy.profiles {
        let name = printable(&profile.scheduler_name);
        sections.push(section(&format!("Profile {name}"), points(&profile.plugins)));
        let arguments = facts::of_arguments(&profile.args);
        sections.push(section(&format!("Arguments of profile {name}"), rows(arguments)));
    }
    for (index, extender) in policy.extenders.iter().enumerate() {
        sections.push(section(&format!("Extender {index}"), rows(facts::of_extender(extender))));
    }
    sections.push(section("Queue", rows(facts::of_queue(policy))));
    sections.join("\n")
}

type Rows = Vec<(&'static str, String)>;

fn points(plugins: &Plugins) -> Rows {
    let row = |point: ExtensionPoint| {
        let list = match point {
            // No plugin implements these.
            ExtensionPoint::Permit | ExtensionPoint::PostBind => return None,
            ExtensionPoint::Score => {
                join(plugins.score.iter().map(|it| format!("{} {}", it.name, it.weight)))
            }
            _ => join(plugins.at(point)),
        };
        Some((point.name(), if list.is_empty() { "none".to_owned() } else { list }))
    };
    ExtensionPoint::ALL.into_iter().filter_map(row).collect()
}

fn rows(facts: Vec<Fact>) -> Rows {
    facts.into_iter().filter_map(|fact| Some((fact.name, fact.value?))).collect()
}

fn section(title: &str, rows: Rows) -> String {
    let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    let lines = rows.iter().map(|(name, value)| format!("  {name:width$}  {value}\n"));
    format!("{title}\n{}", lines.collect::<String>())
}
