//! A place in a document: its value, its path, and where to report what is wrong with it.

use super::wording::{did_you_mean, excerpt};
use super::{Entry, Node, Value};
use crate::problem::{Problem, Report};

/// How the schedulers of a dialect's day matched keys.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyRules {
    /// An unknown or repeated key is an error.
    Strict,
    /// It is a warning.
    Lenient,
    /// It is a warning, and case does not matter.
    AnyCase,
}

/// A field that may be absent. Reading one never fails: a bad value is reported and reads as
/// absent, so that the reader goes on and finds the other errors.
#[derive(Clone)]
pub struct Field<'a> {
    /// `None` when absent or null.
    pub(super) node: Option<&'a Node>,
    /// The nearest enclosing line when absent.
    line: u32,
    path: String,
    /// The parent is not a map. That is reported, and its missing children need not be.
    is_orphan: bool,
    rules: KeyRules,
    report: &'a Report,
}

impl<'a> Field<'a> {
    pub fn root(node: &'a Node, rules: KeyRules, report: &'a Report) -> Self {
        let path = String::new();
        Self { node: Some(node), line: node.line, path, is_orphan: false, rules, report }
    }

    pub fn with_rules(self, rules: KeyRules) -> Self {
        Self { rules, ..self }
    }

    pub fn is_set(&self) -> bool {
        self.node.is_some()
    }

    pub fn report(&self) -> &'a Report {
        self.report
    }

    /// The same place, read as if it held nothing.
    pub fn emptied(self) -> Self {
        Self { node: None, ..self }
    }

    /// The value of a key, with no check of the other keys.
    pub fn get(&self, key: &str) -> Self {
        let entry = self.entries().iter().rfind(|entry| self.is_key(entry, key));
        let value = entry.map(|entry| &*entry.value);
        self.child(value, entry.map_or(self.line, |entry| entry.line), self.path_to(key))
    }

    /// The values of a map that has only these keys.
    pub fn fields<const N: usize>(&self, keys: [&str; N]) -> [Self; N] {
        self.check_keys(&keys, |_| None);
        keys.map(|key| self.get(key))
    }

    /// Reports unknown and repeated keys. `explain` may know better than a spelling suggestion.
    pub fn check_keys(&self, known: &[&str], explain: impl Fn(&str) -> Option<String>) {
        if self.is_other_than_map() {
            return self.mismatch("a map");
        }
        let mut seen = vec![false; known.len()];
        for entry in self.entries().iter().take_while(|_| !self.report.is_overwhelmed()) {
            let (message, consequence) = match known.iter().position(|key| self.is_key(entry, key))
            {
                Some(index) if !std::mem::replace(&mut seen[index], true) => continue,
                Some(_) => ("duplicate field".to_owned(), "the last one counts"),
                None => {
                    let hint = explain(&entry.key).map(|why| format!("; {why}"));
                    let hint = hint.unwrap_or_else(|| did_you_mean(&entry.key, known.to_vec()));
                    (format!("unknown field{hint}"), "ignored")
                }
            };
            let stray = self.child(None, entry.line, self.path_to(&excerpt(&entry.key)));
            match self.rules {
                KeyRules::Strict => stray.error(message),
                _ => stray.warn(format!("{consequence}: {message}")),
            }
        }
    }

    pub fn items(&self) -> Vec<Self> {
        let item = |(index, node): (usize, &'a std::rc::Rc<Node>)| Self {
            is_orphan: false,
            ..self.child(Some(node), node.line, format!("{}[{index}]", self.path))
        };
        match self.node.map(|node| &node.value) {
            Some(Value::List(items)) => items.iter().enumerate().map(item).collect(),
            Some(_) => {
                self.mismatch("a list");
                Vec::new()
            }
            None => Vec::new(),
        }
    }

    /// Reports the field if it is absent or an empty string.
    pub fn required(&self) -> &Self {
        if self.node.is_none_or(|node| node.text() == Some("")) && !self.is_orphan {
            self.error("required");
        }
        self
    }

    pub fn error(&self, message: impl Into<String>) {
        self.report.error(self.problem(message.into()));
    }

    pub fn warn(&self, message: impl Into<String>) {
        self.report.warn(self.problem(message.into()));
    }

    /// Names the kind of value found and never the value, which could be a secret out of place.
    pub(super) fn mismatch(&self, expected: &str) {
        let found = match self.node.map(|node| &node.value) {
            Some(Value::Map(_)) if expected == "a list" => "a map; start each item with \"- \"",
            Some(Value::Map(_)) => "a map",
            Some(Value::List(_)) => "a list",
            _ => "a single value",
        };
        self.error(format!("must be {expected}, not {found}"));
    }

    fn problem(&self, message: String) -> Problem {
        Problem { line: Some(self.line), path: self.path.clone(), message }
    }

    fn child(&self, node: Option<&'a Node>, line: u32, path: String) -> Self {
        let node = node.filter(|node| !matches!(node.value, Value::Null));
        Self { node, line, path, is_orphan: self.is_orphan || self.is_other_than_map(), ..*self }
    }

    fn is_other_than_map(&self) -> bool {
        self.node.is_some_and(|node| !matches!(node.value, Value::Map(_)))
    }

    fn entries(&self) -> &'a [Entry] {
        self.node.map_or(&[], Node::entries)
    }

    fn is_key(&self, entry: &Entry, key: &str) -> bool {
        match self.rules {
            KeyRules::AnyCase => entry.key.eq_ignore_ascii_case(key),
            _ => &*entry.key == key,
        }
    }

    fn path_to(&self, key: &str) -> String {
        if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) }
    }
}
