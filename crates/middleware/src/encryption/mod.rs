//! Encrypts the values that a schema marks with `x-gdpr-sensitive`, as the other SDKs do.
//!
//! ```
//! use babelqueue_middleware::encryption::{Encryption, Key};
//! use babelqueue_middleware::registry::Registry;
//!
//! let urn = "urn:babel:users:registered";
//! let registry = Registry::new().with_schema(urn, r#"{"properties": {"email": {"x-gdpr-sensitive": true}}}"#)?;
//! let encryption = Encryption::new(&registry, Key::new(&[7; 32])?);
//!
//! let data = r#"{"credit": 10.50, "email": "ada@example.com"}"#;
//! let stored = encryption.encrypt(urn, data)?;
//! assert!(stored.contains("10.50") && !stored.contains("ada@"));
//! assert_eq!(encryption.decrypt(urn, &stored)?, data);
//! # Ok::<(), babelqueue_routing::BoxError>(())
//! ```

mod cipher;
mod redact;
mod splice;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use babelqueue_envelope::RawJson;
use babelqueue_producer::{SendMiddleware, Sending};
use babelqueue_routing::{BoxError, HandlerResult, Message, Middleware, Next};
use serde_json::Value;

pub use self::cipher::{ByteOrder, Key, KeyError};
use crate::registry::Registry;
use crate::sensitive::{Marks, is_marked};

/// A layer that encrypts on a producer and decrypts on a dispatcher.
///
/// Only the handler sees cleartext: a retry or a dead letter keeps the stored bytes, and a marked value
/// that the handler's error quotes is redacted. A value that cannot be decrypted is an ordinary failure.
#[derive(Clone, Debug)]
#[must_use]
pub struct Encryption {
    marks: Arc<BTreeMap<String, Marks>>,
    /// The first one encrypts.
    keys: Vec<Key>,
    order: ByteOrder,
}

/// A value cannot be encrypted or decrypted. The text names its place, and never holds the value.
#[derive(Debug, thiserror::Error)]
#[error("`{path}` of {urn:?} cannot be {verb}: {problem}")]
pub struct EncryptionError {
    urn: String,
    path: String,
    verb: &'static str,
    problem: &'static str,
}

impl EncryptionError {
    /// The place at fault, such as `data.cards[2].number`.
    pub fn path(&self) -> &str {
        &self.path
    }
}

impl Encryption {
    /// Protects the registry's marked values with `key`.
    ///
    /// Every SDK finds marks through `properties` and `items` only. One anywhere else, such as under
    /// `anyOf` or `definitions`, protects nothing, and is logged as a warning.
    pub fn new(registry: &Registry, key: Key) -> Self {
        let marks = registry.iter().filter_map(|(urn, schema)| {
            let marks = Marks::within(schema);
            if marks_in_schema(schema) > marks_reached(&marks) {
                tracing::warn!(
                    ?urn,
                    "a value marked x-gdpr-sensitive may be sent in the clear: only marks under \
                     `properties` and `items` count"
                );
            }
            (!marks.properties.is_empty()).then(|| (urn.clone(), marks))
        });
        Self {
            marks: Arc::new(marks.collect()),
            keys: vec![key],
            order: ByteOrder::default(),
        }
    }

    /// Also decrypts with this key, so that keys can be rotated while messages wait.
    pub fn with_old_key(mut self, key: Key) -> Self {
        self.keys.push(key);
        self
    }

    /// Sets the order that is written. Choose [`ByteOrder::Php`] for messages that PHP consumes.
    pub fn with_byte_order(self, order: ByteOrder) -> Self {
        Self { order, ..self }
    }

    /// Replaces each marked value in the JSON text of a message's data with a string.
    ///
    /// # Errors
    /// When the text is not JSON.
    pub fn encrypt<'a>(&self, urn: &str, data: &'a str) -> Result<Cow<'a, str>, EncryptionError> {
        self.rewrite(urn, data, "encrypted", |value| {
            let sealed = self.keys[0].seal(value.text().as_bytes(), self.order)?;
            Ok(Some(format!("\"{sealed}\"")))
        })
    }

    /// Restores each marked value that is a string.
    ///
    /// # Errors
    /// When no key opens one of them.
    pub fn decrypt<'a>(&self, urn: &str, data: &'a str) -> Result<Cow<'a, str>, EncryptionError> {
        self.rewrite(urn, data, "decrypted", |value| {
            let Some(sealed) = value.as_str() else {
                return Ok(None);
            };
            let cleartext = String::from_utf8(cipher::open(&self.keys, &sealed)?).ok();
            // Anything but exactly one value would change the data around it.
            let json = cleartext.filter(|text| RawJson::parse(text).is_ok());
            json.map(Some).ok_or("its cleartext is not JSON")
        })
    }

    fn rewrite<'a>(
        &self,
        urn: &str,
        data: &'a str,
        verb: &'static str,
        replace: impl Fn(RawJson<'_>) -> Result<Option<String>, &'static str>,
    ) -> Result<Cow<'a, str>, EncryptionError> {
        let Some(marks) = self.marks.get(urn) else {
            return Ok(Cow::Borrowed(data));
        };
        splice::splice(data, marks, replace)
            .map(Cow::Owned)
            .map_err(|(path, problem)| EncryptionError {
                urn: urn.to_owned(),
                path: path.to_string(),
                verb,
                problem,
            })
    }
}

#[async_trait]
impl Middleware for Encryption {
    async fn call(&self, message: Message, next: Next<'_>) -> HandlerResult {
        let Some(marks) = self.marks.get(message.urn()) else {
            return next.run(message).await;
        };
        let cleartext: Arc<str> = self.decrypt(message.urn(), message.raw_data())?.into();
        let result = next.run(message.with_data(cleartext.clone())).await;
        result.map_err(|error| redact::without_cleartext(error, &cleartext, marks))
    }
}

impl SendMiddleware for Encryption {
    fn before_send(&self, message: &mut Sending) -> Result<(), BoxError> {
        if let Cow::Owned(sealed) = self.encrypt(message.urn(), message.raw_data())? {
            message.set_data(sealed);
        }
        Ok(())
    }
}

fn marks_in_schema(node: &Value) -> usize {
    let inner: usize = match node {
        Value::Object(members) => members.values().map(marks_in_schema).sum(),
        Value::Array(items) => items.iter().map(marks_in_schema).sum(),
        _ => 0,
    };
    inner + usize::from(is_marked(node))
}

fn marks_reached(marks: &Marks) -> usize {
    let inner = marks.properties.values().chain(marks.items.as_deref());
    inner.map(marks_reached).sum::<usize>() + usize::from(marks.whole)
}
