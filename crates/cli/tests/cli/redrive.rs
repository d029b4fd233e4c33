use std::sync::atomic::{AtomicBool, Ordering};

use babelqueue_harness::{Signal, wait_until};
use serde_json::json;

use crate::support::{Queue, numbers, sorted};

crate::on_redis_and_sqlite!(
    poison_and_unselected_records_stay_in_order_and_are_no_failure,
    killed_again_and_again_it_loses_and_repeats_nothing,
    two_at_once_make_no_duplicates,
    it_ends_while_dead_letters_keep_arriving,
    interrupted_it_says_exactly_how_far_it_got,
    bypass_is_refused_even_in_a_dry_run_where_the_header_cannot_travel,
);

fn poison_and_unselected_records_stay_in_order_and_are_no_failure(queue: &Queue) {
    let version_2 = queue
        .dead(3, "timed out")
        .replace("version\":1", "version\":2");
    let bodies = [
        queue.dead(0, "declined"),
        queue.dead(1, "timed out"),
        "junk".to_owned(),
        version_2,
        queue.dead(4, "timed out"),
    ];
    queue.bury(bodies);
    let before = queue.dead_letters();

    let expected = |dry_run| {
        json!({
            "queue": queue.name, "dry_run": dry_run, "replayed": 2, "destinations": {&queue.name: 2},
            "unselected": 2, "poison": 1, "taken_by_others": 0, "failed": 0, "error": null, "canary": null,
        })
    };
    let rehearsal = queue.run("dlq redrive --error timed --json --dry-run");
    assert_eq!(rehearsal.exits(0).object(), expected(true));
    assert_eq!(
        (queue.dead_letters(), queue.ready()),
        (before.clone(), vec![])
    );

    let report = queue.run("dlq redrive --error timed --json");
    assert_eq!(report.exits(0).object(), expected(false));
    assert_eq!(queue.dead_letters(), [0, 2, 3].map(|at| before[at].clone()));
    queue
        .run("peek --json")
        .says(&queue.message(1))
        .says(&queue.message(4));
}

fn killed_again_and_again_it_loses_and_repeats_nothing(queue: &Queue) {
    const COUNT: usize = 6000;
    let is_kept = |n: &usize| n.is_multiple_of(3);
    queue.bury(
        (0..COUNT).map(|n| queue.dead(n, if is_kept(&n) { "declined" } else { "timed out" })),
    );
    let mut kills_midway = 0;
    for rate in [200, 1000, 2000, 100_000] {
        let before = queue.counts();
        let redrive = queue.start(&format!("dlq redrive --error timed --rate {rate}"), &[]);
        wait_until("it is under way", || {
            redrive.process.status().is_some() || queue.counts() != before
        });
        redrive.process.signal(Signal::SIGKILL);
        kills_midway += usize::from(redrive.end().status.is_none());
        let (ready, dead) = queue.counts();
        assert_eq!(ready + dead, COUNT as u64);
    }
    assert!(kills_midway > 0);
    queue.run("dlq redrive --error timed").exits(0);
    let (kept, replayed): (Vec<_>, Vec<_>) = (0..COUNT).partition(is_kept);
    assert_eq!(numbers(&queue.ready()), replayed);
    assert_eq!(numbers(&queue.dead_letters()), kept);
}

fn two_at_once_make_no_duplicates(queue: &Queue) {
    queue.bury_many(3000);
    let slow = queue.start("dlq redrive --json --rate 100", &[]);
    wait_until("the first is under way", || queue.counts().0 > 0);
    let others = [(); 2].map(|()| queue.start("dlq redrive --json", &[]));
    let replayed = [&others[0], &others[1], &slow].map(|redrive| {
        redrive.end().exits(0).object()["replayed"]
            .as_u64()
            .unwrap()
    });
    assert!(replayed[2] < 3000, "they did not overlap");
    assert_eq!(replayed.iter().sum::<u64>(), 3000);
    assert_eq!(sorted(numbers(&queue.ready())), Vec::from_iter(0..3000));
    assert_eq!(queue.counts(), (3000, 0));
}

fn it_ends_while_dead_letters_keep_arriving(queue: &Queue) {
    queue.bury_many(600);
    let redrive = queue.start("dlq redrive --json --rate 100", &[]);
    wait_until("it is under way", || queue.counts().0 > 0);
    let has_ended = AtomicBool::new(false);
    let report = std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in (0..200).take_while(|_| !has_ended.load(Ordering::SeqCst)) {
                queue.bury((1000..1050).map(|n| queue.dead(n, "timed out")));
            }
        });
        let report = redrive.end();
        has_ended.store(true, Ordering::SeqCst);
        report
    });
    assert_eq!(report.exits(0).object()["replayed"], 600);
    assert_eq!(numbers(&queue.ready()), Vec::from_iter(0..600));
    assert!(queue.counts().1 >= 50);
}

fn interrupted_it_says_exactly_how_far_it_got(queue: &Queue) {
    queue.bury_many(1000);
    let redrive = queue.start("dlq redrive --rate 5", &[]);
    wait_until("it is under way", || queue.counts().0 > 0);
    redrive.process.signal(Signal::SIGINT);
    let ended = redrive.end().exits(1);
    ended.says(&format!("stopped after {} replayed", queue.counts().0));
}

fn bypass_is_refused_even_in_a_dry_run_where_the_header_cannot_travel(queue: &Queue) {
    queue.bury_many(1);
    for words in ["dlq redrive --bypass --dry-run", "dlq redrive --bypass"] {
        queue.run(words).exits(1).says("frames=true");
    }
    assert_eq!(queue.counts(), (0, 1));
}
