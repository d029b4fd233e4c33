//! JSON as serde_json reads it, in a tree that keeps duplicate keys and each value's exact text.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

#[derive(Debug)]
pub(crate) struct Node<'a> {
    pub(crate) text: &'a str,
    pub(crate) value: Value<'a>,
}

#[derive(Debug)]
pub(crate) enum Value<'a> {
    Null,
    Bool,
    Number,
    String(String),
    Array(Vec<Node<'a>>),
    Object(Vec<(String, Node<'a>)>),
}

impl<'a> Node<'a> {
    /// `None` unless the bytes are exactly one strict JSON value.
    pub(crate) fn parse(bytes: &'a [u8]) -> Option<Self> {
        Self::from_raw(serde_json::from_str(str::from_utf8(bytes).ok()?).ok()?)
    }

    fn from_raw(raw: &'a RawValue) -> Option<Self> {
        let text = raw.get();
        let value = match text.as_bytes()[0] {
            b'n' => Value::Null,
            b't' | b'f' => Value::Bool,
            b'"' => Value::String(serde_json::from_str(text).ok()?),
            b'[' => {
                let mut items = Vec::new();
                for item in serde_json::from_str::<Vec<_>>(text).ok()? {
                    items.push(Self::from_raw(item)?);
                }
                Value::Array(items)
            }
            b'{' => {
                let mut reader = serde_json::Deserializer::from_str(text);
                let mut members = Vec::new();
                for (key, value) in reader.deserialize_map(RawMembers).ok()? {
                    members.push((key, Self::from_raw(value)?));
                }
                Value::Object(members)
            }
            _ => Value::Number,
        };
        Some(Self { text, value })
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub(crate) fn is_object(&self) -> bool {
        matches!(self.value, Value::Object(_))
    }

    pub(crate) fn as_str(&self) -> Option<&str> {
        match &self.value {
            Value::String(text) => Some(text),
            _ => None,
        }
    }

    pub(crate) fn as_i64(&self) -> Option<i64> {
        self.text.parse().ok()
    }

    pub(crate) fn members(&self) -> &[(String, Node<'a>)] {
        match &self.value {
            Value::Object(members) => members,
            _ => &[],
        }
    }

    pub(crate) fn items(&self) -> &[Node<'a>] {
        match &self.value {
            Value::Array(items) => items,
            _ => &[],
        }
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Node<'a>> {
        let found = self.members().iter().rfind(|(name, _)| name == key);
        found.map(|(_, value)| value)
    }

    pub(crate) fn string_at(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str()
    }

    pub(crate) fn integer_at(&self, key: &str) -> Option<i64> {
        self.get(key)?.as_i64()
    }

    pub(crate) fn depth(&self) -> usize {
        match self.value {
            Value::Array(_) | Value::Object(_) => {
                1 + self.children().map(Self::depth).max().unwrap_or(0)
            }
            _ => 0,
        }
    }

    pub(crate) fn numbers_are_finite(&self) -> bool {
        match self.value {
            Value::Number => self.text.parse().is_ok_and(f64::is_finite),
            _ => self.children().all(Self::numbers_are_finite),
        }
    }

    fn children(&self) -> impl Iterator<Item = &Node<'a>> {
        let values = self.members().iter().map(|(_, value)| value);
        values.chain(self.items())
    }
}

struct RawMembers;

impl<'a> Visitor<'a> for RawMembers {
    type Value = Vec<(String, &'a RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
