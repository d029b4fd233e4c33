//! The SQLite, MySQL and PostgreSQL transport of BabelQueue.
