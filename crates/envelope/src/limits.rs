//! Bounds on the size and nesting of a message.

/// How large and how deeply nested a message may be: 16 MiB and 512 levels by default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    max_bytes: usize,
    max_depth: usize,
}

impl Limits {
    /// No bounds. Scanning still takes linear time, and one bit of memory a level.
    pub const NONE: Self = Self {
        max_bytes: usize::MAX,
        max_depth: usize::MAX,
    };

    /// Sets the greatest length of a whole body, in bytes.
    #[must_use]
    pub const fn with_max_bytes(mut self, max_bytes: usize) -> Self {
        self.max_bytes = max_bytes;
        self
    }

    /// Sets the greatest nesting of objects and arrays. The envelope is level 1, `data` level 2.
    #[must_use]
    pub const fn with_max_depth(mut self, max_depth: usize) -> Self {
        self.max_depth = max_depth;
        self
    }

    /// The greatest length of a whole body, in bytes.
    pub const fn max_bytes(&self) -> usize {
        self.max_bytes
    }

    /// The greatest nesting of objects and arrays.
    pub const fn max_depth(&self) -> usize {
        self.max_depth
    }
}

impl Default for Limits {
    #[inline]
    fn default() -> Self {
        Self {
            max_bytes: 16 * 1024 * 1024,
            max_depth: 512,
        }
    }
}
