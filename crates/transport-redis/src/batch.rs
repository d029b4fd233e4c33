//! Splits batches into calls that a script can take.

use babelqueue_transport::{Error, ErrorKind};

/// The most messages in one call. It equals `STEP` in `common.lua`.
pub(crate) const MAX_MESSAGES: usize = 1000;

/// A call takes no further message once it has this many bytes.
pub(crate) const MAX_BYTES: usize = 16 << 20;

/// Consecutive runs of `items` within both limits, each with its size.
pub(crate) fn chunks<T>(
    mut items: &[T],
    size: impl Fn(&T) -> usize,
) -> impl Iterator<Item = (&[T], usize)> {
    std::iter::from_fn(move || {
        let (mut count, mut bytes) = (0, 0);
        while count < items.len().min(MAX_MESSAGES) && bytes < MAX_BYTES {
            bytes += size(&items[count]);
            count += 1;
        }
        let (chunk, rest) = items.split_at(count);
        items = rest;
        (count > 0).then_some((chunk, bytes))
    })
}

/// The error for what was not sent because an earlier call failed with `error`. Trying each in turn
/// would multiply the deadline, and could store messages out of order.
pub(crate) fn not_sent(error: &Error) -> Error {
    match error.kind() {
        ErrorKind::UnknownOutcome => Error::passing(format!("not sent, after: {error}")),
        _ => error.clone(),
    }
}
