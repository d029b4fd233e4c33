use std::error::Error;
use std::fmt;
use std::time::Duration;

use crate::data_error::Misfit;

/// Any error.
pub type BoxError = Box<dyn Error + Send + Sync>;

/// Why a handler did not acknowledge its message.
///
/// `?` turns any error into one that is retried, except a [`DataError`](crate::DataError), which no retry could mend. As
/// with `anyhow::Error`, that conversion is why this type is not itself an [`Error`].
#[derive(Debug)]
pub struct HandlerError {
    remedy: Remedy,
    exception: &'static str,
    cause: BoxError,
}

/// What a [`HandlerError`] asks the worker to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remedy {
    /// Count an attempt, and retry after the worker's back-off.
    Retry,
    /// Count an attempt, and retry after this time.
    RetryAfter(Duration),
    /// Dead-letter the message now.
    GiveUp,
    /// Deliver it again after this time, without counting an attempt.
    Defer(Duration),
}

impl HandlerError {
    /// Fails for good: the message is dead-lettered at once.
    pub fn permanent(error: impl Into<Self>) -> Self {
        Self {
            remedy: Remedy::GiveUp,
            ..error.into()
        }
    }

    /// Fails, and sets the time before the retry. It counts as an attempt.
    pub fn retry_after(delay: Duration, error: impl Into<Self>) -> Self {
        Self {
            remedy: Remedy::RetryAfter(delay),
            ..error.into()
        }
    }

    /// Puts the message off without failing it: it spends no attempt.
    pub fn defer(delay: Duration) -> Self {
        Self {
            remedy: Remedy::Defer(delay),
            exception: "Deferred",
            cause: "deferred".into(),
        }
    }

    /// Sets [`exception`](Self::exception).
    #[must_use]
    pub fn with_exception(self, exception: &'static str) -> Self {
        Self { exception, ..self }
    }

    pub(crate) fn panicked(text: String) -> Self {
        Self::from(format!("the handler panicked: {text}")).with_exception("Panic")
    }

    /// What it asks the worker to do.
    pub fn remedy(&self) -> Remedy {
        self.remedy
    }

    /// The name of the error's type, which a dead letter records.
    pub fn exception(&self) -> &'static str {
        self.exception
    }

    /// The error itself.
    pub fn cause(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.cause
    }
}

impl<E: Into<BoxError>> From<E> for HandlerError {
    fn from(error: E) -> Self {
        let cause = error.into();
        let misfit = chain(&*cause).any(|link| link.is::<Misfit>());
        let remedy = if misfit {
            Remedy::GiveUp
        } else {
            Remedy::Retry
        };
        Self {
            remedy,
            exception: std::any::type_name::<E>(),
            cause,
        }
    }
}

/// The error and its sources, joined by colons.
impl fmt::Display for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_chain(&*self.cause, f)
    }
}

pub(crate) fn write_chain(
    error: &(dyn Error + 'static),
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    for (depth, link) in chain(error).filter(|link| !link.is::<Misfit>()).enumerate() {
        write!(f, "{}{link}", if depth == 0 { "" } else { ": " })?;
    }
    Ok(())
}

fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&link| link.source())
}
