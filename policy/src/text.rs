//! A document's bytes as text.

use std::io::{self, Read};

use crate::MAX_DOCUMENT_BYTES;

/// Reads UTF-8, and refuses a document that is too large without reading it all.
pub fn read_text(source: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    source.take(MAX_DOCUMENT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_DOCUMENT_BYTES {
        let message =
            format!("it is larger than {MAX_DOCUMENT_BYTES} bytes, the limit for a policy");
        return Err(io::Error::other(message));
    }
    // UTF-16 without a byte-order mark can pass for UTF-8, but no YAML or JSON has a zero byte.
    let line = match String::from_utf8(bytes) {
        Ok(text) => match text.find('\0') {
            None => return Ok(text),
            Some(offset) => line_at(text.as_bytes(), offset),
        },
        Err(error) => line_at(error.as_bytes(), error.utf8_error().valid_up_to()),
    };
    Err(io::Error::other(format!(
        "line {line} is not UTF-8 text; if it is UTF-16 or another encoding, save it as UTF-8"
    )))
}

fn line_at(bytes: &[u8], offset: usize) -> usize {
    1 + bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count()
}
