//! Tests of the test kit itself.

mod app;
mod broken;
mod memory;
