use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::Error;

/// The longest name that RabbitMQ and the SQL tables can hold.
const MAX_BYTES: usize = 255;

/// A queue's name: not blank, at most 255 bytes, and free of control characters, so it is safe to print.
///
/// A broker may be stricter, and then its transport says so.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueName(Arc<str>);

impl QueueName {
    /// Checks a name.
    ///
    /// # Errors
    /// When the name breaks one of the rules above.
    pub fn new(name: &str) -> Result<Self, Error> {
        if name.trim().is_empty() {
            return Err(Error::refused("the queue name is blank"));
        }
        if name.len() > MAX_BYTES {
            return Err(Error::refused(format!(
                "the queue name is {} bytes long, and the limit is {MAX_BYTES}",
                name.len()
            )));
        }
        if name.contains(char::is_control) {
            return Err(Error::refused(format!(
                "the queue name {name:?} has a control character"
            )));
        }
        Ok(Self(name.into()))
    }

    /// The name.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for QueueName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::new(name)
    }
}

impl AsRef<str> for QueueName {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl From<QueueName> for Arc<str> {
    fn from(name: QueueName) -> Self {
        name.0
    }
}

impl fmt::Display for QueueName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for QueueName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_is_blank_long_or_unprintable_is_refused_with_the_cause() {
        for (name, cause) in [
            (" ", "blank"),
            (&"q".repeat(256), "256 bytes"),
            ("a\nb", r#""a\nb""#),
        ] {
            let error = QueueName::new(name).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
        assert_eq!(
            QueueName::new("{eu}:orders é").unwrap().as_str(),
            "{eu}:orders é"
        );
    }
}
