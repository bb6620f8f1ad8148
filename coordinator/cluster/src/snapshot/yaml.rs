//! Rewrites YAML as JSON, event by event, with each key on the line that it came from.

use std::borrow::Cow;
use std::fmt;

use berth_engine::model::Name;
use serde::Serialize;
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::options::NonFiniteFloatPolicy;
use serde_saphyr::{Error, Options, Spanned};

use super::SnapshotError;

/// Aliases may replay this many events, and one more for each byte of the file. That is ample for
/// a dump that shares labels and specs, and keeps a bomb's cost in proportion to its size.
const FREE_ALIAS_EVENTS: usize = 50_000;
/// The same for the text that aliases repeat.
const FREE_SCALAR_BYTES: usize = 1 << 20;
const SCALAR_BYTES_PER_BYTE: usize = 16;
/// The schemas in CustomResourceDefinitions, which a dump may hold, nest dozens deep.
const MAX_DEPTH: usize = 96;

pub(super) fn to_json(yaml: &str) -> Result<String, SnapshotError> {
    let read = |yaml: &str| {
        serde_saphyr::from_str_multiple_with_options::<Json, Json>(yaml, options(yaml.len()))
    };
    let json = match read(yaml) {
        Err(error) if matches!(error.without_snippet(), Error::NonFiniteFloat { .. }) => {
            read(&yaml.split_inclusive('\n').map(quote_overflowing_number).collect::<String>())
        }
        json => json,
    };
    let json = json.map_err(|error| {
        let line = error.location().map_or(1, |location| location.line() as usize);
        let problem = match error.without_snippet() {
            Error::DuplicateMappingKey { key, .. } => format!(
                "the key {:?} is repeated; if one dump was appended to another, put a line `---` between them",
                key.as_deref().unwrap_or_default()
            ),
            Error::NonFiniteFloat { .. } => "this is no finite number; if it is text, put it in quotes".into(),
            other => other.to_string(),
        };
        if error.budget_breach().is_some() {
            return SnapshotError::Excessive { line, problem };
        }
        SnapshotError::Yaml { line, problem }
    })?;
    let mut text = json.text;
    text.splice(..0, std::iter::repeat_n(b'\n', json.first_line.saturating_sub(1)));
    String::from_utf8(text)
        .map_err(|error| SnapshotError::Yaml { line: 1, problem: error.to_string() })
}

/// kubectl leaves a short commit hash such as `123e456` unquoted, since it is too large for a float.
fn quote_overflowing_number(line: &str) -> Cow<'_, str> {
    let (before, word) = line.trim_end().rsplit_once(' ').unwrap_or_default();
    let overflows =
        word.starts_with(|c: char| c.is_ascii_digit()) && word.parse().is_ok_and(f64::is_infinite);
    if overflows && before.ends_with([':', '-']) {
        format!("{before} '{word}'\n").into()
    } else {
        line.into()
    }
}

fn options(file_bytes: usize) -> Options {
    let alias_events = FREE_ALIAS_EVENTS.saturating_add(file_bytes);
    let scalar_bytes =
        FREE_SCALAR_BYTES.saturating_add(file_bytes.saturating_mul(SCALAR_BYTES_PER_BYTE));
    serde_saphyr::options! {
        // What is written out in the file is bounded by the file, so only aliases need limits.
        budget: serde_saphyr::budget! {
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_documents: usize::MAX,
            max_aliases: usize::MAX,
            max_anchors: usize::MAX,
            max_merge_keys: usize::MAX,
            enforce_alias_anchor_ratio: false,
            max_recorded_anchor_events: alias_events,
            max_recorded_anchor_bytes: scalar_bytes,
            max_total_scalar_bytes: scalar_bytes,
            max_depth: MAX_DEPTH,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: alias_events },
        // `no` and `007` are more likely a label's value than a boolean or a number.
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        non_finite_float_policy: NonFiniteFloatPolicy::Reject,
        emit_comments: false,
        with_snippet: false,
    }
}

/// The JSON for a range of lines. Both ends are zero until there is a key.
#[derive(Default)]
struct Json {
    text: Vec<u8>,
    first_line: usize,
    last_line: usize,
}

impl Json {
    fn advance_to(&mut self, line: usize) {
        if self.first_line == 0 {
            (self.first_line, self.last_line) = (line, line);
        }
        self.text.extend(std::iter::repeat_n(b'\n', line.saturating_sub(self.last_line)));
        self.last_line = self.last_line.max(line);
    }

    fn scalar<E: de::Error>(&mut self, value: impl Serialize) -> Result<(), E> {
        serde_json::to_writer(&mut self.text, &value).map_err(E::custom)
    }
}

impl Extend<Json> for Json {
    fn extend<I: IntoIterator<Item = Json>>(&mut self, documents: I) {
        for document in documents {
            if self.text.is_empty() {
                *self = document;
            } else {
                self.text.push(b' ');
                self.advance_to(document.first_line);
                self.text.extend(document.text);
                self.last_line += document.last_line - document.first_line;
            }
        }
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut json = Self::default();
        deserializer.deserialize_any(&mut json)?;
        Ok(json)
    }
}

impl<'de> DeserializeSeed<'de> for &mut Json {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Json {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.scalar(())
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.text.push(b'[');
        while items.next_element_seed(&mut *self)?.is_some() {
            self.text.push(b',');
        }
        self.text.pop_if(|last| *last == b',');
        self.text.push(b']');
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let mut opener = b'{';
        while let Some(key) = entries.next_key::<Spanned<Name>>()? {
            // The brace goes on the first key's line too, since errors cite an object's start.
            self.advance_to(key.referenced.line() as usize);
            self.text.push(std::mem::replace(&mut opener, b','));
            self.scalar(key.value)?;
            self.text.push(b':');
            entries.next_value_seed(&mut *self)?;
        }
        self.text.extend(if opener == b'{' { &b"{}"[..] } else { b"}" });
        Ok(())
    }
}
