//! Sends large members and bodies ahead of their script, in pieces.
//!
//! The client holds three copies of a command, and a dead letter's has both its member and its record.

use babelqueue_transport::Error;
use bytes::Bytes;
use redis::FromRedisValue;

use crate::consumer::Queue;
use crate::padding;
use crate::scripts::{self, Invocation, Script};

const PIECE_BYTES: usize = 1 << 20;

/// A call of a script that begins with `join.lua`.
pub(crate) struct Piecewise<'a> {
    queue: &'a Queue,
    pub(crate) script: Invocation,
    hash: String,
    /// Each with its position in `ARGV`.
    large: Vec<(usize, Bytes)>,
}

impl<'a> Piecewise<'a> {
    /// A call on the queue's keys, with room for this many arguments and bytes.
    pub(crate) fn new(queue: &'a Queue, script: &Script, count: usize, bytes: usize) -> Self {
        let hash = (queue.keys).with(&format!(":bq:pieces:{:016x}", padding::random()));
        let keys: Vec<_> = queue.script_keys.iter().chain([&hash]).collect();
        Self {
            queue,
            script: script.sized(&keys, count, bytes),
            hash,
            large: Vec::new(),
        }
    }

    /// Adds an argument that may be large.
    pub(crate) fn body(&mut self, body: &Bytes) -> &mut Self {
        if body.len() > PIECE_BYTES {
            let position = self.script.arg("").argument_count();
            self.large.push((position, body.clone()));
        } else {
            self.script.arg(&body[..]);
        }
        self
    }

    pub(crate) async fn run<T: FromRedisValue>(mut self) -> Result<T, Error> {
        let Queue { link, keys, .. } = self.queue;
        let mut counts = String::new();
        for (position, body) in &self.large {
            for (piece, number) in body.chunks(PIECE_BYTES).zip(1..) {
                let mut put = scripts::PIECE.on(&[&keys.leases(), &self.hash]);
                put.arg(format!("{position}:{number}")).arg(piece);
                link.run::<()>(&put).await?;
            }
            counts += &format!("{position}:{} ", body.len().div_ceil(PIECE_BYTES));
        }
        link.run(self.script.arg(counts)).await
    }
}
