//! Tests of an application's handlers and sends, with no broker.

mod broker;
mod message;

pub use broker::{Dead, TestBroker};
pub use message::TestMessage;
