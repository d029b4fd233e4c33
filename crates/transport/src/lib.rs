//! The Transport trait of BabelQueue, its errors, and the in-memory transport.
