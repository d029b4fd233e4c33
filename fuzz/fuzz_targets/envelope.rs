//! Holds decoding, re-emits, poison records and the builder to the serde_json oracle.

#![no_main]

#[path = "../../crates/envelope/tests/envelope/oracle/mod.rs"]
mod oracle;

use babelqueue_envelope::Limits;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    // Short inputs cannot reach the default limits, so one length in four gets tight ones.
    let limits = match body.len() % 4 {
        0 => Limits::default().with_max_bytes(400).with_max_depth(4),
        _ => Limits::default(),
    };
    oracle::check(body, limits);
});
