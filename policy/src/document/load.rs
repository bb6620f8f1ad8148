//! Text to trees, within limits.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde::de::IgnoredAny;
use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScalarStyle, Tag};

use super::{Entry, Node, Style, Value};
use crate::Problem;

/// The most that a ConfigMap can hold.
pub const MAX_DOCUMENT_BYTES: usize = 1 << 20;
/// A configuration nests about 15 deep. The rest is room for the manifests around it.
const MAX_DEPTH: usize = 64;
const MAX_ALIASES: usize = 1000;
/// These two count an alias as all that it stands for, which is what defeats an alias bomb.
const MAX_VALUES: usize = 100_000;
const MAX_EXPANDED_BYTES: usize = 4 * MAX_DOCUMENT_BYTES;

/// Loads a text and the documents embedded in it, against one budget.
#[derive(Default)]
pub struct Loader {
    spent: Size,
    aliases: usize,
}

#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
}

/// A finished value. An alias shares its node, but pays for its size again.
#[derive(Clone)]
struct Subtree {
    node: Rc<Node>,
    size: Size,
    height: usize,
}

/// A list or a map whose end has not been reached.
struct Open {
    line: u32,
    anchor: usize,
    spent_before: Size,
    children: Vec<Subtree>,
}

impl Loader {
    /// The documents of a text, empty ones left out.
    pub fn load(&mut self, text: &str) -> Result<Vec<Rc<Node>>, Problem> {
        if text.len() > MAX_DOCUMENT_BYTES {
            let message = format!("the document is larger than {MAX_DOCUMENT_BYTES} bytes");
            return Err(Problem::at_line(None, message));
        }
        self.load_numbered(text, |line| line)
    }

    /// The documents in a string value, numbered by the lines of the outer text.
    pub fn load_embedded(&mut self, holder: &Node) -> Result<Vec<Rc<Node>>, Problem> {
        match &holder.value {
            Value::Scalar { text, style: Style::Literal } => {
                // The parser places a block at its first line with content.
                let blank = text.bytes().take_while(|&byte| byte == b'\n').count() as u32;
                self.load_numbered(text, |line| (holder.line + line).saturating_sub(blank + 1))
            }
            Value::Scalar { text, .. } => self.load_numbered(text, |_| holder.line),
            _ => Ok(Vec::new()),
        }
    }

    fn load_numbered(
        &mut self,
        text: &str,
        renumber: impl Fn(u32) -> u32,
    ) -> Result<Vec<Rc<Node>>, Problem> {
        let mut rest = text.trim_start_matches('\u{feff}');
        let mut documents = Vec::new();
        let mut lines_before = 0;
        while !rest.is_empty() {
            let (part, after) = split_json_stream(rest);
            // The size limit keeps every line number far below u32::MAX.
            documents.extend(self.load_part(part, |line| renumber((lines_before + line) as u32))?);
            lines_before += part.matches(['\n', '\r']).count() - part.matches("\r\n").count();
            rest = after;
        }
        Ok(documents)
    }

    fn load_part(
        &mut self,
        text: &str,
        outer_line: impl Fn(usize) -> u32,
    ) -> Result<Vec<Rc<Node>>, Problem> {
        if let Some((line, mark)) = json_comment(text) {
            let message = format!("a {mark} comment is not allowed in JSON or YAML; remove it");
            return Err(Problem::at_line(Some(outer_line(line)), message));
        }
        if let Some(error) = json_error(text) {
            let message = error.to_string();
            let reason = message.split(" at line ").next().unwrap_or_default();
            let line = outer_line(error.line());
            return Err(Problem::at_line(Some(line), format!("invalid JSON: {reason}")));
        }
        let mut tree = Tree::default();
        for event in Parser::new_from_str(text) {
            let (event, span) = event.map_err(|error| {
                let line = outer_line(error.marker().line());
                // The parser looks ahead through brackets, and so can reach its own limit first.
                if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
                    return Problem::at_line(Some(line), too_deep());
                }
                // Text copied from a web page has these, and nobody can see them.
                let culprit = text.lines().position(|line| line.contains('\u{a0}'));
                let hint =
                    culprit.map(|at| format!("; line {} has a no-break space", outer_line(at + 1)));
                let message = format!("invalid YAML: {}{}", error.info(), hint.unwrap_or_default());
                Problem::at_line(Some(line), message)
            })?;
            let line = outer_line(span.start.line());
            self.take(event, line, &mut tree).map_err(|why| Problem::at_line(Some(line), why))?;
        }
        tree.documents.retain(|document| !matches!(document.value, Value::Null));
        Ok(tree.documents)
    }

    fn take(&mut self, event: Event<'_>, line: u32, tree: &mut Tree) -> Result<(), String> {
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let size = Size { values: 1, bytes: value.len() };
                self.spend(size)?;
                let node = Node { line, value: scalar(value.into_owned(), style, tag.as_deref()) };
                tree.add(Subtree { node: Rc::new(node), size, height: 0 }, anchor_id)
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                let spent_before = self.spent;
                tree.open.push(Open { line, anchor: anchor_id, spent_before, children: vec![] });
                check_depth(tree.open.len())?;
                self.spend(Size { values: 1, bytes: 0 })
            }
            Event::SequenceEnd { .. } => tree.close(self.spent, |items| Ok(Value::List(items))),
            Event::MappingEnd { .. } => tree.close(self.spent, map),
            Event::Alias { anchor_id, .. } => {
                self.aliases += 1;
                if self.aliases > MAX_ALIASES {
                    return Err(format!("the document has more than {MAX_ALIASES} aliases"));
                }
                let target = tree.anchors.get(&anchor_id).cloned();
                let target = target.ok_or("an alias refers to a value that contains it")?;
                self.spend(target.size)?;
                tree.add(target, NO_ANCHOR)
            }
            _ => Ok(()),
        }
    }

    fn spend(&mut self, size: Size) -> Result<(), String> {
        self.spent.values += size.values;
        self.spent.bytes += size.bytes;
        let limit = if self.spent.values > MAX_VALUES {
            format!("{MAX_VALUES} values")
        } else if self.spent.bytes > MAX_EXPANDED_BYTES {
            format!("{MAX_EXPANDED_BYTES} bytes")
        } else {
            return Ok(());
        };
        Err(format!("the document has more than {limit}, counting what its aliases stand for"))
    }
}

const NO_ANCHOR: usize = 0;

#[derive(Default)]
struct Tree {
    documents: Vec<Rc<Node>>,
    open: Vec<Open>,
    anchors: HashMap<usize, Subtree>,
}

impl Tree {
    fn add(&mut self, subtree: Subtree, anchor: usize) -> Result<(), String> {
        check_depth(self.open.len() + subtree.height)?;
        if anchor != NO_ANCHOR {
            self.anchors.insert(anchor, subtree.clone());
        }
        match self.open.last_mut() {
            Some(parent) => parent.children.push(subtree),
            None => self.documents.push(subtree.node),
        }
        Ok(())
    }

    fn close(
        &mut self,
        spent: Size,
        build: impl FnOnce(Vec<Rc<Node>>) -> Result<Value, String>,
    ) -> Result<(), String> {
        let Open { line, anchor, spent_before, children } =
            self.open.pop().ok_or("invalid YAML: nothing to close")?;
        let height = 1 + children.iter().map(|child| child.height).max().unwrap_or(0);
        let size = Size {
            values: spent.values - spent_before.values,
            bytes: spent.bytes - spent_before.bytes,
        };
        let value = build(children.into_iter().map(|child| child.node).collect())?;
        self.add(Subtree { node: Rc::new(Node { line, value }), size, height }, anchor)
    }
}

fn check_depth(depth: usize) -> Result<(), String> {
    if depth > MAX_DEPTH { Err(too_deep()) } else { Ok(()) }
}

fn too_deep() -> String {
    format!("the document is nested more than {MAX_DEPTH} levels deep")
}

/// Splits off a JSON document that another follows with no `---`, as `jq` prints them.
fn split_json_stream(text: &str) -> (&str, &str) {
    let opens = |text: &str| text.trim_start().starts_with(['{', '[']);
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let is_json = opens(text) && matches!(stream.next(), Some(Ok(_)));
    let parts = text.split_at_checked(stream.byte_offset());
    parts.filter(|(_, rest)| is_json && opens(rest)).unwrap_or((text, ""))
}

/// The line and mark of a comment, if one is what first keeps the text from being JSON.
fn json_comment(text: &str) -> Option<(usize, &'static str)> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let error = stream.find_map(Result::err)?;
    let line = text.split('\n').nth(error.line().checked_sub(1)?)?;
    let culprit = line.get(error.column().checked_sub(1)?..)?;
    let mark = ["//", "/*"].into_iter().find(|mark| culprit.starts_with(mark))?;
    Some((error.line(), mark))
}

/// The YAML parser reads JSON too, but would turn some broken JSON into something else.
fn json_error(text: &str) -> Option<serde_json::Error> {
    let start = text.trim_start();
    let start = start.strip_prefix('[').unwrap_or(start);
    start.trim_start().strip_prefix('{')?.trim_start().strip_prefix('"')?;
    serde_json::Deserializer::from_str(text).into_iter::<serde_json::Value>().next()?.err()
}

fn scalar(text: String, style: ScalarStyle, tag: Option<&Tag>) -> Value {
    let style = match (tag.and_then(Tag::core_suffix), style) {
        (Some("int" | "float" | "bool" | "null"), _) => Style::Plain,
        (_, ScalarStyle::Literal { .. }) => Style::Literal,
        (None, ScalarStyle::Plain { .. }) => Style::Plain,
        _ => Style::Quoted,
    };
    if style == Style::Plain && matches!(&*text, "" | "~" | "null" | "Null" | "NULL") {
        return Value::Null;
    }
    Value::Scalar { text, style }
}

/// Pairs keys with values, and applies `<<` merges.
fn map(children: Vec<Rc<Node>>) -> Result<Value, String> {
    let mut entries = Vec::new();
    let mut merged = Vec::new();
    for [key, value] in children.as_chunks().0 {
        let name = match &key.value {
            Value::Scalar { text, style: Style::Plain } if text == "<<" => {
                match &value.value {
                    Value::List(sources) => merged.extend(sources),
                    _ => merged.push(value),
                }
                continue;
            }
            Value::Scalar { text, .. } => text,
            Value::Null => "null",
            _ => {
                return Err("a key is a list or a map; is this a template that was not rendered?"
                    .to_owned());
            }
        };
        entries.push(Entry { key: name.into(), line: key.line, value: value.clone() });
    }
    if !merged.is_empty() {
        let mut seen: HashSet<_> = entries.iter().map(|entry| entry.key.clone()).collect();
        for source in merged {
            let Value::Map(inherited) = &source.value else {
                return Err("`<<` takes a map or a list of maps".to_owned());
            };
            entries.extend(inherited.iter().filter(|it| seen.insert(it.key.clone())).cloned());
        }
    }
    Ok(Value::Map(entries))
}
