//! What is stored is what was sent.

use std::time::Duration;

use babelqueue_transport::{Action, Feature, Headers};
use bytes::Bytes;
use futures_util::FutureExt;

use super::rig::{QUIET, Rig};
use super::samples::*;

const MIB: usize = 1024 * 1024;

pub async fn a_message_arrives_byte_for_byte_and_uncounted(rig: Rig) {
    let spaced = Bytes::from([b" \t", &body(1)[..], b"\r\n "].concat());
    let sent = vec![body(0), spaced, "not JSON at all".into()];
    rig.send((0..).zip(sent.clone()).map(|(n, body)| apart(n, body)))
        .await;

    let found = rig.drain(sent.len()).await;
    assert_eq!(sorted(bodies(&found)), sorted(sent), "the bytes changed");
    for delivery in found {
        assert_eq!(delivery.attempts(0), 0, "a first delivery has no count");
        assert_eq!(delivery.headers(), &Headers::new());
        assert_eq!(delivery.rejection(), None);
    }
}

pub async fn a_binary_body_arrives_intact_or_is_refused(rig: Rig) {
    let sent: [&[u8]; 4] = [b"\xff\xfe not UTF-8", b"", b"a\0b", b"{\"job\":\"cut"];
    let batch = (0..).zip(sent).map(|(n, body)| apart(n, body));
    let results = rig.publish(batch.collect()).await;
    assert_eq!(
        results.iter().all(Result::is_ok),
        rig.has(Feature::BinaryBodies),
        "binary bodies work as declared: {results:?}"
    );

    let mut stored = Vec::new();
    for (body, result) in sent.into_iter().zip(results) {
        match result {
            Ok(()) => stored.push(Bytes::from(body)),
            Err(error) => rig.assert_is_refusal(&error),
        }
    }
    let found = bodies(&rig.drain(stored.len()).await);
    assert_eq!(sorted(found), sorted(stored), "the bytes changed");
}

pub async fn a_large_body_arrives_intact(rig: Rig) {
    let limit = rig.capabilities().max_message_bytes();
    let large = body_of_size(0, limit.map_or(MIB, |limit| limit.min(MIB)));
    rig.send([apart(0, large.clone())]).await;
    assert!(rig.drain(1).await[0].body() == &large, "the bytes changed");
}

pub async fn messages_arrive_in_the_order_they_were_sent(rig: Rig) {
    rig.send((0..25).map(in_line)).await;
    rig.send((25..30).map(in_line)).await;
    rig.assert_sequence(labels(&rig.drain(30).await), (0..30).collect());
}

pub async fn an_empty_batch_does_nothing(rig: Rig) {
    rig.send([]).await;
    let reader = rig.reader().await;
    reader.finish_all(&[], Action::Ack).await;
    reader.extend(&[]).await;
    reader.assert_quiet_for(QUIET).await;
}

pub async fn a_batch_stores_exactly_the_messages_it_reports_as_stored(rig: Rig) {
    let limits = rig.capabilities();
    let mut refusable = vec![
        message(100).with_headers(headers()),
        apart(101, &b"\xff"[..]),
        message(102).with_delay(Duration::from_secs(1)),
    ];
    if let Some(limit) = limits.max_delay() {
        refusable.push(message(103).with_delay(limit.saturating_add(Duration::from_secs(1))));
    }
    if let Some(limit) = limits.max_message_bytes().filter(|limit| *limit <= 2 * MIB) {
        refusable.push(apart(104, body_of_size(104, 2 * limit)));
    }
    let mut batch = vec![message(0)];
    for (n, awkward) in (1..).zip(refusable) {
        batch.extend([awkward, message(n)]);
    }

    let results = rig.publish(batch.clone()).await;
    let mut stored = Vec::new();
    for (index, (message, result)) in batch.iter().zip(results).enumerate() {
        match result {
            Ok(()) => stored.push(message.body().clone()),
            Err(error) if index % 2 == 1 => rig.assert_is_refusal(&error),
            Err(error) => panic!("a good message failed with its neighbour: {error}"),
        }
    }
    let found = bodies(&rig.drain(stored.len()).await);
    assert!(sorted(found) == sorted(stored), "other bodies were stored");
}

pub async fn identical_bodies_are_separate_messages(rig: Rig) {
    rig.send((0..3).map(|n| apart(n, twin_body()))).await;
    let reader = rig.reader().await;
    let held = reader.hold(3).await;
    reader.finish(&held[1], Action::Ack).await;
    reader.finish(&held[0], Action::GiveBack).await;
    reader.finish(&held[2], Action::GiveBack).await;
    assert_eq!(labels(&reader.drain(2).await), [0, 0]);
}

pub async fn a_dropped_publish_harms_no_later_one(rig: Rig) {
    rig.send_samples(1).await;
    let dropped = rig.transport.publish(&rig.queue, vec![message(1)]);
    let _ = dropped.now_or_never();
    rig.send([message(2)]).await;

    // The dropped message may or may not have been stored.
    let reader = rig.reader().await;
    let mut found = Vec::new();
    while !(found.contains(&0) && found.contains(&2)) {
        let delivery = reader.one().await;
        reader.finish(&delivery, Action::Ack).await;
        let label = label(delivery.body());
        assert!(!found.contains(&label), "message {label} came twice");
        found.push(label);
    }
}

pub async fn headers_outlive_every_requeue_or_are_refused(rig: Rig) {
    let sent = message(0).with_headers(headers());
    if !rig.has(Feature::Headers) {
        return rig.assert_refuses(sent).await;
    }
    rig.send([sent]).await;
    let reader = rig.reader().await;
    for action in [
        retry(0, 1, Duration::ZERO),
        release(Duration::ZERO),
        Action::GiveBack,
        retry(0, 2, QUIET),
        release(QUIET),
        Action::Ack,
    ] {
        let delivery = reader.one().await;
        assert_eq!(delivery.headers(), &headers(), "the headers changed");
        reader.finish(&delivery, action).await;
    }
}

pub async fn optional_headers_travel_or_are_left_out(rig: Rig) {
    rig.send([message(0).with_optional_headers(headers())])
        .await;
    let delivery = rig.drain(1).await.remove(0);
    let expected = rig.has(Feature::Headers).then(headers).unwrap_or_default();
    assert_eq!(delivery.headers(), &expected, "the headers changed");
    assert_eq!(delivery.body(), &body(0), "the bytes changed");
}
