//! The handler timeout.

use std::time::Duration;

use async_trait::async_trait;
use babelqueue_routing::{HandlerError, HandlerResult, Message, Middleware, Next};

/// The innermost layer, so that other middleware sees a timeout as a failure like any other, and its own
/// waits spend none of the handler's time.
pub(crate) struct Timeout(pub(crate) Duration);

#[async_trait]
impl Middleware for Timeout {
    async fn call(&self, message: Message, next: Next<'_>) -> HandlerResult {
        let Self(limit) = *self;
        tokio::time::timeout(limit, next.run(message))
            .await
            .unwrap_or_else(|_| {
                Err(
                    HandlerError::from(format!("the handler timed out after {limit:?}"))
                        .with_exception("Timeout"),
                )
            })
    }
}
