//! What changes between two policies.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::facts::{self, Fact, printable};
use crate::document::wording::join;
use crate::{Extender, ExtensionPoint, Name, Plugin, Plugins, Policy, Profile};

/// One change. With only `new` something was added, and with only `old` something was removed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Difference {
    /// `None` for what all profiles share, and for the list of profiles itself.
    pub profile: Option<Name>,
    /// Such as `filter`, `score.ImageLocality` or `NodeResourcesFit.scoringStrategy.type`.
    pub subject: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, change) = match (&self.old, &self.new) {
            (Some(old), Some(new)) => ('~', format!("{old} -> {new}")),
            (Some(old), None) => ('-', old.clone()),
            (None, new) => ('+', new.clone().unwrap_or_default()),
        };
        write!(f, "{sign} ")?;
        if let Some(profile) = &self.profile {
            write!(f, "[{}] ", printable(profile))?;
        }
        write!(f, "{}: {change}", self.subject)
    }
}

/// Profiles are matched by name and extenders by position. One that is new is followed by how it
/// differs from the defaults.
pub fn diff(old: &Policy, new: &Policy) -> Vec<Difference> {
    let mut changes = Changes::default();
    let names = |policy: &Policy| -> Vec<_> {
        policy.profiles.iter().map(|profile| printable(&profile.scheduler_name)).collect()
    };
    changes.members("profiles", &names(old), &names(new));
    changes.order("profiles", &names(old), &names(new));
    for profile in &new.profiles {
        let name = &profile.scheduler_name;
        let before = match old.profile_index(name) {
            Some(index) => &old.profiles[index],
            None => &Profile::with_defaults(name),
        };
        changes.profile = Some(name.clone());
        changes.plugins(&before.plugins, &profile.plugins);
        changes.facts("", facts::of_arguments(&before.args), facts::of_arguments(&profile.args));
    }
    changes.profile = None;
    for index in 0..old.extenders.len().max(new.extenders.len()) {
        changes.extender(index, old.extenders.get(index), new.extenders.get(index));
    }
    changes.facts("", facts::of_queue(old), facts::of_queue(new));
    changes.list
}

#[derive(Default)]
struct Changes {
    /// The profile being compared.
    profile: Option<Name>,
    list: Vec<Difference>,
}

impl Changes {
    fn note(&mut self, subject: &str, old: Option<String>, new: Option<String>) {
        if old != new {
            let (profile, subject) = (self.profile.clone(), subject.to_owned());
            self.list.push(Difference { profile, subject, old, new });
        }
    }

    fn members<T: PartialEq + ToString>(&mut self, subject: &str, old: &[T], new: &[T]) {
        for removed in old.iter().filter(|item| !new.contains(item)) {
            self.note(subject, Some(removed.to_string()), None);
        }
        for added in new.iter().filter(|item| !old.contains(item)) {
            self.note(subject, None, Some(added.to_string()));
        }
    }

    /// Only a change among the items that both lists have counts as one of order.
    fn order<T: PartialEq + fmt::Display>(&mut self, subject: &str, old: &[T], new: &[T]) {
        let shared = |list: &[T], other: &[T]| join(list.iter().filter(|it| other.contains(it)));
        self.note(&format!("{subject} order"), Some(shared(old, new)), Some(shared(new, old)));
    }

    fn plugins(&mut self, old: &Plugins, new: &Plugins) {
        for point in ExtensionPoint::ALL {
            if point == ExtensionPoint::Score {
                self.weights(old, new);
            } else {
                self.members(point.name(), &old.at(point), &new.at(point));
            }
            self.order(point.name(), &old.at(point), &new.at(point));
        }
    }

    fn weights(&mut self, old: &Plugins, new: &Plugins) {
        for plugin in Plugin::ALL {
            let weight = |plugins: &Plugins| {
                let entry = plugins.score.iter().find(|entry| entry.name == plugin);
                entry.map(|entry| format!("weight {}", entry.weight))
            };
            self.note(&format!("score.{plugin}"), weight(old), weight(new));
        }
    }

    fn extender(&mut self, index: usize, old: Option<&Extender>, new: Option<&Extender>) {
        let subject = format!("extenders[{index}]");
        let url = |extender: &Extender| {
            let first = facts::of_extender(extender).into_iter().next();
            first.and_then(|fact| fact.value).unwrap_or_else(|| "no URL".to_owned())
        };
        if old.is_none() || new.is_none() {
            self.note(&subject, old.map(url), new.map(url));
        }
        if let Some(new) = new {
            let blank = Extender { url_prefix: new.url_prefix.clone(), ..Extender::default() };
            let before = facts::of_extender(old.unwrap_or(&blank));
            self.facts(&format!("{subject}."), before, facts::of_extender(new));
        }
    }

    fn facts(&mut self, prefix: &str, old: Vec<Fact>, new: Vec<Fact>) {
        for (old, new) in old.into_iter().zip(new).filter(|(old, new)| old != new) {
            let is_secret_change = old.value == new.value;
            let mark = if is_secret_change { ", changed" } else { "" };
            let value = new.value.map(|value| value + mark);
            self.note(&format!("{prefix}{}", new.name), old.value, value);
        }
    }
}
