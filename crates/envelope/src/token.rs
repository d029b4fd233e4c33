//! The type and position of a value that the scanner has passed.

use std::ops::Range;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Stands for a member that the text does not have.
    #[default]
    Absent,
    Null,
    Bool,
    /// A number with neither fraction nor exponent.
    Integer,
    Float,
    PlainString,
    EscapedString,
    Array,
    Object,
}

impl Kind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Absent => "missing",
            Self::Null => "null",
            Self::Bool => "a boolean",
            Self::Integer => "a number",
            Self::Float => "a number with a fraction or an exponent",
            Self::PlainString | Self::EscapedString => "a string",
            Self::Array => "an array",
            Self::Object => "an object",
        }
    }
}

/// Where one checked value lies, quotes and brackets included.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Token {
    pub(crate) kind: Kind,
    pub(crate) start: usize,
    pub(crate) end: usize,
}

impl Token {
    #[inline]
    pub(crate) fn range(self) -> Range<usize> {
        self.start..self.end
    }

    #[inline]
    pub(crate) fn is_string(self) -> bool {
        matches!(self.kind, Kind::PlainString | Kind::EscapedString)
    }

    #[inline]
    pub(crate) fn bytes(self, source: &[u8]) -> &[u8] {
        source.get(self.range()).unwrap_or_default()
    }

    /// The bytes between the quotes or brackets.
    #[inline]
    pub(crate) fn inner(self, source: &[u8]) -> &[u8] {
        match self.bytes(source) {
            [_, inner @ .., _] => inner,
            _ => &[],
        }
    }

    /// The value of an integer literal that fits 64 bits.
    #[inline]
    pub(crate) fn integer(self, source: &[u8]) -> Option<i64> {
        if self.kind != Kind::Integer {
            return None;
        }
        // Summed below zero, where there is room for `i64::MIN`.
        let negated = |digits: &[u8]| {
            digits.iter().try_fold(0_i64, |sum, digit| {
                sum.checked_mul(10)?.checked_sub(i64::from(digit & 0xF))
            })
        };
        match self.bytes(source) {
            [b'-', digits @ ..] => negated(digits),
            digits => negated(digits)?.checked_neg(),
        }
    }
}
