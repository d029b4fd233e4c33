//! Lets BabelQueue's own middleware run scripts on the transport's connection.

use babelqueue_transport::Error;
use redis::Value;

use crate::{RedisTransport, Script};

/// What a script returned.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reply {
    /// Nothing, or `false`.
    Nil,
    /// A number, or `true`.
    Integer(i64),
    /// A string or a status.
    Bytes(Vec<u8>),
    /// A table.
    Array(Vec<Reply>),
}

impl RedisTransport {
    /// Runs a script. `keys` are used as given, with no prefix, and on a cluster must share a slot.
    ///
    /// # Errors
    /// The server is unreachable, refuses the script, or does not reply in time.
    #[doc(hidden)]
    pub async fn eval(
        &self,
        script: &Script,
        keys: &[&[u8]],
        args: &[&[u8]],
    ) -> Result<Reply, Error> {
        let mut invocation = script.on(keys);
        for argument in args {
            invocation.arg(*argument);
        }
        self.link().run(&invocation).await.map(reply)
    }
}

fn reply(value: Value) -> Reply {
    match value {
        Value::Int(number) => Reply::Integer(number),
        Value::BulkString(bytes) => Reply::Bytes(bytes),
        Value::SimpleString(text) => Reply::Bytes(text.into()),
        Value::Okay => Reply::Bytes("OK".into()),
        Value::Array(values) => Reply::Array(values.into_iter().map(reply).collect()),
        _ => Reply::Nil,
    }
}
