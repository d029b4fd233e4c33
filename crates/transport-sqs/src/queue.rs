//! Queue names that SQS accepts.

use std::fmt;

use babelqueue_transport::{Error, QueueName};

const FIFO: &str = ".fifo";
const MAX_LENGTH: usize = 80;

#[derive(Clone, Debug)]
pub(crate) struct Queue {
    name: String,
    holds_dead_letters: bool,
}

impl Queue {
    pub(crate) fn new(name: &QueueName) -> Result<Self, Error> {
        let name = name.as_str();
        let base = name.strip_suffix(FIFO).unwrap_or(name);
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if base.is_empty() || name.len() > MAX_LENGTH || !base.bytes().all(is_legal) {
            return Err(Error::refused(format_args!(
                "queue \"{name}\": an SQS name has at most {MAX_LENGTH} ASCII letters, digits, hyphens \
                 and underscores, and no dot but that of a final {FIFO}"
            )));
        }
        Ok(Self {
            name: name.to_owned(),
            holds_dead_letters: false,
        })
    }

    pub(crate) fn dead_letters(&self) -> Result<Self, Error> {
        let name = match self.name.strip_suffix(FIFO) {
            Some(base) => format!("{base}-dlq{FIFO}"),
            None => format!("{}-dlq", self.name),
        };
        if name.len() > MAX_LENGTH {
            return Err(Error::configuration(format_args!(
                "{self}: the name of its dead-letter queue, {name:?}, is over the {MAX_LENGTH} \
                 characters that SQS allows; choose a shorter name"
            )));
        }
        Ok(Self {
            name,
            holds_dead_letters: true,
        })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn is_fifo(&self) -> bool {
        is_fifo(&self.name)
    }

    pub(crate) fn holds_dead_letters(&self) -> bool {
        self.holds_dead_letters
    }
}

pub(crate) fn is_fifo(name: &str) -> bool {
    name.ends_with(FIFO)
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = if self.holds_dead_letters {
            "dead-letter queue"
        } else {
            "queue"
        };
        write!(f, "SQS {role} {:?}", self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue(name: &str) -> Result<Queue, Error> {
        Queue::new(&name.parse().unwrap())
    }

    #[test]
    fn a_dead_letter_queue_gets_a_legal_name_or_an_error() {
        let dead = |name: &str| queue(name).unwrap().dead_letters().map(|dead| dead.name);
        assert_eq!(dead("orders").unwrap(), "orders-dlq");
        assert_eq!(dead("orders.fifo").unwrap(), "orders-dlq.fifo");
        assert_eq!(dead(&"q".repeat(76)).unwrap().len(), 80);
        assert!(
            dead(&"q".repeat(77))
                .unwrap_err()
                .to_string()
                .contains("shorter")
        );
    }

    #[test]
    fn an_illegal_name_is_refused_by_name() {
        let long_fifo = format!("{}.fifo", "q".repeat(76));
        for name in [
            "orders.dlq",
            "a.b.fifo",
            ".fifo",
            "a b",
            "é",
            "a/b",
            &long_fifo,
        ] {
            assert!(queue(name).unwrap_err().to_string().contains(name));
        }
    }
}
