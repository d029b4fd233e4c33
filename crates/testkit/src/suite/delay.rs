//! Nothing arrives early, and nothing is lost while it waits.

use std::time::Duration;

use babelqueue_transport::{Demand, Feature};
use tokio::time::Instant;

use super::rig::{LONG, Rig, SHORT, assert_waited};
use super::samples::*;

pub async fn a_delayed_message_is_never_early_or_is_refused(rig: Rig) {
    let delayed = message(0).with_delay(SHORT);
    if !rig.has(Feature::Delay) {
        return rig.assert_refuses(delayed).await;
    }
    let reader = rig.reader().await;
    let sent = Instant::now();
    rig.send([delayed]).await;
    let delivery = reader.one().await;
    assert_waited(sent, SHORT);
    assert_eq!(delivery.body(), &body(0), "the bytes changed");
    assert_eq!(attempts(&delivery), 0, "a delay is no attempt");
}

pub async fn a_back_off_is_never_early(rig: Rig) {
    rig.send_samples(2).await;
    let reader = rig.reader().await;
    let held = reader.hold(2).await;
    for (delivery, action) in held.iter().zip([retry(0, 1, SHORT), release(SHORT)]) {
        let settled = Instant::now();
        reader.finish(delivery, action).await;
        let again = reader.one().await;
        assert_waited(settled, SHORT);
        assert_eq!(label(again.body()), label(delivery.body()));
    }
}

pub async fn a_short_delay_does_not_wait_behind_a_long_one(rig: Rig) {
    rig.send_samples(2).await;
    let reader = rig.reader().await;
    let held = reader.hold(2).await;
    reader.finish(&held[0], retry(0, 1, LONG)).await;
    reader.finish(&held[1], retry(1, 1, SHORT)).await;
    let mut due = vec![1];
    if rig.has(Feature::Delay) {
        rig.send([message(2).with_delay(LONG), message(3).with_delay(SHORT)])
            .await;
        due.push(3);
    }
    assert_eq!(sorted(labels(&reader.drain(due.len()).await)), due);
}

pub async fn identical_bodies_stay_separate_through_a_delay(rig: Rig) {
    let delay = if rig.has(Feature::Delay) {
        SHORT
    } else {
        Duration::ZERO
    };
    let twin = |n| apart(n, twin_body()).with_delay(delay);
    rig.send([twin(0), twin(1)]).await;
    rig.send([twin(2)]).await;

    let reader = rig.reader().await;
    let held = reader.hold(3).await;
    reader.finish_all(&held, release(SHORT)).await;
    for delivery in reader.drain(3).await {
        // Trailing whitespace is how a sorted set that peers share tells twins apart.
        assert_eq!(delivery.body().trim_ascii_end(), twin_body());
    }
}

pub async fn a_huge_delay_is_kept_or_refused(rig: Rig) {
    let never = message(0).with_delay(Duration::MAX);
    let limit = rig.capabilities().max_delay();
    if !rig.has(Feature::Delay) {
        return rig.assert_refuses(never).await;
    }
    match limit {
        Some(limit) => {
            rig.assert_refuses(never).await;
            rig.send([message(1).with_delay(limit)]).await;
        }
        None => rig.send([never]).await,
    }
    rig.reader().await.assert_quiet_for(SHORT).await;
}

pub async fn a_huge_lease_wait_or_back_off_does_not_overflow(rig: Rig) {
    rig.send_samples(2).await;
    let reader = rig.reader_with(Duration::MAX, usize::MAX).await;
    let mut held = reader.reserve(Demand::new(usize::MAX, Duration::MAX)).await;
    held.extend(reader.hold(2 - held.len()).await);
    held.sort_by_key(|delivery| label(delivery.body()));
    reader.extend(&held).await;

    let most = i64::MAX.unsigned_abs();
    reader.finish(&held[0], retry(0, most, Duration::MAX)).await;
    reader.finish(&held[1], release(Duration::MAX)).await;
    reader.assert_quiet_for(SHORT).await;
}
