//! Walking checked JSON as spans, for code that replaces some values and must keep the rest.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use crate::scan::{self, Numbers};
use crate::token::{Kind, Token};
use crate::{Error, Limits, text};

/// The type of a JSON value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum JsonKind {
    /// `null`.
    Null,
    /// `true` or `false`.
    Bool,
    /// A number.
    Number,
    /// A string.
    String,
    /// An array.
    Array,
    /// An object.
    Object,
}

/// A value inside a checked JSON text, and where it lies in that text.
///
/// ```
/// use babelqueue_envelope::RawJson;
///
/// let mut data = String::from(r#"{"total": 99.90, "card": {"number": "4242"}}"#);
/// let card = RawJson::parse(&data)?.get("card").and_then(|card| card.get("number"));
/// if let Some(span) = card.map(|number| number.span()) {
///     data.replace_range(span, r#""hidden""#);
/// }
/// assert_eq!(data, r#"{"total": 99.90, "card": {"number": "hidden"}}"#);
/// # Ok::<(), babelqueue_envelope::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct RawJson<'a> {
    source: &'a str,
    token: Token,
}

impl<'a> RawJson<'a> {
    /// Checks a text of any size and depth.
    ///
    /// # Errors
    ///
    /// The text is not exactly one strict JSON value.
    pub fn parse(text: &'a str) -> Result<Self, Error> {
        let token = scan::document(text.as_bytes(), 0, Numbers::Any, Limits::NONE)?;
        Ok(Self {
            source: text,
            token,
        })
    }

    /// The value's type.
    pub fn kind(&self) -> JsonKind {
        match self.token.kind {
            Kind::Absent | Kind::Null => JsonKind::Null,
            Kind::Bool => JsonKind::Bool,
            Kind::Integer | Kind::Float => JsonKind::Number,
            Kind::PlainString | Kind::EscapedString => JsonKind::String,
            Kind::Array => JsonKind::Array,
            Kind::Object => JsonKind::Object,
        }
    }

    /// Where the value lies in the text given to [`parse`](Self::parse), at any depth.
    pub fn span(&self) -> Range<usize> {
        self.token.range()
    }

    /// The value's exact JSON text.
    pub fn text(&self) -> &'a str {
        &self.source[self.span()]
    }

    /// The unescaped content of a string.
    pub fn as_str(&self) -> Option<Cow<'a, str>> {
        text::read(self.source.as_bytes(), self.token)
    }

    /// An object's unescaped keys and their values in order, duplicates included. Empty for any
    /// other type. A walk takes time linear in the object's size.
    pub fn members(&self) -> impl Iterator<Item = (Cow<'a, str>, RawJson<'a>)> + use<'a> {
        let source = self.source;
        scan::members(source.as_bytes(), self.token).map(move |(key, token)| {
            let key = text::read(source.as_bytes(), key).unwrap_or_default();
            (key, Self { source, token })
        })
    }

    /// An array's items in order. Empty for any other type.
    pub fn items(&self) -> impl Iterator<Item = RawJson<'a>> + use<'a> {
        let source = self.source;
        scan::items(source.as_bytes(), self.token).map(move |token| Self { source, token })
    }

    /// The value of an object's member. The last duplicate wins.
    pub fn get(&self, key: &str) -> Option<RawJson<'a>> {
        let named = self.members().filter(|(name, _)| name == key);
        named.last().map(|(_, value)| value)
    }
}

/// Leaves out the text, which can be large or private.
impl fmt::Debug for RawJson<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawJson")
            .field("kind", &self.kind())
            .field("span", &self.span())
            .finish_non_exhaustive()
    }
}
