//! Optional layers around BabelQueue handlers and producers.
