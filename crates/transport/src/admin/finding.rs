/// How much a [`Finding`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Severity {
    /// Nothing is known to be wrong, as when the broker would not let a check run.
    Note,
    /// Messages are, or may become, lost, stranded or run twice.
    Problem,
}

/// Something that [`Admin::diagnose`](super::Admin::diagnose) found, and how to mend it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    severity: Severity,
    code: &'static str,
    description: String,
    remedy: String,
}

impl Finding {
    /// A finding. `code` is a stable name in snake case, such as `entries_without_lease`.
    pub fn new(
        severity: Severity,
        code: &'static str,
        description: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self {
            severity,
            code,
            description: description.into(),
            remedy: remedy.into(),
        }
    }

    /// How much it matters.
    pub fn severity(&self) -> Severity {
        self.severity
    }

    /// Its stable name, for scripts.
    pub fn code(&self) -> &'static str {
        self.code
    }

    /// What is wrong.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// What to do about it.
    pub fn remedy(&self) -> &str {
        &self.remedy
    }
}
