//! Waits for a list to have an entry.

use std::sync::Arc;
use std::time::Duration;

use babelqueue_transport::Error;
use tokio::task::JoinSet;

use crate::errors;
use crate::link::Link;

/// How long one command blocks. Its end shows that the connection is alive.
const BLOCK: Duration = Duration::from_secs(5);

/// A full server refuses the command, and then the list is polled.
const POLL_WHEN_FULL: Duration = Duration::from_millis(100);

/// Blocks on a connection of its own, with a command that moves the head to where it already is. A
/// message is thus never off the list without a lease.
pub(crate) struct Waker {
    link: Arc<Link>,
    list: Arc<str>,
    /// At most one. The server cannot be told to stop blocking, so a wait that was given up goes on
    /// as a task, and the next one joins it.
    blocked: JoinSet<Result<(), Error>>,
}

impl Waker {
    pub(crate) fn new(link: Link, list: &str) -> Self {
        Self {
            link: Arc::new(link),
            list: list.into(),
            blocked: JoinSet::new(),
        }
    }

    /// Returns when the list may have an entry. This is cancel-safe.
    pub(crate) async fn wait(&mut self) -> Result<(), Error> {
        // A wait that ended before this call says nothing about the list or the server as they are now.
        self.blocked.try_join_next();
        if self.blocked.is_empty() {
            (self.blocked).spawn(block(self.link.clone(), self.list.clone()));
        }
        let joined = self.blocked.join_next().await;
        joined.and_then(Result::ok).unwrap_or(Ok(()))
    }
}

async fn block(link: Arc<Link>, list: Arc<str>) -> Result<(), Error> {
    let mut command = redis::cmd("BLMOVE");
    command.arg(&[&*list, &*list, "LEFT", "LEFT"]);
    command.arg(BLOCK.as_secs());
    match link.connection().await?.query(&command, BLOCK).await {
        Err(error) if errors::is_out_of_memory(&error) => {
            tokio::time::sleep(POLL_WHEN_FULL).await;
            Ok(())
        }
        outcome => outcome,
    }
}
