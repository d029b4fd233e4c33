//! The BabelQueue worker: concurrency, retries, leases and graceful shutdown.
