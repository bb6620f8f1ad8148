//! YAML and JSON text as a tree that remembers its lines, and a typed cursor over that tree.
//!
//! Serde would stop at the first error, and cannot vary its strictness with a document's own
//! `apiVersion`. Scalars stay text until a reader asks for a type, so `no` can be a label value.

mod field;
mod load;
mod scalar;
pub mod wording;

use std::rc::Rc;

pub use field::{Field, KeyRules};
pub use load::{Loader, MAX_DOCUMENT_BYTES};

pub struct Node {
    pub line: u32,
    pub value: Value,
}

pub enum Value {
    Null,
    Scalar {
        text: String,
        style: Style,
    },
    List(Vec<Rc<Node>>),
    /// In the order written, repeated keys included.
    Map(Vec<Entry>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Unquoted, so it may be a number or a boolean.
    Plain,
    /// A `|` block: its lines are lines of the file.
    Literal,
    Quoted,
}

#[derive(Clone)]
pub struct Entry {
    pub key: Rc<str>,
    pub line: u32,
    pub value: Rc<Node>,
}

impl Node {
    pub fn entries(&self) -> &[Entry] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn get(&self, key: &str) -> Option<&Rc<Node>> {
        self.entries().iter().rfind(|entry| &*entry.key == key).map(|entry| &entry.value)
    }

    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    pub fn text_at(&self, key: &str) -> Option<&str> {
        self.get(key)?.text()
    }
}
