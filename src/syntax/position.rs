//! A place in a text, as an editor shows it.

use std::fmt;

/// A line and a column. The default is the start of a text, which prints as `line 1, column 1`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position {
    lines_before: usize,
    /// Counted in characters, not bytes.
    columns_before: usize,
}

impl Position {
    /// The position at the end of `text`, if `text` starts at this one.
    pub fn after(self, text: &str) -> Self {
        let Some(last_break) = memchr::memrchr(b'\n', text.as_bytes()) else {
            return Self {
                lines_before: self.lines_before,
                columns_before: self.columns_before + text.chars().count(),
            };
        };
        let breaks = memchr::memchr_iter(b'\n', text.as_bytes()).count();
        Self {
            lines_before: self.lines_before + breaks,
            columns_before: text[last_break + 1..].chars().count(),
        }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.lines_before + 1;
        let column = self.columns_before + 1;
        write!(f, "line {line}, column {column}")
    }
}
