//! Tests of the test kit itself.

mod broken;
mod memory;
