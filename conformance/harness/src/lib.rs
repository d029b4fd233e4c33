//! Private brokers, peers and fault injection for tests.
