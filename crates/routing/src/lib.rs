//! Handlers, resolvers, middleware and the dispatcher of BabelQueue.
