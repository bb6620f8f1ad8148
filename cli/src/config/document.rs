//! Reading a policy's text from a file or from standard input.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, anyhow, bail};
use berth_policy::MAX_DOCUMENT_BYTES;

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
    let text = File::open(path).map_err(plain).and_then(read_text);
    text.with_context(|| format!("cannot read {}", path.display()))
}

fn read_text(source: impl Read) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    source.take(MAX_DOCUMENT_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(plain)?;
    if bytes.len() > MAX_DOCUMENT_BYTES {
        bail!("it is larger than {MAX_DOCUMENT_BYTES} bytes, the limit for a policy");
    }
    // UTF-16 without a byte-order mark can pass for UTF-8, but no YAML or JSON has a zero byte.
    let line = match String::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => return Ok(text),
        Ok(text) => line_at(text.as_bytes(), text.find('\0').unwrap_or_default()),
        Err(error) => line_at(error.as_bytes(), error.utf8_error().valid_up_to()),
    };
    bail!("line {line} is not UTF-8 text; if it is UTF-16 or another encoding, save it as UTF-8")
}

fn line_at(bytes: &[u8], offset: usize) -> usize {
    1 + bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count()
}

fn plain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::NotFound => anyhow!("no such file"),
        io::ErrorKind::IsADirectory => anyhow!("it is a folder, not a file"),
        _ => error.into(),
    }
}
