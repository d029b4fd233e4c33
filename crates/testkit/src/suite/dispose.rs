//! Moving and deleting dead letters takes exactly the chosen ones.

use babelqueue_transport::admin::{Cursor, Disposal, Stored};
use babelqueue_transport::{Feature, Headers, Outgoing};

use super::inspect::{page, stored_labels};
use super::rig::{Rig, promptly};
use super::samples::*;

fn redrive(rig: &Rig, record: &Stored) -> Disposal {
    Disposal::Move {
        queue: rig.queue.clone(),
        message: Outgoing::new(body(label(record.body()))),
    }
}

/// Disposes of each record in a call of its own, and returns how many this cursor took.
async fn dispose_each(
    cursor: &mut Box<dyn Cursor>,
    page: &[Stored],
    choose: &mut impl FnMut(&Stored) -> Option<Disposal>,
) -> usize {
    let mut taken = 0;
    for record in page {
        if let Some(disposal) = choose(record) {
            let batch = vec![(record.receipt().clone(), disposal)];
            match promptly("dispose", cursor.dispose(batch)).await[..] {
                [Ok(took)] => taken += usize::from(took),
                ref results => panic!("dispose gave {results:?}"),
            }
        }
    }
    taken
}

/// Makes a whole pass, and returns how many records it took.
async fn sweep(rig: &Rig, mut choose: impl FnMut(&Stored) -> Option<Disposal>) -> usize {
    let mut cursor = rig.dead_cursor().await;
    let mut taken = 0;
    for _ in 0..100 {
        let page = page(&mut cursor).await;
        if page.is_empty() {
            cursor.finish().await.expect("the pass ends");
            return taken;
        }
        taken += dispose_each(&mut cursor, &page, &mut choose).await;
    }
    panic!("the pass never ends");
}

pub async fn disposing_takes_the_chosen_records_and_leaves_the_rest_in_order(rig: Rig) {
    rig.store_dead_samples(15).await;
    rig.stats_when(|stats| stats.dead() == 15).await;
    let taken = sweep(&rig, |record| match label(record.body()) % 3 {
        0 => Some(redrive(&rig, record)),
        1 => None,
        _ => Some(Disposal::Delete),
    });
    assert_eq!(taken.await, 10, "the number of records taken");

    let left = stored_labels(&rig.dead_letters(5).await);
    rig.assert_sequence(left, vec![1, 4, 7, 10, 13]);
    rig.assert_sequence(labels(&rig.drain(5).await), vec![0, 3, 6, 9, 12]);
}

pub async fn a_redriven_message_arrives_afresh_with_its_headers_and_group(rig: Rig) {
    let carried = |headers| match rig.has(Feature::Headers) {
        true => headers,
        false => Headers::new(),
    };
    rig.send([message(0).with_headers(carried(headers()))])
        .await;
    let reader = rig.reader().await;
    let first = reader.one().await;
    reader.finish(&first, retry(0, 1, Default::default())).await;
    reader.finish(&reader.one().await, dead_letter(0)).await;
    rig.stats_when(|stats| stats.dead() == 1).await;

    // The same id again, so soon that a FIFO queue would take it for a duplicate.
    let added = carried(Headers::from_iter([("bq-replay-bypass", "1")]));
    let moved = Disposal::Move {
        queue: rig.queue.clone(),
        message: Outgoing::new(body(0)).with_headers(added.clone()),
    };
    assert_eq!(sweep(&rig, |_| Some(moved.clone())).await, 1);

    let again = reader.drain(1).await.remove(0);
    let both: Headers = carried(headers()).iter().chain(added.iter()).collect();
    assert_eq!(again.body(), &body(0), "the bytes changed");
    assert_eq!(again.headers(), &both, "the headers changed");
    assert_eq!(again.group(), first.group(), "the group changed");
    assert_eq!(attempts(&again), 0, "a redrive starts the count afresh");
    rig.dead_letters(0).await;
}

pub async fn disposing_of_one_twin_leaves_the_others(rig: Rig) {
    rig.store_dead([0, 1, 0, 0].map(|n| Outgoing::new(dead_body(n))))
        .await;
    rig.stats_when(|stats| stats.dead() == 4).await;
    let mut once = Some(Disposal::Delete);
    let taken = sweep(&rig, |record| once.take_if(|_| label(record.body()) == 0));
    assert_eq!(taken.await, 1, "the number of records taken");
    rig.assert_sequence(stored_labels(&rig.dead_letters(3).await), vec![1, 0, 0]);
}

pub async fn two_redrives_at_once_move_each_record_once(rig: Rig) {
    rig.store_dead_samples(4).await;
    rig.stats_when(|stats| stats.dead() == 4).await;
    let mut passes = Vec::new();
    for _ in 0..2 {
        let mut cursor = rig.dead_cursor().await;
        passes.push((page(&mut cursor).await, cursor));
    }
    let mut choose = |record: &Stored| Some(redrive(&rig, record));
    let mut taken = 0;
    for (page, mut cursor) in passes {
        taken += dispose_each(&mut cursor, &page, &mut choose).await;
        cursor.finish().await.expect("the pass ends");
    }
    taken += sweep(&rig, choose).await;

    assert_eq!(taken, 4, "the number of records taken");
    assert_eq!(sorted(labels(&rig.drain(4).await)), [0, 1, 2, 3]);
    rig.dead_letters(0).await;
}
