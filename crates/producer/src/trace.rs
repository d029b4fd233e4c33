//! The trace that a send inherits.

use std::sync::Arc;

tokio::task_local! {
    static TRACE_ID: Arc<str>;
}

/// Runs `work` so that its sends inherit `trace_id`. A worker does this for every handler.
///
/// A task that a handler spawns is outside the handler's trace until it is wrapped in this.
pub fn in_trace<F: Future, T: Into<Arc<str>>>(
    trace_id: T,
    work: F,
) -> impl Future<Output = F::Output> + use<F, T> {
    TRACE_ID.scope(trace_id.into(), work)
}

/// The trace id that a send from here would inherit.
pub fn current_trace_id() -> Option<Arc<str>> {
    TRACE_ID
        .try_with(Arc::clone)
        .ok()
        .filter(|trace_id| !trace_id.trim().is_empty())
}
