//! Test helpers for BabelQueue applications, and the suite that every transport passes.

pub mod suite;
