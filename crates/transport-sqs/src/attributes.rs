//! The ten message attributes: a view of the envelope, the sender's headers, and our own notes.

use std::collections::HashMap;

use aws_sdk_sqs::types::MessageAttributeValue;
use babelqueue_envelope::{Envelope, SCHEMA_VERSION};
use babelqueue_transport::Headers;

const MAX_ATTRIBUTES: usize = 10;

const JOB: &str = "bq-job";
const TRACE_ID: &str = "bq-trace-id";
const MESSAGE_ID: &str = "bq-message-id";
const SOURCE_LANG: &str = "bq-source-lang";
const CREATED_AT: &str = "bq-created-at";
const VERSION: &str = "bq-schema-version";
/// On the copy of a released message: its count so far, and how long it has yet to wait.
pub(crate) const CARRY: &str = "bq-rust-carry";
/// On a FIFO dead letter: the group that the message had.
pub(crate) const GROUP: &str = "bq-rust-group";

/// Attributes that only repeat the body and can make room for others, the least useful first.
const SPARE: [&str; 5] = [CREATED_AT, SOURCE_LANG, TRACE_ID, MESSAGE_ID, JOB];

#[derive(Clone, Debug, Default)]
pub(crate) struct Attributes(pub(crate) HashMap<String, MessageAttributeValue>);

impl Attributes {
    /// The fields that every SDK copies from an envelope. A value that SQS would refuse is left out.
    pub(crate) fn project(envelope: &Envelope<&str>) -> Self {
        let mut attributes = Self::default();
        for (name, text) in [
            (JOB, Some(envelope.urn())),
            (TRACE_ID, Some(envelope.trace_id())),
            (MESSAGE_ID, envelope.id()),
            (SOURCE_LANG, envelope.lang()),
        ] {
            if let Some(text) = text.filter(|text| text.chars().all(is_allowed)) {
                attributes.set(name, "String", text);
            }
        }
        for (name, number) in [
            (VERSION, envelope.schema_version()),
            (CREATED_AT, envelope.created_at()),
        ] {
            if let Some(number) = number {
                attributes.set(name, "Number", &number.to_string());
            }
        }
        attributes
    }

    /// SQS has no empty value, so one is left out.
    fn set(&mut self, name: &str, data_type: &str, text: &str) {
        let value = MessageAttributeValue::builder()
            .data_type(data_type)
            .string_value(text);
        if let Ok(value) = value.build()
            && !text.is_empty()
        {
            self.0.insert(name.to_owned(), value);
        }
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.string_value()
    }

    /// Adds a header, or says why SQS cannot carry it.
    pub(crate) fn add_header(&mut self, name: &str, value: &str) -> Result<(), String> {
        if is_reserved(name) {
            return Err(format!("the header name {name:?} is reserved"));
        }
        if !is_legal_name(name) {
            return Err(format!(
                "the header name {name:?} is not a legal attribute name: use up to 256 ASCII letters, \
                 digits, hyphens, underscores and single inner dots, with no AWS. or Amazon. in front"
            ));
        }
        if !value.chars().all(is_allowed) {
            return Err(format!(
                "the header {name:?} has a character that SQS does not allow"
            ));
        }
        self.set(name, "String", value);
        Ok(())
    }

    /// Adds one of our own notes if room can be made, and returns whether it did.
    pub(crate) fn add_note(&mut self, name: &str, text: &str) -> bool {
        let mut noted = self.clone();
        noted.set(name, "String", text);
        noted.make_room();
        let fits = noted.excess() == 0;
        if fits {
            *self = noted;
        }
        fits
    }

    /// Drops copies of the body's fields until the rest fits.
    pub(crate) fn make_room(&mut self) {
        for name in SPARE {
            if self.excess() > 0 {
                self.0.remove(name);
            }
        }
    }

    /// How many attributes there are too many.
    pub(crate) fn excess(&self) -> usize {
        self.0.len().saturating_sub(MAX_ATTRIBUTES)
    }

    pub(crate) fn without_notes(&self) -> Self {
        self.filtered(|name| name != CARRY && name != GROUP)
    }

    /// What the sender added, of whatever type.
    pub(crate) fn foreign(&self) -> Self {
        self.filtered(|name| !is_reserved(name))
    }

    fn filtered(&self, keep: impl Fn(&str) -> bool) -> Self {
        let kept = self.0.iter().filter(|(name, _)| keep(name));
        Self(
            kept.map(|(name, value)| (name.clone(), value.clone()))
                .collect(),
        )
    }

    pub(crate) fn headers(&self) -> Headers {
        let foreign = self.0.iter().filter(|(name, _)| !is_reserved(name));
        foreign
            .filter_map(|(name, value)| Some((name, value.string_value()?)))
            .collect()
    }

    /// What they add to a message's size.
    pub(crate) fn bytes(&self) -> usize {
        let size = |(name, value): (&String, &MessageAttributeValue)| {
            let text = value.string_value().map_or(0, str::len);
            let binary = value.binary_value().map_or(0, |blob| blob.as_ref().len());
            name.len() + value.data_type().len() + text + binary
        };
        self.0.iter().map(size).sum()
    }

    /// The version gate: a blank version passes, as does exactly the supported one.
    pub(crate) fn rejection(&self) -> Option<String> {
        let version = self.text(VERSION)?;
        let is_blank = version
            .bytes()
            .all(|byte| b" \t\n\x0b\x0c\r".contains(&byte));
        (!is_blank && version != SCHEMA_VERSION.to_string()).then(|| {
            let shown: String = version.chars().take(32).collect();
            format!("the attribute {VERSION} is {shown:?}, and only {SCHEMA_VERSION} is supported")
        })
    }
}

fn is_reserved(name: &str) -> bool {
    SPARE.contains(&name) || [VERSION, CARRY, GROUP].contains(&name)
}

fn is_legal_name(name: &str) -> bool {
    let is_word = |word: &str| {
        !word.is_empty()
            && word
                .bytes()
                .all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
    };
    let is_amazons = name.split_once('.').is_some_and(|(first, _)| {
        first.eq_ignore_ascii_case("aws") || first.eq_ignore_ascii_case("amazon")
    });
    name.len() <= 256 && name.split('.').all(is_word) && !is_amazons
}

/// Whether SQS takes this character in a body or a value.
pub(crate) fn is_allowed(character: char) -> bool {
    matches!(character, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_gate_passes_only_a_blank_or_exactly_one() {
        let is_gated = |version| {
            let mut attributes = Attributes::default();
            attributes.set(VERSION, "String", version);
            attributes.rejection().is_some()
        };
        assert_eq!(["", " \t\x0b", "1"].map(is_gated), [false; 3]);
        assert_eq!(
            ["2", "01", " 1", "1.0", "x", "\u{a0}"].map(is_gated),
            [true; 6]
        );
    }

    #[test]
    fn a_header_needs_a_legal_name_of_its_own() {
        let is_taken = |name| Attributes::default().add_header(name, "x").is_ok();
        assert_eq!(
            ["a.b-c_D9", "aws", "bq-replay-bypass"].map(is_taken),
            [true; 3]
        );
        let long = "h".repeat(257);
        let bad = [
            "", "a b", ".a", "a.", "a..b", "AWS.x", "amazon.x", "é", &long, JOB, CARRY,
        ];
        assert_eq!(bad.map(is_taken), [false; 11]);
    }
}
