//! Seeded and exhaustive inputs, each held to the serde_json oracle.

use std::panic::catch_unwind;

use babelqueue_envelope::Limits;
use fastrand::Rng;

use crate::generate::Generator;
use crate::{oracle, read, repository, with_data};

/// Checks every body, and that both verdicts are common enough for the run to mean something.
fn agree(cases: impl IntoIterator<Item = (Vec<u8>, Limits)>) {
    let (mut total, mut decoded) = (0, 0);
    for (body, limits) in cases {
        let Ok(decodes) = catch_unwind(|| oracle::check(&body, limits)) else {
            panic!("{limits:?}, body b\"{}\"", body.escape_ascii());
        };
        total += 1;
        decoded += usize::from(decodes);
    }
    let rarer = decoded.min(total - decoded);
    assert!(rarer > total / 25, "{decoded} of {total} decoded");
}

fn seeded(count: u64) -> impl Iterator<Item = Generator> {
    (0..count).map(|seed| Generator(Rng::with_seed(seed)))
}

fn under_default_limits(body: Vec<u8>) -> (Vec<u8>, Limits) {
    (body, Limits::default())
}

#[test]
fn generated_bodies_agree_with_serde_json() {
    agree(seeded(5_000).map(|mut generator| under_default_limits(generator.body().into())));
}

#[test]
fn damaged_bodies_agree_with_serde_json() {
    agree(seeded(10_000).map(|mut generator| {
        let mut body = generator.body().into_bytes();
        generator.damage(&mut body);
        under_default_limits(body)
    }));
}

#[test]
fn tight_limits_agree_with_serde_json() {
    agree(seeded(3_000).map(|mut generator| {
        let limits = Limits::default()
            .with_max_bytes(generator.0.usize(..600))
            .with_max_depth(generator.0.usize(..6));
        (generator.body().into(), limits)
    }));
}

#[test]
fn a_body_that_lacks_its_end_or_any_one_byte_agrees_with_serde_json() {
    let bodies = ["text.json", "numbers.json", "dead-failed.json"]
        .map(|name| read(repository().join("conformance/fixtures").join(name)));
    let cuts = bodies.iter().flat_map(|body| {
        (0..body.len())
            .flat_map(|at| [body[..at].to_vec(), [&body[..at], &body[at + 1..]].concat()])
    });
    agree(cuts.map(under_default_limits));
}

/// Strings are scanned eight bytes at a time, and the last few singly.
#[test]
fn every_byte_at_every_place_in_a_string_agrees_with_serde_json() {
    let bodies = (0..=u8::MAX).flat_map(|byte| {
        (0..20).map(move |at| {
            let mut body = br#"{"job":"nnnnnnnnnnnnnnnnnnnn"}"#.to_vec();
            body[8 + at] = byte;
            body
        })
    });
    agree(bodies.map(under_default_limits));
}

/// Finds the least integer that overflows a double digit by digit, and spells each number tried on
/// the way with its point and exponent in several places.
#[test]
fn numbers_at_the_edge_of_a_double_agree_with_the_float_parser() {
    let mut rng = Rng::with_seed(1);
    let mut spellings = Vec::new();
    let mut known = String::new();
    while known.len() < 309 {
        let fits = |digit: &char| {
            let scaled = format!("0.{known}{digit}e309");
            scaled.parse::<f64>().unwrap().is_finite()
        };
        let last_fit = ('0'..='9').rfind(fits).unwrap();
        for digit in (last_fit..='9').take(2) {
            let digits = format!("{known}{digit}");
            let point = rng.usize(1..=digits.len());
            let (whole, fraction) = digits.split_at(point);
            spellings.push(format!("{whole}.{fraction}0E+{}", 309 - point));
            spellings.push(format!("-0.00{digits}e0311"));
            spellings.push(format!("{digits:0<312}e-3"));
        }
        known.push(last_fit);
    }
    let bodies = spellings
        .iter()
        .map(|number| with_data(&format!(r#"{{"n":{number}}}"#)));
    agree(bodies.map(|body| under_default_limits(body.into())));
}
