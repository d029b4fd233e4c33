//! The babelqueue command line.
