use std::time::Duration;

use bytes::Bytes;

/// What should become of a leased message. Whatever is stored again keeps the delivery's headers.
///
/// The list is closed on purpose: a transport that met an action it did not know could only strand the
/// message, so the compiler makes it handle them all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Remove it.
    Ack,
    /// Deliver it again, with this failure counted. Its crash count restarts, since `attempts` has it.
    Retry {
        /// The envelope with its new count.
        body: Bytes,
        /// That count, for brokers that keep it outside the body.
        attempts: u64,
        /// The back-off. The message is never delivered sooner.
        delay: Duration,
    },
    /// Put it behind the waiting messages, with its bytes and all its counts unchanged.
    Release {
        /// The message is never delivered sooner.
        delay: Duration,
    },
    /// Make it ready at once, in its old place where the broker allows, with its bytes and all its
    /// counts unchanged.
    GiveBack,
    /// Move it to the dead-letter queue.
    DeadLetter {
        /// The record to store.
        body: Bytes,
    },
}

/// How a settle or an extend ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settled {
    /// The lease was held, and the broker acted.
    Done,
    /// The lease was gone, so the message is someone else's.
    LeaseLost,
}
