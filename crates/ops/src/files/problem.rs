use std::fmt::Display;

use serde::Serialize;

/// What is wrong at one place in a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("line {line}, column {column}: {cause}")]
pub struct Problem {
    line: u64,
    column: u64,
    cause: String,
}

impl Problem {
    /// The line, from 1.
    pub fn line(&self) -> u64 {
        self.line
    }

    /// The column in characters, from 1.
    pub fn column(&self) -> u64 {
        self.column
    }

    /// What is wrong there.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    pub(crate) fn prefixed(self, verdict: &str) -> Self {
        let cause = format!("{verdict}: {}", self.cause);
        Self { cause, ..self }
    }
}

/// A place in a file. A line ends with LF, CRLF or CR.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Position {
    pub(super) line: u64,
    pub(super) column: u64,
    after_carriage_return: bool,
}

impl Position {
    pub(crate) const START: Self = Self {
        line: 1,
        column: 1,
        after_carriage_return: false,
    };

    pub(super) fn advance(&mut self, byte: u8) {
        match byte {
            b'\n' if self.after_carriage_return => {}
            b'\n' | b'\r' => (self.line, self.column) = (self.line + 1, 1),
            // These continue a character.
            0x80..=0xBF => {}
            _ => self.column += 1,
        }
        self.after_carriage_return = byte == b'\r';
    }

    pub(crate) fn problem(self, cause: impl Display) -> Problem {
        Problem {
            line: self.line,
            column: self.column,
            cause: cause.to_string(),
        }
    }
}
