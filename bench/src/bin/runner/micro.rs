//! The codec and the dispatcher, in process.

use std::hint::black_box;
use std::time::{Duration, Instant};

use babelqueue::envelope::{Envelope, EnvelopeBuilder};
use babelqueue::{Dispatcher, HandlerMap, Incoming, Outcome};
use bytes::Bytes;
use futures_util::FutureExt;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::cases::{DECODE, OURS, SERDE};
use crate::contender::URN;
use crate::results::{Results, Sample};

const ID: &str = "f47ac10b-58cc-4372-a567-0e02b2c3d479";

#[derive(Deserialize)]
struct Borrowed<'a> {
    job: &'a str,
    trace_id: &'a str,
    data: &'a RawValue,
    meta: BorrowedMeta<'a>,
    attempts: i64,
}

#[derive(Deserialize)]
struct BorrowedMeta<'a> {
    id: &'a str,
    queue: &'a str,
    lang: &'a str,
    schema_version: i64,
    created_at: i64,
}

#[derive(Deserialize)]
struct Order<'a> {
    order_id: u64,
    note: &'a str,
}

fn build(data: &str) -> Vec<u8> {
    let builder = EnvelopeBuilder::new(URN, data)
        .trace_id(ID)
        .id(ID)
        .queue("orders")
        .lang("rust");
    builder.created_at(1_800_000_000_000).encode().unwrap()
}

pub(crate) fn envelope(bytes: usize) -> Bytes {
    let with_note = |length| {
        build(&format!(
            r#"{{"order_id":100000,"note":"{}"}}"#,
            "x".repeat(length)
        ))
    };
    with_note(bytes - with_note(0).len()).into()
}

/// Many small values, where one long string would flatter a scanner.
fn catalogue() -> Bytes {
    let item = |id| {
        format!(r#"{{"sku":"MUG-{id:04}","qty":{id},"price":12.5,"tags":["a","b"],"gift":false}}"#)
    };
    build(&format!(
        r#"{{"items":[{}]}}"#,
        (0..220).map(item).collect::<Vec<_>>().join(",")
    ))
    .into()
}

fn rate(mut call: impl FnMut()) -> Sample {
    let (started, mut calls) = (Instant::now(), 0);
    while started.elapsed() < Duration::from_millis(200) {
        (0..100).for_each(|_| call());
        calls += 100;
    }
    Sample::of(f64::from(calls) / started.elapsed().as_secs_f64())
}

fn decode(body: &[u8]) {
    let envelope = Envelope::decode(black_box(body)).unwrap();
    envelope.validate().unwrap();
    black_box(envelope);
}

fn decode_with_serde(body: &[u8]) {
    let Borrowed {
        job,
        trace_id,
        data,
        meta,
        attempts,
    } = serde_json::from_slice(black_box(body)).unwrap();
    assert!(
        !job.trim().is_empty()
            && !trace_id.trim().is_empty()
            && data.get().starts_with('{')
            && meta.schema_version == 1
    );
    black_box((meta.id, meta.queue, meta.lang, meta.created_at, attempts));
}

pub(crate) fn run(rounds: usize, results: &mut Results) {
    let small = envelope(300);
    for (case, body) in [
        (DECODE, small.clone()),
        ("Decode and validate, 16 KB of small values", catalogue()),
    ] {
        for _ in 0..rounds {
            results.add(case, OURS, rate(|| decode(&body)));
            results.add(case, SERDE, rate(|| decode_with_serde(&body)));
        }
    }

    let decoded = Envelope::decode(&small[..]).unwrap();
    let dispatcher = Dispatcher::new(HandlerMap::new().register_fn(URN, |message| async move {
        let order: Order<'_> = message.data()?;
        black_box((order.order_id, order.note));
        Ok(())
    }));
    let incoming = Incoming::new("orders", small.clone());
    let dispatch = || {
        assert!(matches!(
            dispatcher.dispatch(incoming.clone()).now_or_never(),
            Some(Outcome::Handled)
        ))
    };
    for _ in 0..rounds {
        results.add(
            "Build, 300 B",
            OURS,
            rate(|| drop(black_box(build(black_box(decoded.data()))))),
        );
        results.add(
            "Re-emit, 300 B",
            OURS,
            rate(|| drop(black_box(decoded.with_attempts(1)))),
        );
        results.add("Dispatch to a typed handler, 300 B", OURS, rate(dispatch));
    }
}
