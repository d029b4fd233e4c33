//! The handler timeout.

use std::time::Duration;

use async_trait::async_trait;
use babelqueue_routing::{HandlerError, HandlerResult, Message, Middleware, Next, Outcome};

/// What the resolver and the middleware may take beyond the handler's own time.
const AROUND_HANDLER: Duration = Duration::from_secs(60);

/// The innermost layer, so that other middleware sees a timeout as a failure like any other, and its own
/// waits spend none of the handler's time.
pub(crate) struct Timeout(pub(crate) Duration);

#[async_trait]
impl Middleware for Timeout {
    async fn call(&self, message: Message, next: Next<'_>) -> HandlerResult {
        let result = tokio::time::timeout(self.0, next.run(message)).await;
        result.unwrap_or_else(|_| Err(timed_out("the handler", self.0)))
    }
}

/// Bounds a whole dispatch, so that a resolver or middleware that hangs cannot keep its slot either.
pub(crate) async fn backstop(
    handler_limit: Duration,
    dispatch: impl Future<Output = Outcome>,
) -> Outcome {
    let limit = handler_limit.saturating_add(AROUND_HANDLER);
    let outcome = tokio::time::timeout(limit, dispatch).await;
    outcome.unwrap_or_else(|_| Outcome::Failed(timed_out("the resolver or middleware", limit)))
}

fn timed_out(what: &str, limit: Duration) -> HandlerError {
    HandlerError::from(format!("{what} timed out after {limit:?}")).with_exception("Timeout")
}
