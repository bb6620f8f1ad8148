//! What is wrong with a document, and where.

use std::cell::RefCell;
use std::fmt;

use serde::Serialize;

/// More errors or warnings than this help nobody, and would not fit in an event or a gRPC status.
const MAX_LISTED: usize = 100;
/// A suggestion is costly to find, so reading stops after this many errors and warnings together.
const MAX_FOUND: usize = 1000;

/// An error or a warning.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    /// Counted from 1, in the text that was given, even for a document inside a ConfigMap.
    pub line: Option<u32>,
    /// Such as `profiles[0].plugins.score`. Empty for the document as a whole.
    pub path: String,
    pub message: String,
}

impl Problem {
    pub(crate) fn at_line(line: Option<u32>, message: impl Into<String>) -> Self {
        Self { line, path: String::new(), message: message.into() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        if !self.path.is_empty() {
            write!(f, "{}: ", self.path)?;
        }
        f.write_str(&self.message)
    }
}

/// Why a document was refused. It displays one problem a line: the errors, then the warnings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problems {
    /// At least one, in order of line.
    pub errors: Vec<Problem>,
    /// These often explain an error: a misspelt key leaves the right one missing.
    pub warnings: Vec<Problem>,
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let warnings = self.warnings.iter().map(|warning| format!("warning: {warning}"));
        let lines: Vec<_> = self.errors.iter().map(Problem::to_string).chain(warnings).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Problems {}

impl From<Problem> for Problems {
    fn from(error: Problem) -> Self {
        Self { errors: vec![error], warnings: Vec::new() }
    }
}

/// Collects problems while reading goes on, so that they can all be told at once.
#[derive(Default)]
pub(crate) struct Report {
    errors: RefCell<Tally>,
    warnings: RefCell<Tally>,
}

impl Report {
    pub fn error(&self, problem: Problem) {
        if !self.is_overwhelmed() {
            self.errors.borrow_mut().add(problem);
        }
    }

    pub fn warn(&self, problem: Problem) {
        if !self.is_overwhelmed() {
            self.warnings.borrow_mut().add(problem);
        }
    }

    pub fn error_count(&self) -> usize {
        self.errors.borrow().count()
    }

    /// Once this is so, every value reads as absent and the document is refused.
    pub fn is_overwhelmed(&self) -> bool {
        self.error_count() + self.warnings.borrow().count() >= MAX_FOUND
    }

    /// The warnings, if there was no error.
    pub fn finish(self) -> Result<Vec<Problem>, Problems> {
        let is_overwhelmed = self.is_overwhelmed();
        let mut errors = self.errors.into_inner().into_sorted();
        if is_overwhelmed {
            errors.push(Problem::at_line(None, format!("gave up after {MAX_FOUND} problems")));
        }
        let warnings = self.warnings.into_inner().into_sorted();
        if errors.is_empty() { Ok(warnings) } else { Err(Problems { errors, warnings }) }
    }
}

#[derive(Default)]
struct Tally {
    kept: Vec<Problem>,
    dropped: usize,
}

impl Tally {
    fn count(&self) -> usize {
        self.kept.len() + self.dropped
    }

    fn add(&mut self, problem: Problem) {
        if self.kept.len() == MAX_LISTED {
            self.dropped += 1;
        } else if !self.kept.contains(&problem) {
            self.kept.push(problem);
        }
    }

    fn into_sorted(mut self) -> Vec<Problem> {
        self.kept.sort_by_key(|problem| problem.line);
        if self.dropped > 0 {
            self.kept.push(Problem::at_line(None, format!("and {} more", self.dropped)));
        }
        self.kept
    }
}
