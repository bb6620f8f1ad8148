//! Finds the objects in a JSON text, whatever lists they are wrapped in.

use berth_engine::model::Name;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::contents::{Contents, Kind};
use super::{BYTE_ORDER_MARK, Snapshot, SnapshotError};
use crate::manifest::lenient::{lenient, or_default};
use crate::manifest::{DecodeError, decode};

/// Real dumps nest lists two deep. Each level reads its text again.
const MAX_LIST_DEPTH: usize = 8;

/// What must be known before an object can be decoded. `kind` may follow `spec` or `items`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a Kubernetes object")]
struct Outline<'a> {
    #[serde(deserialize_with = "or_default")]
    api_version: Name,
    #[serde(deserialize_with = "or_default")]
    kind: Name,
    #[serde(borrow)]
    items: Option<&'a RawValue>,
}

lenient! {
    struct Named {
        metadata: Names,
    }

    struct Names {
        namespace: Name,
        name: Name,
    }
}

pub(super) fn read(text: &str) -> Result<Snapshot, SnapshotError> {
    let is_padding = |c: char| c.is_whitespace() || c == BYTE_ORDER_MARK;
    let mut reader = Reader { text, contents: Contents::default() };
    let mut rest = text.trim_start_matches(is_padding);
    if rest.is_empty() {
        return Err(SnapshotError::Empty);
    }
    while !rest.is_empty() {
        let value = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(rest));
        let value = value.map_err(|error| {
            let error = DecodeError::new(None, &error);
            let line = reader.line_of(rest) + error.line - 1;
            SnapshotError::Json { line, problem: error.problem }
        })?;
        reader.read_value(value.get(), &Outline::default(), 0)?;
        rest = rest[value.get().len()..].trim_start_matches(is_padding);
    }
    Ok(reader.contents.into_snapshot())
}

struct Reader<'a> {
    text: &'a str,
    contents: Contents,
}

impl Reader<'_> {
    /// `implied` is the type that the enclosing list gives to items that state none.
    fn read_value(
        &mut self,
        json: &str,
        implied: &Outline<'_>,
        depth: usize,
    ) -> Result<(), SnapshotError> {
        if json == "null" {
            return Ok(());
        }
        if json.starts_with('[') {
            return self.read_items(json, implied, depth);
        }
        let mut outline: Outline =
            decode(json).map_err(|error| self.bad_field(json, "", &error))?;
        if outline.kind.is_empty() {
            outline.kind = implied.kind.clone();
            if outline.api_version.is_empty() {
                outline.api_version = implied.api_version.clone();
            }
        }
        // A list of a kind that is not read may be a custom resource, with anything for items.
        let is_read =
            |kind: &&str| kind.is_empty() || Kind::of(&outline.api_version, kind).is_some();
        let item_kind = outline.kind.strip_suffix("List").filter(is_read);
        if item_kind.is_some() || (outline.kind.is_empty() && outline.items.is_some()) {
            let kind = item_kind.unwrap_or_default().into();
            let implied = Outline { api_version: outline.api_version, kind, items: None };
            let items = outline.items.map_or("[]", RawValue::get);
            return self.read_items(items, &implied, depth);
        }
        if outline.kind.is_empty() {
            return Err(self.error(json, "", 1, "kind: missing".into()));
        }
        let Some(kind) = Kind::of(&outline.api_version, &outline.kind) else { return Ok(()) };
        self.contents.add(kind, json).map_err(|error| self.bad_field(json, &outline.kind, &error))
    }

    fn read_items(
        &mut self,
        json: &str,
        implied: &Outline<'_>,
        depth: usize,
    ) -> Result<(), SnapshotError> {
        let items: Vec<&RawValue> =
            decode(json).map_err(|error| self.error(json, "List", 1, format!("items: {error}")))?;
        if depth >= MAX_LIST_DEPTH && !items.is_empty() {
            let problem = format!("lists are nested more than {MAX_LIST_DEPTH} deep");
            return Err(self.error(json, "List", 1, problem));
        }
        items.iter().try_for_each(|item| self.read_value(item.get(), implied, depth + 1))
    }

    fn bad_field(&self, json: &str, kind: &str, error: &DecodeError) -> SnapshotError {
        self.error(json, kind, error.line, error.to_string())
    }

    fn error(&self, json: &str, kind: &str, line_within: usize, problem: String) -> SnapshotError {
        let Names { namespace, name } = decode::<Named>(json).unwrap_or_default().metadata;
        let kind = if kind.is_empty() { "object" } else { kind };
        let object = match (namespace.as_str(), name.as_str()) {
            (_, "") => kind.to_owned(),
            ("", name) => format!("{kind} {name}"),
            (namespace, name) => format!("{kind} {namespace}/{name}"),
        };
        SnapshotError::Object { line: self.line_of(json) + line_within - 1, object, problem }
    }

    /// The line on which a slice of the text begins.
    fn line_of(&self, part: &str) -> usize {
        let offset = part.as_ptr().addr().saturating_sub(self.text.as_ptr().addr());
        1 + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
    }
}
