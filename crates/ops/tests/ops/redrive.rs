use std::time::Duration;

use babelqueue_envelope::{DeadLetter, Envelope};
use babelqueue_ops::{Control, Error, Filter, Operator, RedriveOptions, RedriveReport, Stage};
use babelqueue_transport::{Headers, MemoryTransport, Outgoing};
use tokio::time::{Instant, sleep};

use crate::{bury, dead, message, orders, with_dead};

pub(crate) async fn redrive(
    transport: &MemoryTransport,
    filter: Filter,
    options: RedriveOptions,
) -> RedriveReport {
    let operator = Operator::new(transport.clone());
    operator
        .redrive(&orders(), &filter, &options)
        .await
        .unwrap()
}

fn died_in(queue: &str, body: Vec<u8>) -> Vec<u8> {
    let block = DeadLetter::new("failed", queue, 1, 3);
    Envelope::decode(body).unwrap().with_dead_letter(&block)
}

#[tokio::test]
async fn a_message_goes_to_its_original_queue_then_its_own_then_the_source() {
    let with_meta =
        |meta| format!(r#"{{"job":"u","meta":{{"schema_version":1{meta}}}}}"#).into_bytes();
    let unusable = died_in("a\nb", message(1));
    let transport = with_dead([
        died_in("billing", message(1)),
        unusable.clone(),
        with_meta(r#","queue":"mail""#),
        with_meta(""),
    ])
    .await;
    let report = redrive(&transport, Filter::new(), RedriveOptions::new()).await;
    let counts = ["billing", "mail", "orders"].map(|queue| transport.ready(queue).len());
    assert_eq!(counts, [1, 1, 1]);
    assert!(!report.is_success());
    assert_eq!(transport.dead_letters("orders"), [unusable]);

    let to_sandbox = RedriveOptions::new().with_destination("sandbox".parse().unwrap());
    assert!(
        redrive(&transport, Filter::new(), to_sandbox)
            .await
            .is_success()
    );
    assert_eq!(transport.ready("sandbox"), [message(1)]);
}

#[tokio::test]
async fn poison_does_not_count_towards_the_limit() {
    let transport = with_dead([b"junk".to_vec(), dead(1, "x"), dead(2, "x"), dead(3, "x")]).await;
    let report = redrive(
        &transport,
        Filter::new().with_limit(2),
        RedriveOptions::new(),
    )
    .await;
    assert_eq!(transport.ready("orders"), [message(1), message(2)]);
    assert_eq!(report.removal().poison(), 1);
}

#[tokio::test]
async fn a_bypass_header_left_by_an_earlier_replay_is_reported() {
    let transport = with_dead([dead(1, "x")]).await;
    let header = Headers::from_iter([("bq-replay-bypass", "1")]);
    bury(
        &transport,
        vec![Outgoing::new(dead(2, "x")).with_headers(header)],
    )
    .await;
    let report = redrive(&transport, Filter::new(), RedriveOptions::new()).await;
    assert_eq!(report.already_bypassing(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_rate_holds_at_every_moment() {
    for (rate, count) in [(0.5, 4), (7.0, 30), (1000.0, 3000)] {
        let transport = with_dead((0..count).map(|n| dead(n, "x"))).await;
        let start = Instant::now();
        let watching = async {
            loop {
                let allowed = rate * start.elapsed().as_secs_f64() + (rate / 20.0_f64).max(1.0);
                assert!(transport.ready("orders").len() as f64 <= allowed, "{rate}");
                sleep(Duration::from_millis(13)).await;
            }
        };
        tokio::select! {
            _ = redrive(&transport, Filter::new(), RedriveOptions::new().with_rate(rate)) => {}
            () = watching => {}
        }
        assert!(
            start.elapsed().as_secs_f64() <= count as f64 / rate,
            "{rate}"
        );
        assert_eq!(transport.ready("orders").len() as i64, count);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_ends_even_the_slowest_redrive_and_says_how_far_it_got() {
    let (transport, control) = (
        with_dead((0..3).map(|n| dead(n, "x"))).await,
        Control::new(),
    );
    let operator = Operator::new(transport.clone()).with_control(control.clone());
    let (queue, all) = (orders(), Filter::new());
    let options = RedriveOptions::new().with_rate(f64::MIN_POSITIVE);
    let (result, ()) = tokio::join!(operator.redrive(&queue, &all, &options), async {
        sleep(Duration::from_secs(60)).await;
        control.stop();
    });
    assert!(
        matches!(result, Err(Error::Unfinished { done: 1, .. })),
        "{result:?}"
    );
    assert_eq!(transport.dead_letters("orders").len(), 2);
}

#[tokio::test]
async fn progress_is_that_of_the_latest_operation_and_a_dry_run_counts_all_that_it_reads() {
    let (transport, control) = (
        with_dead((0..5).map(|n| dead(n, "x"))).await,
        Control::new(),
    );
    let operator = Operator::new(transport).with_control(control.clone());
    let (queue, one) = (orders(), Filter::new().with_id("id-1"));
    let progress = || (control.progress().stage(), control.progress().done());

    let rehearsal = RedriveOptions::new().with_dry_run(true);
    operator.redrive(&queue, &one, &rehearsal).await.unwrap();
    assert_eq!(progress(), (Stage::Reading, 5));
    operator.purge(&queue, &one).await.unwrap();
    assert_eq!(progress(), (Stage::Taking, 1));
    operator.explain(&queue, &one).await.unwrap();
    assert_eq!(progress(), (Stage::Reading, 4));
}
