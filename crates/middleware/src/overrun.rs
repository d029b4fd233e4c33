//! What layers hold for a handler stays held while its thread runs.
//!
//! A timeout or the end of a drain drops a handler's future, but cannot stop a blocking handler's thread.
//! If its claim or its place under a cap were freed then, the retry would run beside it.

use std::sync::Arc;

type Held = Arc<dyn Send + Sync>;

tokio::task_local! {
    static HELD: Held;
}

/// Runs `work` so that a blocking handler inside it keeps a clone of `held` until its thread ends.
#[cfg(any(feature = "flow", feature = "idempotency"))]
pub(crate) async fn holding<F: Future>(held: Held, work: F) -> F::Output {
    let with_outer: Held = match all_held() {
        Some(outer) => Arc::new((held, outer)),
        None => held,
    };
    HELD.scope(with_outer, work).await
}

/// Everything that the layers around this call hold.
pub(crate) fn all_held() -> Option<Held> {
    HELD.try_with(Arc::clone).ok()
}
