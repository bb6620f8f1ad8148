//! Finding the scheduler's documents in a text: bare, in a ConfigMap, or among other manifests.

use std::rc::Rc;

use crate::dialect::CONFIGURATION_KIND;
use crate::document::wording::{did_you_mean, excerpt, join, quoted};
use crate::document::{Loader, Node, Value};
use crate::{PolicySource, Problem};

/// Where kube-scheduler looked in a Policy's ConfigMap.
const POLICY_KEY: &str = "policy.cfg";
const POLICY_KIND: &str = "Policy";
const POLICY_LISTS: [&str; 2] = ["predicates", "priorities"];
const GROUP_WORDS: [&str; 2] = ["kubescheduler", "componentconfig"];
const KINDS: [&str; 2] = [CONFIGURATION_KIND, POLICY_KIND];

#[derive(Default)]
pub struct Found {
    configurations: Vec<Candidate>,
    policies: Vec<Candidate>,
    /// A syntax error in a ConfigMap value that may be a script or prose, and so no concern of ours.
    doubtful_error: Option<Problem>,
    /// The first document that is something else, to say what the text holds instead.
    first_other: Option<Rc<Node>>,
}

struct Candidate {
    node: Rc<Node>,
    holder: Option<Holder>,
}

/// The ConfigMap entry that a document was in.
#[derive(Clone)]
struct Holder {
    metadata: Option<Rc<Node>>,
    key: Rc<str>,
}

impl Holder {
    fn metadata(&self, key: &str) -> Option<&str> {
        self.metadata.as_ref()?.text_at(key)
    }
}

pub enum Main<'a> {
    Configuration(&'a Node),
    Policy(&'a Node),
}

pub fn find(text: &str) -> Result<Found, Problem> {
    let mut loader = Loader::default();
    let documents = loader.load(text)?;
    if documents.is_empty() {
        return Err(Problem::at_line(None, "the document is empty"));
    }
    let mut found = Found::default();
    for document in &documents {
        found.visit(document, None, &mut loader)?;
    }
    Ok(found)
}

impl Found {
    /// The one document to read. A configuration comes before a Policy, which it may point to.
    pub fn main(&self) -> Result<Main<'_>, Problem> {
        match (&self.configurations[..], &self.policies[..]) {
            ([only], _) => Ok(Main::Configuration(&only.node)),
            ([], [only]) => Ok(Main::Policy(&only.node)),
            ([], []) => Err(self.doubtful_error.clone().unwrap_or_else(|| self.nothing_found())),
            (several @ [_, second, ..], _) | ([], several @ [_, second, ..]) => {
                let lines = join(several.iter().take(5).map(|it| it.node.line));
                let message = format!("more than one configuration, at lines {lines}; keep one");
                Err(Problem::at_line(Some(second.node.line), message))
            }
        }
    }

    pub fn policies(&self) -> impl Iterator<Item = &Node> {
        self.policies.iter().map(|candidate| &*candidate.node)
    }

    /// The Policy that `algorithmSource` means, if this text has it.
    pub fn policy_at(&self, source: &PolicySource) -> Option<&Node> {
        let is_named = |holder: &Holder| match source {
            PolicySource::File(path) => path.rsplit('/').next() == Some(&holder.key),
            PolicySource::ConfigMap { namespace, name } => {
                // A manifest often leaves its namespace to kubectl.
                holder.metadata("name") == Some(name)
                    && holder.metadata("namespace").is_none_or(|stated| stated == namespace)
                    && (&*holder.key == POLICY_KEY || self.policies.len() == 1)
            }
        };
        let named = self.policies.iter().find(|it| it.holder.as_ref().is_some_and(is_named));
        let chosen = named.or_else(|| match (&self.policies[..], source) {
            // A volume can mount a key under any file name.
            ([only], PolicySource::File(_)) => Some(only),
            ([only], _) if only.holder.is_none() => Some(only),
            _ => None,
        });
        chosen.map(|candidate| &*candidate.node)
    }

    fn visit(
        &mut self,
        node: &Rc<Node>,
        holder: Option<&Holder>,
        loader: &mut Loader,
    ) -> Result<(), Problem> {
        if let Value::List(items) = &node.value {
            return items.iter().try_for_each(|item| self.visit(item, holder, loader));
        }
        let candidate = || Candidate { node: node.clone(), holder: holder.cloned() };
        match node.text_at("kind") {
            Some(CONFIGURATION_KIND) => self.configurations.push(candidate()),
            _ if is_policy(node) => self.policies.push(candidate()),
            kind if is_misnamed_configuration(node) => return Err(wrong_kind(node, kind)),
            Some("ConfigMap") if holder.is_none() => self.visit_config_map(node, loader)?,
            Some("List" | "ConfigMapList") => {
                if let Some(Value::List(items)) = node.get("items").map(|items| &items.value) {
                    items.iter().try_for_each(|item| self.visit(item, holder, loader))?;
                }
            }
            _ => _ = self.first_other.get_or_insert_with(|| node.clone()),
        }
        Ok(())
    }

    fn visit_config_map(&mut self, node: &Node, loader: &mut Loader) -> Result<(), Problem> {
        for entry in node.get("data").map_or(&[][..], |data| data.entries()) {
            let text = entry.value.text().unwrap_or_default();
            if &*entry.key != POLICY_KEY && !may_be_configuration(text) {
                continue;
            }
            let holder = Holder { metadata: node.get("metadata").cloned(), key: entry.key.clone() };
            match loader.load_embedded(&entry.value) {
                Ok(documents) => {
                    documents.iter().try_for_each(|it| self.visit(it, Some(&holder), loader))?;
                }
                Err(problem) => {
                    let path = format!("data[{}]", quoted(&entry.key));
                    let problem = Problem { path, ..problem };
                    let extension = entry.key.rsplit_once('.').map(|(_, extension)| extension);
                    let is_data = matches!(extension, None | Some("yaml" | "yml" | "json" | "cfg"));
                    if &*entry.key == POLICY_KEY || (is_data && declares_configuration(text)) {
                        return Err(problem);
                    }
                    self.doubtful_error.get_or_insert(problem);
                }
            }
        }
        Ok(())
    }

    fn nothing_found(&self) -> Problem {
        let wanted = format!("no {CONFIGURATION_KIND} or scheduler {POLICY_KIND} found");
        let Some(other) = &self.first_other else {
            return Problem::at_line(None, wanted);
        };
        let Some(kind) = other.get("kind").filter(|kind| kind.text().is_some()) else {
            return Problem::at_line(Some(other.line), format!("{wanted}: `kind` is missing"));
        };
        let name = kind.text().unwrap_or_default();
        let hint = match name {
            POLICY_KIND => {
                format!(" of {}", excerpt(other.text_at("apiVersion").unwrap_or_default()))
            }
            _ => did_you_mean(name, KINDS),
        };
        let message = format!("{wanted}, only {}{hint}", quoted(name));
        Problem { line: Some(kind.line), path: "kind".into(), message }
    }
}

/// Audit and admission tools have a kind `Policy` too. The oldest schedulers asked for no kind.
fn is_policy(node: &Node) -> bool {
    let is_scheduler_version =
        |version: &str| version == "v1" || version == "kubescheduler.config.k8s.io/v1";
    // A Policy's keys may be in any case.
    let get = |key: &str| {
        let entry = node.entries().iter().rfind(|entry| entry.key.eq_ignore_ascii_case(key));
        entry.map(|entry| &*entry.value)
    };
    get("apiVersion").and_then(Node::text).is_none_or(is_scheduler_version)
        && match get("kind").and_then(Node::text) {
            Some(kind) => kind == POLICY_KIND,
            // Prose such as "Priorities: be kind" is a map too, but of text.
            None => POLICY_LISTS.into_iter().filter_map(get).any(|list| list.text().is_none()),
        }
}

/// Passing over such a document would leave a Policy beside it to be read without its settings.
fn is_misnamed_configuration(node: &Node) -> bool {
    let kind = node.text_at("kind").unwrap_or_default().to_lowercase();
    match node.text_at("apiVersion").and_then(|version| version.split('/').next()) {
        Some("kubescheduler.config.k8s.io") => true,
        // The kubelet and kube-proxy shared this group.
        Some("componentconfig") => !kind.contains("kubelet") && !kind.contains("proxy"),
        _ => false,
    }
}

fn wrong_kind(node: &Node, kind: Option<&str>) -> Problem {
    let found = kind.map_or_else(|| "missing".to_owned(), quoted);
    let line = node.get("kind").map_or(node.line, |kind| kind.line);
    let message = format!("must be {CONFIGURATION_KIND} under this apiVersion, not {found}");
    Problem { line: Some(line), path: "kind".into(), message }
}

/// Keeps unrelated ConfigMap values, which need not be YAML at all, from being parsed.
fn may_be_configuration(text: &str) -> bool {
    words(text)
        .any(|word| KINDS.contains(&word) || GROUP_WORDS.contains(&word) || is_list_key(word))
}

/// Whether a text that does not parse was meant as a configuration, and does not just mention one.
fn declares_configuration(text: &str) -> bool {
    words(text).zip(words(text).skip(1)).any(|(key, next)| {
        (key.eq_ignore_ascii_case("kind") && KINDS.contains(&next))
            || (key.eq_ignore_ascii_case("apiVersion") && GROUP_WORDS.contains(&next))
            || (is_list_key(key)
                && ["name", "weight", "argument"].iter().any(|it| it.eq_ignore_ascii_case(next)))
    })
}

fn is_list_key(word: &str) -> bool {
    POLICY_LISTS.iter().any(|key| key.eq_ignore_ascii_case(word))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty())
}
