//! Errors say what happened to each message, and no call hangs.

use std::time::Duration;

use aws_credential_types::credential_fn::provide_credentials_fn;
use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_sqs::config::timeout::TimeoutConfig;
use aws_sdk_sqs::operation::delete_message_batch::DeleteMessageBatchInput;
use aws_sdk_sqs::operation::send_message_batch::SendMessageBatchInput;
use aws_sdk_sqs::types::QueueAttributeName::MaximumMessageSize;
use babelqueue_harness::{Moto, Proxy, eventually, free_port};
use babelqueue_transport::{Action, Error, ErrorKind, Outgoing, Settled};

use crate::support::*;

fn failures(results: &[Result<(), Error>]) -> Vec<(usize, ErrorKind)> {
    let kinds = results
        .iter()
        .map(|result| result.as_ref().err().map(Error::kind));
    kinds
        .enumerate()
        .filter_map(|(index, kind)| Some((index, kind?)))
        .collect()
}

fn behind_a_proxy(suffix: &str) -> (Sqs, Proxy) {
    let port = Moto::shared()
        .endpoint()
        .rsplit(':')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    let proxy = Proxy::to(port);
    let config = config(&format!("http://127.0.0.1:{}", proxy.port()));
    (
        Sqs::with_config(
            config,
            suffix,
            options().with_timeout(Duration::from_secs(3)),
        ),
        proxy,
    )
}

#[tokio::test]
async fn one_refused_entry_of_ten_is_named_and_the_others_are_not_sent_again() {
    let sqs = Sqs::standard();
    sqs.spy.alter_next(|send: &mut SendMessageBatchInput| {
        send.entries.as_mut().unwrap()[6].delay_seconds = Some(901);
    });
    let results = sqs.publish((0..10).map(message)).await;
    assert_eq!(failures(&results), [(6, ErrorKind::Refused)]);
    assert_eq!(sqs.spy.requests("SendMessage").len(), 1);
    let stored = sqs.reader().await.some(10).await;
    assert_eq!(stored.len(), 9);
    assert!(
        stored
            .iter()
            .all(|delivery| delivery.body() != &envelope(6))
    );
}

#[tokio::test]
async fn a_message_over_the_queues_own_limit_fails_alone() {
    let sqs = Sqs::standard();
    sqs.create(sqs.queue.as_str(), &[(MaximumMessageSize, "1024")])
        .await;
    let results = sqs
        .publish([message(0), Outgoing::new("x".repeat(2000)), message(2)])
        .await;
    assert_eq!(failures(&results), [(1, ErrorKind::Refused)]);
    assert_eq!(sqs.reader().await.some(10).await.len(), 2);
}

#[tokio::test]
async fn each_entry_of_a_delete_has_its_own_result() {
    let sqs = Sqs::standard();
    sqs.send((0..3).map(message)).await;
    let reader = sqs.reader().await;
    let acks = reader
        .some(3)
        .await
        .into_iter()
        .map(|delivery| (delivery.receipt().clone(), Action::Ack));
    sqs.spy.alter_next(|delete: &mut DeleteMessageBatchInput| {
        delete.entries.as_mut().unwrap()[1].receipt_handle = "stale".into();
    });
    let results: Result<Vec<_>, _> = reader.0.settle(acks.collect()).await.into_iter().collect();
    assert_eq!(
        results.unwrap(),
        [Settled::Done, Settled::LeaseLost, Settled::Done]
    );
}

#[tokio::test]
async fn a_missing_queue_or_dead_letter_queue_is_reported_by_name() {
    let sqs = Sqs::new("", options().with_create_queues(false));
    assert_eq!(
        sqs.failure(message(0)).await.kind(),
        ErrorKind::Configuration
    );
    for missing in [sqs.queue.to_string(), sqs.dead_name()] {
        let error = sqs.consume(HOUR).await.err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Configuration);
        assert!(
            error
                .to_string()
                .contains(&format!("{missing:?} does not exist")),
            "{error}"
        );
        sqs.create(&missing, &[]).await;
    }
    assert!(sqs.reader().await.is_empty().await);
}

#[tokio::test]
async fn a_message_outlives_a_dead_letter_that_cannot_be_stored() {
    let sqs = Sqs::standard();
    let dead_url = sqs.create(&sqs.dead_name(), &[]).await;
    sqs.send([message(0)]).await;
    let reader = sqs.reader().await;
    let delivery = reader.one().await;
    sqs.peer
        .delete_queue()
        .queue_url(dead_url)
        .send()
        .await
        .unwrap();

    let error = reader
        .settle(&delivery, dead_letter(&delivery))
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Passing, "{error}");
    assert!(sqs.spy.requests("DeleteMessage").is_empty());
    reader.finish(&delivery, dead_letter(&delivery)).await;
    assert_eq!(
        sqs.dead_cursor().await.next_page(10).await.unwrap().len(),
        1
    );
}

#[tokio::test]
async fn a_lost_reply_is_an_unknown_outcome_and_what_follows_it_is_not_sent() {
    let (sqs, proxy) = behind_a_proxy(".fifo");
    eventually("a send succeeds", || async {
        sqs.publish([message(99)]).await[0].is_ok()
    })
    .await;
    sqs.spy.forget();
    proxy.drop_replies();
    let results = sqs.publish((0..12).map(message)).await;
    let kind = |index| {
        if index < 10 {
            ErrorKind::UnknownOutcome
        } else {
            ErrorKind::Passing
        }
    };
    assert_eq!(
        failures(&results),
        Vec::from_iter((0..12).map(|index| (index, kind(index))))
    );
    assert_eq!(sqs.spy.requests("").len(), 1);
}

#[tokio::test]
async fn a_silent_endpoint_times_out_and_the_next_call_gets_a_new_connection() {
    let (sqs, proxy) = behind_a_proxy("");
    proxy.stall();
    let error = sqs.failure(message(0)).await;
    assert_eq!(
        error.kind(),
        ErrorKind::Passing,
        "nothing was sent: {error}"
    );
    assert!(error.to_string().contains("no reply within 3s"), "{error}");
    proxy.stall_open_connections();
    eventually("a send succeeds", || async {
        sqs.publish([message(0)]).await[0].is_ok()
    })
    .await;
}

#[tokio::test]
async fn a_closed_port_is_a_passing_fault_that_stores_nothing() {
    let config = config(&format!("http://127.0.0.1:{}", free_port()));
    let error = Sqs::with_config(config, "", options())
        .failure(message(0))
        .await;
    assert_eq!(error.kind(), ErrorKind::Passing, "{error}");
    assert!(error.to_string().contains("refused"), "{error}");
}

#[tokio::test]
async fn missing_credentials_or_a_missing_region_are_configuration_errors() {
    let endpoint = Moto::shared().endpoint();
    let none = provide_credentials_fn(|| async { Err(CredentialsError::not_loaded("none given")) });
    for (config, cause) in [
        (config(&endpoint).credentials_provider(none), "credential"),
        (config(&endpoint).region(None), "region"),
    ] {
        let error = Sqs::with_config(config, "", options())
            .consume(HOUR)
            .await
            .err()
            .unwrap();
        assert_eq!(error.kind(), ErrorKind::Configuration, "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn debug_output_has_no_secret() {
    let shown = format!("{:?}", Sqs::standard().transport);
    assert!(
        shown.contains("us-east-1") && !shown.contains("hunter2"),
        "{shown}"
    );
}

#[tokio::test]
async fn an_error_leaves_out_the_headers_that_sqs_quotes() {
    let sqs = Sqs::standard();
    let said = "The signature does not match.\n\nIt should have been\nx-amz-security-token:hunter2";
    sqs.spy.fail_next(403, "SignatureDoesNotMatch", said);
    let error = sqs.failure(message(0)).await;
    assert_eq!(error.kind(), ErrorKind::Configuration);
    let shown = format!("{error} {error:?}");
    assert!(
        shown.contains("does not match") && !shown.contains("hunter2"),
        "{shown}"
    );
}

#[tokio::test]
async fn a_refused_batch_that_goes_singly_stops_at_an_outage() {
    let sqs = Sqs::fifo();
    sqs.send([message(99)]).await;
    sqs.spy.forget();
    sqs.spy
        .fail_next(400, "InvalidParameterValue", "one is too long");
    sqs.spy.fail_next(500, "InternalError", "");
    let results = sqs.publish((0..3).map(message)).await;
    assert_eq!(
        failures(&results),
        [
            (0, ErrorKind::UnknownOutcome),
            (1, ErrorKind::Passing),
            (2, ErrorKind::Passing)
        ]
    );
    assert_eq!(sqs.spy.requests("").len(), 2);
}

#[tokio::test]
async fn a_deleted_queue_that_will_be_created_again_is_a_passing_fault_for_a_whole_batch() {
    let sqs = Sqs::standard();
    let url = sqs.create(sqs.queue.as_str(), &[]).await;
    sqs.send([message(99)]).await;
    sqs.peer.delete_queue().queue_url(url).send().await.unwrap();
    let results = sqs.publish((0..11).map(message)).await;
    assert_eq!(
        failures(&results),
        Vec::from_iter((0..11).map(|index| (index, ErrorKind::Passing)))
    );
    sqs.send([message(0)]).await;
}

#[tokio::test]
async fn a_ready_clients_timeouts_do_not_cut_a_long_poll() {
    let short = Duration::from_millis(500);
    let timeouts = TimeoutConfig::builder()
        .read_timeout(short)
        .operation_timeout(short)
        .operation_attempt_timeout(short);
    let config = config(&Moto::shared().endpoint()).timeout_config(timeouts.build());
    let sqs = Sqs::with_config(config, "", options());
    assert!(sqs.reader().await.is_empty().await);
}
