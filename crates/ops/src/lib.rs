//! Inspects BabelQueue queues and replays their dead letters.
