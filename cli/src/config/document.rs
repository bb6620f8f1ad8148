//! Reading a policy's text from a file or from standard input.

use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::{Context, anyhow};
use berth_policy::read_text;

/// A policy's text, and what to call it in messages.
pub struct Document {
    pub name: String,
    pub text: String,
}

impl Document {
    /// Reads a command's operand, in which `-` means standard input.
    pub fn read(operand: &Path) -> anyhow::Result<Self> {
        if operand == "-" {
            let text = read_text(io::stdin().lock()).context("cannot read standard input")?;
            return Ok(Self { name: "<stdin>".into(), text });
        }
        Ok(Self { name: operand.display().to_string(), text: read_document(operand)? })
    }
}

/// Reads a policy file, which must be UTF-8 and within the size limit. Errors name the path.
pub fn read_document(path: &Path) -> anyhow::Result<String> {
    let text = File::open(path).and_then(read_text).map_err(plain);
    text.with_context(|| format!("cannot read {}", path.display()))
}

fn plain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::NotFound => anyhow!("no such file"),
        io::ErrorKind::IsADirectory => anyhow!("it is a folder, not a file"),
        _ => error.into(),
    }
}
