//! What each action does to a message whose lease is held.

use std::time::Duration;

use babelqueue_transport::{Action, Feature, Receipt, Settled};

use super::rig::{LONG, Rig, SHORT, SHORT_LEASE, assert_all, promptly};
use super::samples::*;

pub async fn an_acknowledged_or_dead_message_never_returns(rig: Rig) {
    rig.send_samples(2).await;
    let reader = rig.reader_with(SHORT_LEASE, 2).await;
    let held = reader.hold(2).await;
    let settled = reader.settle(&held, [Action::Ack, dead_letter(1)]).await;
    assert_all(&settled, Settled::Done, "a held lease settles");
    reader.leave().await;

    let next = rig.reader_with(SHORT_LEASE, 2).await;
    next.assert_quiet_for(SHORT_LEASE + SHORT).await;
}

pub async fn an_acknowledgement_covers_only_its_own_message(rig: Rig) {
    rig.send_samples(5).await;
    let reader = rig.reader().await;
    let held = reader.hold(5).await;
    reader.finish_all(&held[3..], Action::Ack).await;
    reader.finish(&held[1], Action::Ack).await;
    reader.finish(&held[0], Action::GiveBack).await;
    reader.finish(&held[2], Action::GiveBack).await;
    assert_eq!(sorted(labels(&reader.drain(2).await)), [0, 2]);
}

pub async fn a_retry_counts_one_attempt(rig: Rig) {
    rig.send_samples(1).await;
    let reader = rig.reader().await;
    let mut delivery = reader.one().await;
    for count in 1..=3 {
        reader
            .finish(&delivery, retry(0, count, Duration::ZERO))
            .await;
        delivery = reader.one().await;
        let in_body = count * u64::from(rig.has(Feature::RetryRewritesBody));
        assert_eq!(delivery.body(), &retried_body(0, in_body));
        assert_eq!(attempts(&delivery), count, "the count after a retry");
    }
}

pub async fn a_release_or_give_back_keeps_the_bytes_and_the_count(rig: Rig) {
    rig.send_samples(1).await;
    let reader = rig.reader().await;
    let first = reader.one().await;
    reader.finish(&first, retry(0, 1, Duration::ZERO)).await;

    let mut before = reader.one().await;
    let allowance = u64::from(!rig.has(Feature::UncountedRelease));
    for action in [release(Duration::ZERO), Action::GiveBack, release(SHORT)] {
        reader.finish(&before, action.clone()).await;
        let after = reader.one().await;
        assert_eq!(after.body(), before.body(), "the bytes changed");
        let (was, is) = (attempts(&before), attempts(&after));
        assert!(
            (was..=was + allowance).contains(&is),
            "{action:?} changed the count from {was} to {is}"
        );
        before = after;
    }
}

pub async fn a_released_message_goes_behind_the_waiting_ones(rig: Rig) {
    rig.send((0..3).map(in_line)).await;
    let reader = rig.reader().await;
    let head = reader.one().await;
    reader.finish(&head, release(Duration::ZERO)).await;
    // The head of an ordered group must stay ahead of its followers.
    let expected = match head.group() {
        Some(_) => vec![0, 1, 2],
        None => vec![1, 2, 0],
    };
    rig.assert_sequence(labels(&reader.drain(3).await), expected);
}

pub async fn messages_given_back_keep_their_place(rig: Rig) {
    rig.send((0..5).map(in_line)).await;
    let reader = rig.reader_with(LONG, 3).await;
    let held = reader.some(3).await;
    reader.stop().await;
    reader.finish_all(&held, Action::GiveBack).await;
    reader.leave().await;

    let mut found = labels(&rig.drain(5).await);
    if !rig.has(Feature::GiveBackInPlace) {
        found.sort_unstable();
    }
    rig.assert_sequence(found, (0..5).collect());
}

pub async fn a_repeated_settle_makes_no_copy_and_spares_the_next_lease(rig: Rig) {
    rig.send_samples(5).await;
    let reader = rig.reader().await;
    let held = reader.hold(5).await;
    let settled = reader.settle(&held, every_action()).await;
    assert_all(&settled, Settled::Done, "a held lease settles");
    reader.settle(&held, every_action()).await;

    let again = reader.hold(3).await;
    assert_eq!(labels(&again), [0, 1, 2], "the requeued messages");
    reader.settle(&held, every_action()).await;
    reader.drain(0).await;
    reader.finish_all(&again, Action::Ack).await;
}

pub async fn a_foreign_receipt_fails_alone(rig: Rig) {
    struct Foreign;
    rig.send_samples(1).await;
    let reader = rig.reader().await;
    let receipts = [Receipt::new(Foreign), reader.one().await.receipt().clone()];

    let extended = promptly("extend", reader.0.extend(&receipts)).await;
    let acks = receipts.map(|receipt| (receipt, Action::Ack));
    let settled = promptly("settle", reader.0.settle(acks.into())).await;
    for results in [extended, settled] {
        assert!(
            matches!(results[..], [Err(_), Ok(Settled::Done)]),
            "{results:?}"
        );
    }
}
