//! Cuts a watch's bytes into lines.

use bytes::{Bytes, BytesMut};

use super::transport::{MAX_OBJECT_BYTES, RequestError};

#[derive(Default)]
pub(super) struct Lines {
    buffer: BytesMut,
    /// How much of the buffer is known to hold no line end.
    searched: usize,
}

impl Lines {
    pub fn push(&mut self, chunk: &[u8]) {
        self.buffer.extend_from_slice(chunk);
    }

    /// The next line that is whole and not blank.
    pub fn pop(&mut self) -> Result<Option<Bytes>, RequestError> {
        while let Some(end) = memchr::memchr(b'\n', &self.buffer[self.searched..]) {
            let line = self.buffer.split_to(std::mem::take(&mut self.searched) + end + 1);
            if !line.trim_ascii().is_empty() {
                return Ok(Some(line.freeze()));
            }
        }
        self.searched = self.buffer.len();
        if self.searched > MAX_OBJECT_BYTES {
            return Err(RequestError::TooLarge(MAX_OBJECT_BYTES));
        }
        Ok(None)
    }
}
