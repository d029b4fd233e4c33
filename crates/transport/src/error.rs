use std::fmt::Display;
use std::sync::Arc;

/// Why a broker call failed. The text names the queue, the cause and, where there is one, the remedy.
///
/// It is cheap to clone, so that one failure can be the result of a whole batch.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
}

/// What a caller can conclude from an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Nothing changed, and a later try may work: the broker is down, full or busy.
    Passing,
    /// The broker may or may not have acted: its reply was lost or late.
    UnknownOutcome,
    /// Nothing changed, and this message or name will never be accepted.
    Refused,
    /// Nothing changed, and someone must mend the set-up: a URL, a password, a missing queue.
    Configuration,
    /// This broker cannot do that.
    Unsupported,
}

impl Error {
    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self {
            kind,
            message: message.to_string().into(),
        }
    }

    /// An error of the kind [`ErrorKind::Passing`].
    pub fn passing(message: impl Display) -> Self {
        Self::new(ErrorKind::Passing, message)
    }

    /// An error of the kind [`ErrorKind::UnknownOutcome`].
    pub fn unknown_outcome(message: impl Display) -> Self {
        Self::new(ErrorKind::UnknownOutcome, message)
    }

    /// An error of the kind [`ErrorKind::Refused`].
    pub fn refused(message: impl Display) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    /// An error of the kind [`ErrorKind::Configuration`].
    pub fn configuration(message: impl Display) -> Self {
        Self::new(ErrorKind::Configuration, message)
    }

    /// An error of the kind [`ErrorKind::Unsupported`].
    pub fn unsupported(message: impl Display) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    /// The same error, with what was being done put in front of its text.
    #[must_use]
    pub fn context(&self, doing: impl Display) -> Self {
        Self::new(self.kind, format_args!("{doing}: {}", self.message))
    }

    /// What the caller can conclude.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the same call would fail again until someone changes something.
    pub fn is_permanent(&self) -> bool {
        !matches!(self.kind, ErrorKind::Passing | ErrorKind::UnknownOutcome)
    }
}
