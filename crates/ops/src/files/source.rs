//! Cuts a stream into the byte ranges that should each be one JSON value. It judges no syntax.

use std::io::{self, BufReader, Bytes, Read};

use super::problem::Position;

#[derive(Debug)]
pub(super) struct Source<R> {
    bytes: Bytes<BufReader<R>>,
    ahead: Option<u8>,
    pub(super) position: Position,
}

impl<R: Read> Source<R> {
    pub(super) fn new(reader: R) -> Self {
        Self {
            bytes: BufReader::with_capacity(64 << 10, reader).bytes(),
            ahead: None,
            position: Position::START,
        }
    }

    pub(super) fn peek(&mut self) -> io::Result<Option<u8>> {
        if self.ahead.is_none() {
            self.ahead = self.bytes.next().transpose()?;
        }
        Ok(self.ahead)
    }

    /// Passes the byte that [`peek`](Self::peek) gave.
    pub(super) fn step(&mut self) {
        if let Some(byte) = self.ahead.take() {
            self.position.advance(byte);
        }
    }

    /// Passes white space, and returns the byte after it.
    pub(super) fn skip_blanks(&mut self) -> io::Result<Option<u8>> {
        while let Some(b' ' | b'\t' | b'\r' | b'\n') = self.peek()? {
            self.step();
        }
        self.peek()
    }

    /// Passes as much of a UTF-8 byte-order mark as is there, and says whether it was whole.
    pub(super) fn skip_byte_order_mark(&mut self) -> io::Result<bool> {
        for expected in [0xEF, 0xBB, 0xBF] {
            if self.peek()? != Some(expected) {
                return Ok(false);
            }
            self.ahead = None;
        }
        Ok(true)
    }

    /// Goes on to the next object that starts a line.
    pub(super) fn skip_to_next_record(&mut self) -> io::Result<()> {
        while let Some(byte) = self.peek()?
            && !(byte == b'{' && self.position.column == 1)
        {
            self.step();
        }
        Ok(())
    }

    /// Takes one value, and says whether it is closed. One that is not ends where it can no longer be
    /// JSON, so that a cut-off line does not swallow the rest of the file.
    pub(super) fn value(&mut self) -> io::Result<(Vec<u8>, bool)> {
        let (mut bytes, mut open) = (Vec::new(), Vec::new());
        let (mut in_string, mut escaped, mut previous) = (false, false, b':');
        while let Some(byte) = self.peek()? {
            let mut ends = false;
            match byte {
                b'\r' | b'\n' if in_string => break,
                _ if escaped => escaped = false,
                b'\\' if in_string => escaped = true,
                b'"' => in_string = !in_string,
                _ if in_string => {}
                b'{' | b'[' => {
                    let starts_item = open.last() == Some(&b'[') && matches!(previous, b'[' | b',');
                    if previous != b':' && !starts_item && self.position.column == 1 {
                        break;
                    }
                    open.push(byte);
                }
                b',' | b']' | b'\r' | b'\n' if open.is_empty() && !bytes.is_empty() => {
                    return Ok((bytes, true));
                }
                b'}' | b']' => ends = open.pop().is_none() || open.is_empty(),
                _ => {}
            }
            if !byte.is_ascii_whitespace() {
                previous = byte;
            }
            bytes.push(byte);
            self.step();
            if ends {
                return Ok((bytes, true));
            }
        }
        let is_closed = open.is_empty() && !in_string;
        bytes.truncate(bytes.trim_ascii_end().len());
        Ok((bytes, is_closed))
    }
}
