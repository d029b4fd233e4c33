//! Reading whatever any SDK, or the broker itself, has left in a dead-letter queue.

use std::borrow::Cow;
use std::fmt;

use crate::scan::{self, Numbers};
use crate::token::Token;
use crate::{DeadLetter, Envelope, Limits, base64, text};

/// How a [`DeadRecord`] is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RecordForm {
    /// An envelope that decodes. It has no block if the broker itself moved it.
    Envelope,
    /// A JSON object that does not decode as an envelope, with the block added to it.
    Object,
    /// `{"raw":…,"dead_letter":…}`, with the body as text.
    Raw,
    /// The same, with the body in base64.
    Base64,
    /// InitPHP's record of a body that it could not read: only a count and the block remain.
    BodyLost,
    /// Any other bytes, with no block.
    Opaque,
}

/// One entry of a dead-letter queue, in any form. Take it out of a Redis header frame first.
///
/// ```
/// use babelqueue_envelope::{DeadLetter, DeadRecord, Limits, poison_record};
///
/// let block = DeadLetter::new(DeadLetter::POISON, "orders", 1_767_225_600_000, 0);
/// let stored = poison_record(b"caf\xE9", &block, Limits::default());
///
/// let record = DeadRecord::read(&stored);
/// assert!(record.is_poison());
/// assert_eq!(record.block(), Some(&block));
/// assert_eq!(record.original().as_deref(), Some(&b"caf\xE9"[..]));
/// ```
#[derive(Clone)]
pub struct DeadRecord<'a> {
    bytes: &'a [u8],
    block: Option<DeadLetter>,
    content: Content<'a>,
}

#[derive(Clone)]
enum Content<'a> {
    Envelope(Box<Envelope<&'a [u8]>>),
    Object,
    Raw(Token),
    Base64(Vec<u8>),
    BodyLost,
    Opaque,
}

impl<'a> DeadRecord<'a> {
    /// Reads any bytes. No limits apply, since a record may be here because it broke them.
    pub fn read(bytes: &'a [u8]) -> Self {
        let (block, content) = match Envelope::decode_with(bytes, Limits::NONE) {
            Ok(envelope) => (envelope.dead_letter(), Content::Envelope(envelope.into())),
            Err(_) => match read_other(bytes) {
                Some((block, content)) => (Some(block), content),
                None => (None, Content::Opaque),
            },
        };
        Self {
            bytes,
            block,
            content,
        }
    }

    /// How the record is stored.
    pub fn form(&self) -> RecordForm {
        match self.content {
            Content::Envelope(_) => RecordForm::Envelope,
            Content::Object => RecordForm::Object,
            Content::Raw(_) => RecordForm::Raw,
            Content::Base64(_) => RecordForm::Base64,
            Content::BodyLost => RecordForm::BodyLost,
            Content::Opaque => RecordForm::Opaque,
        }
    }

    /// The record, as it is stored.
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The `dead_letter` block, if the record has one.
    pub fn block(&self) -> Option<&DeadLetter> {
        self.block.as_ref()
    }

    /// The record as an envelope, if it decodes as one. It may still be poison.
    pub fn envelope(&self) -> Option<&Envelope<&'a [u8]>> {
        match &self.content {
            Content::Envelope(envelope) => Some(envelope),
            _ => None,
        }
    }

    /// Whether a replay is pointless: the record is not an envelope of a supported version, or a
    /// worker gave [`DeadLetter::POISON`] as its reason.
    pub fn is_poison(&self) -> bool {
        self.block()
            .is_some_and(|block| block.reason() == DeadLetter::POISON)
            || self
                .envelope()
                .is_none_or(|envelope| envelope.check_supported().is_err())
    }

    /// The body without its block or wrapper, or `None` if it was lost.
    ///
    /// For a poison record these are exactly the bytes that the worker received. An envelope that
    /// failed keeps its final `attempts`; to replay it, use [`Envelope::redriven`].
    pub fn original(&self) -> Option<Cow<'a, [u8]>> {
        match &self.content {
            Content::Envelope(_) | Content::Object if self.block.is_some() => {
                without_block(self.bytes).map(Cow::Owned)
            }
            Content::Envelope(_) | Content::Object | Content::Opaque => Some(self.bytes.into()),
            Content::Raw(raw) => Some(text::utf8_bytes(self.bytes, *raw)),
            Content::Base64(body) => Some(body.clone().into()),
            Content::BodyLost => None,
        }
    }
}

/// Leaves out the body, which can be large or private.
impl fmt::Debug for DeadRecord<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeadRecord")
            .field("form", &self.form())
            .field("block", &self.block)
            .field("len", &self.bytes.len())
            .finish_non_exhaustive()
    }
}

/// Reads a record that is not an envelope, if it has a block.
fn read_other(bytes: &[u8]) -> Option<(DeadLetter, Content<'_>)> {
    let shape = Shape::read(bytes)?;
    let block = DeadLetter::read(bytes, shape.block?.1)?;
    let content = if shape.is_wrapper() {
        unwrap(bytes, &shape).unwrap_or(Content::Object)
    } else if shape.is_body_lost(&block) {
        Content::BodyLost
    } else {
        Content::Object
    };
    Some((block, content))
}

fn unwrap<'a>(bytes: &[u8], shape: &Shape) -> Option<Content<'a>> {
    let Some(encoding) = shape.raw_encoding else {
        return Some(Content::Raw(shape.raw));
    };
    if text::read(bytes, encoding)? != "base64" {
        return None;
    }
    base64::decode(&text::utf8_bytes(bytes, shape.raw)).map(Content::Base64)
}

/// Cuts out the block and one comma, which undoes what `poison_record` adds.
fn without_block(bytes: &[u8]) -> Option<Vec<u8>> {
    let (key, value) = Shape::read(bytes)?.block?;
    let (before, after) = (&bytes[..key.start], &bytes[value.end..]);
    let parts = match before.trim_ascii_end().strip_suffix(b",") {
        Some(before) => [before, after],
        None => [
            before,
            after.trim_ascii_start().strip_prefix(b",").unwrap_or(after),
        ],
    };
    Some(parts.concat())
}

/// The top-level members that tell the forms apart. The writer consults it too, so that it never
/// makes a record that would be read as another form.
#[derive(Default)]
pub(crate) struct Shape {
    /// The key and value of the last `dead_letter`.
    pub(crate) block: Option<(Token, Token)>,
    raw: Token,
    raw_encoding: Option<Token>,
    has_attempts: bool,
    has_others: bool,
}

impl Shape {
    fn read(bytes: &[u8]) -> Option<Self> {
        let root = scan::document(bytes, 0, Numbers::Any, Limits::NONE).ok()?;
        Some(Self::of(bytes, root))
    }

    pub(crate) fn of(source: &[u8], object: Token) -> Self {
        let mut shape = Self::default();
        for (key, value) in scan::members(source, object) {
            match &*text::utf8_bytes(source, key) {
                b"dead_letter" => shape.block = Some((key, value)),
                b"raw" => shape.raw = value,
                b"raw_encoding" => shape.raw_encoding = Some(value),
                b"attempts" => shape.has_attempts = true,
                _ => shape.has_others = true,
            }
        }
        shape
    }

    pub(crate) fn is_wrapper(&self) -> bool {
        self.raw.is_string() && !self.has_attempts && !self.has_others
    }

    /// InitPHP never gives the reason `poison`; with that reason, `{"attempts":0}` was the body.
    pub(crate) fn is_body_lost(&self, block: &DeadLetter) -> bool {
        self.has_attempts
            && !self.has_others
            && self.raw.range().is_empty()
            && self.raw_encoding.is_none()
            && block.reason() != DeadLetter::POISON
    }
}
