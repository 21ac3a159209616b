//! This module holds the indenting text buffer and the formatting helpers that all printers share.

use std::fmt::{self, Display, Write};

/// Lines of text with a current indentation.
#[derive(Debug, Default)]
pub struct Text {
    buffer: String,
    depth: usize,
}

impl Text {
    /// Text that starts one level in.
    pub fn indented() -> Text {
        Text { buffer: String::new(), depth: 1 }
    }

    /// Appends one line.
    pub fn line(&mut self, line: impl Display) {
        // Writing to a `String` cannot fail.
        let _ = writeln!(self.buffer, "{:width$}{line}", "", width = 2 * self.depth);
    }

    /// Appends an empty line.
    pub fn gap(&mut self) {
        self.buffer.push('\n');
    }

    /// Appends a line and indents those that follow.
    pub fn open(&mut self, line: impl Display) {
        self.line(line);
        self.depth += 1;
    }

    /// Ends an indented block with a line.
    pub fn close(&mut self, line: impl Display) {
        self.depth -= 1;
        self.line(line);
    }

    /// Ends one indented block and begins the next with the same line, as `} else {` does.
    pub fn reopen(&mut self, line: impl Display) {
        self.depth -= 1;
        self.open(line);
    }

    /// The text so far.
    pub fn finish(self) -> String {
        self.buffer
    }
}

/// The items, separated by commas.
pub fn commas<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Formats a number of bytes, in the largest of TiB, GiB, MiB and bytes that gives at least 1.
pub fn bytes(count: u128) -> impl Display {
    fmt::from_fn(move |f| {
        match [(40, "TiB"), (30, "GiB"), (20, "MiB")]
            .into_iter()
            .find(|(shift, _)| count >> shift > 0)
        {
            Some((shift, unit)) => write!(f, "{:.1} {unit}", count as f64 / (1u64 << shift) as f64),
            None => write!(f, "{count} bytes"),
        }
    })
}
