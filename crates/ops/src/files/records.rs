//! The JSON objects of a file, one at a time.

use std::fmt::{self, Display};
use std::io::Read;

use babelqueue_envelope::{JsonKind, RawJson};

use super::problem::{Position, Problem};
use super::source::Source;
use crate::Error;
use crate::text::compact;

const NOT_UTF8: &str =
    "the file is UTF-16 or UTF-32, as Windows PowerShell writes; save it as UTF-8";

/// Reads one object, an array of them or JSON Lines, compact or pretty, with or without a byte-order
/// mark, CRLF and blank lines. It holds one record at a time.
///
/// After a bad record it goes on with the next, where it can tell where that starts.
#[derive(Debug)]
pub struct FileRecords<R> {
    source: Source<R>,
    place: Place,
    saw_array: bool,
}

#[derive(Clone, Copy, Debug)]
enum Place {
    Outside,
    /// After a bad record outside an array.
    Lost,
    ArrayStart,
    AfterItem,
    Ended,
}

/// One JSON object of a file.
#[derive(Clone)]
pub struct FileRecord {
    text: String,
    start: Position,
}

impl FileRecord {
    /// Its text, as the file has it.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Its text without white space between tokens. Numbers keep their spelling.
    pub fn compact(&self) -> String {
        compact(&self.text)
    }

    /// The line that it starts on, from 1.
    pub fn line(&self) -> u64 {
        self.start.line
    }

    /// A problem at a byte offset into its text.
    pub(crate) fn problem(&self, offset: usize, cause: impl Display) -> Problem {
        locate(self.start, self.text.as_bytes(), offset).problem(cause)
    }
}

/// Leaves out the text, which can be large or private.
impl fmt::Debug for FileRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileRecord")
            .field("line", &self.line())
            .finish_non_exhaustive()
    }
}

fn locate(mut position: Position, bytes: &[u8], offset: usize) -> Position {
    for byte in bytes.iter().take(offset) {
        position.advance(*byte);
    }
    position
}

fn check(bytes: Vec<u8>, start: Position) -> Result<FileRecord, Problem> {
    let text = String::from_utf8(bytes).map_err(|error| {
        let at = locate(start, error.as_bytes(), error.utf8_error().valid_up_to());
        at.problem("invalid UTF-8; save the file as UTF-8")
    })?;
    let found = match RawJson::parse(&text).map(|json| json.kind()) {
        Ok(JsonKind::Object) => return Ok(FileRecord { text, start }),
        Ok(JsonKind::Array) => "an array",
        Ok(JsonKind::String) => "a string",
        Ok(JsonKind::Number) => "a number",
        Ok(JsonKind::Bool) => "a boolean",
        Ok(_) => "null",
        Err(error) => {
            let (at, cause) = (
                locate(start, text.as_bytes(), error.offset()),
                error.reason(),
            );
            return Err(if at.line == start.line {
                at.problem(cause)
            } else if error.offset() == text.len() {
                start.problem("the record that starts here is never closed")
            } else {
                let line = start.line;
                at.problem(format_args!(
                    "{cause}, in the record that starts on line {line}"
                ))
            });
        }
    };
    Err(start.problem(format_args!("expected a JSON object, found {found}")))
}

impl<R: Read> FileRecords<R> {
    /// Starts reading. It buffers by itself.
    pub fn new(reader: R) -> Self {
        Self {
            source: Source::new(reader),
            place: Place::Outside,
            saw_array: false,
        }
    }

    /// Whether the file had an array, which tells `[]` from a file with nothing in it.
    pub(crate) fn saw_array(&self) -> bool {
        self.saw_array
    }

    fn read(&mut self) -> Result<Option<FileRecord>, Error> {
        loop {
            match self.place {
                Place::Ended => return Ok(None),
                Place::Lost => {
                    self.source.skip_to_next_record()?;
                    self.place = Place::Outside;
                }
                _ => {}
            }
            let next = self.source.skip_blanks()?;
            match (self.place, next) {
                (Place::Outside, None) => return Ok(None),
                // Also between records, where files were joined.
                (Place::Outside, Some(0xEF)) => {
                    if !self.source.skip_byte_order_mark()? {
                        return self.give_up("invalid JSON: expected an object or an array");
                    }
                }
                (_, Some(0 | 0xFE | 0xFF)) if self.source.position.line == 1 => {
                    return self.give_up(NOT_UTF8);
                }
                (Place::Outside, Some(b'[')) => {
                    self.source.step();
                    (self.place, self.saw_array) = (Place::ArrayStart, true);
                }
                (Place::Outside, Some(b',')) => {
                    return self.give_up(
                        "a comma between records: remove the commas, or put the records in [ ]",
                    );
                }
                (Place::Outside, Some(_)) => return self.record(Place::Outside, Place::Lost),
                (_, None) => return self.give_up("the file ends before its array is closed"),
                (_, Some(b']')) => {
                    self.source.step();
                    self.place = Place::Outside;
                }
                (Place::ArrayStart, Some(_)) => return self.record(Place::AfterItem, Place::Ended),
                (_, Some(b',')) => {
                    let comma = self.source.position;
                    self.source.step();
                    return match self.source.skip_blanks()? {
                        Some(b']') => Err(comma.problem("invalid JSON: a comma before `]`").into()),
                        Some(_) => self.record(Place::AfterItem, Place::Ended),
                        None => continue,
                    };
                }
                (_, Some(_)) => return self.give_up("invalid JSON: expected `,` or `]`"),
            }
        }
    }

    fn record(&mut self, then: Place, if_broken: Place) -> Result<Option<FileRecord>, Error> {
        let start = self.source.position;
        let (bytes, is_closed) = self.source.value()?;
        if start.line == 1 && bytes.get(1) == Some(&0) {
            self.place = Place::Ended;
            return Err(start.problem(NOT_UTF8).into());
        }
        let record = check(bytes, start);
        // Outside an array, what follows a bad record on its line is most likely the rest of it.
        let is_sound = record.is_ok() || (is_closed && matches!(then, Place::AfterItem));
        self.place = if is_sound { then } else { if_broken };
        Ok(Some(record?))
    }

    fn give_up(&mut self, cause: &str) -> Result<Option<FileRecord>, Error> {
        self.place = Place::Ended;
        Err(self.source.position.problem(cause).into())
    }
}

impl<R: Read> Iterator for FileRecords<R> {
    /// An error is [`Error::Input`] or [`Error::Io`].
    type Item = Result<FileRecord, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let item = self.read().transpose();
        if let Some(Err(Error::Io(_))) = item {
            self.place = Place::Ended;
        }
        item
    }
}
