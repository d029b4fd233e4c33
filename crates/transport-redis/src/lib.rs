//! The Redis transport of BabelQueue.
