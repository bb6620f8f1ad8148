//! Draws over what was drawn before, where there is a terminal.

use std::io::{IsTerminal, Write};

/// Elsewhere it shows only the frames that are kept, so that a log stays readable.
pub struct Screen<W> {
    out: W,
    is_terminal: bool,
    /// The lines of the frame that the next one replaces.
    height: usize,
}

impl<W: Write + IsTerminal> Screen<W> {
    pub fn new(out: W) -> Self {
        let is_terminal =
            out.is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        Self { out, is_terminal, height: 0 }
    }

    pub fn is_terminal(&self) -> bool {
        self.is_terminal
    }

    /// Shows whole lines until the next frame.
    pub fn flash(&mut self, frame: &str) {
        if self.is_terminal {
            self.keep(frame);
            self.height = frame.lines().count();
        }
    }

    /// Shows whole lines for good.
    pub fn keep(&mut self, frame: &str) {
        let erase = match std::mem::take(&mut self.height) {
            0 => String::new(),
            lines => format!("\x1b[{lines}F\x1b[J"),
        };
        // A picture that cannot be shown is no reason to stop.
        let _ = self.out.write_all((erase + frame).as_bytes()).and_then(|()| self.out.flush());
    }
}
