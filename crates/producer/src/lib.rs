//! Sends BabelQueue messages through any transport.
