//! The limits of SQS, checked on the requests themselves since the emulator enforces few of them.

use std::time::Duration;

use babelqueue_transport::{Action, Demand, ErrorKind, Headers, Outgoing};
use serde_json::{Value, json};

use crate::support::*;

const MIB: usize = 1024 * 1024;

fn attribute_names(entry: &Value) -> Vec<&String> {
    entry["MessageAttributes"]
        .as_object()
        .unwrap()
        .keys()
        .collect()
}

#[tokio::test]
async fn what_sqs_cannot_take_is_refused_before_any_request() {
    let (standard, fifo) = (Sqs::standard(), Sqs::fifo());
    let ill_grouped = Sqs::new(".fifo", options().with_group_id("a b"));
    let with_header =
        |name: &str, value: &str| message(0).with_headers(Headers::from_iter([(name, value)]));
    let fits_only_bare = envelope(0) + &" ".repeat(MIB - envelope(0).len());
    for (sqs, message, cause) in [
        (&standard, Outgoing::new(""), "empty"),
        (&standard, Outgoing::new(&b"\xff"[..]), "UTF-8"),
        (&standard, Outgoing::new("a\x1bb"), r"'\u{1b}'"),
        (&standard, Outgoing::new("not JSON \u{ffff}"), r"'\u{ffff}'"),
        (
            &standard,
            Outgoing::new("x".repeat(MIB + 1)),
            "1048577 bytes",
        ),
        (
            &standard,
            Outgoing::new(fits_only_bare),
            "with its attributes",
        ),
        (
            &standard,
            message(0).with_delay(Duration::from_millis(900_001)),
            "at most 900s",
        ),
        (
            &standard,
            message(0).with_headers(headers(5)),
            "1 too many headers",
        ),
        (&standard, with_header("a b", "v"), r#""a b""#),
        (&standard, with_header("bq-job", "v"), "reserved"),
        (&standard, with_header("h", "\0"), "character"),
        (
            &fifo,
            message(0).with_delay(Duration::from_millis(1)),
            "FIFO",
        ),
        (&fifo, message(0).with_group("a b"), "group"),
        (&ill_grouped, message(0), "group"),
        (&fifo, message(0).with_group("g".repeat(129)), "group"),
    ] {
        let error = sqs.failure(message).await;
        let text = error.to_string();
        assert_eq!(error.kind(), ErrorKind::Refused, "{text}");
        assert!(
            text.contains(cause) && text.contains(sqs.queue.as_str()),
            "{text}"
        );
        assert_eq!(sqs.spy.requests(""), Vec::<Value>::new());
    }
}

#[tokio::test]
async fn a_batch_is_split_by_count_and_by_bytes() {
    let sqs = Sqs::fifo();
    let large = (0..3).map(|_| Outgoing::new("x".repeat(400_000)));
    sqs.send((0..21).map(message).chain(large)).await;
    let requests = sqs.spy.requests("SendMessageBatch");
    let sizes: Vec<_> = requests
        .iter()
        .map(|request| request["Entries"].as_array().unwrap().len())
        .collect();
    assert_eq!(sizes, [10, 10, 3, 1]);
}

#[tokio::test]
async fn noncharacters_in_json_are_escaped_and_keep_their_value() {
    let sqs = Sqs::standard();
    let body = envelope(0).replace("trace-0", "\\\\\u{fffe}\u{ffff}");
    sqs.send([Outgoing::new(body.clone())]).await;
    let stored = sqs.reader().await.one().await.body().clone();
    assert!(stored.is_ascii());
    assert_eq!(
        serde_json::from_slice::<Value>(&stored).unwrap(),
        body.parse::<Value>().unwrap()
    );
    let sent = sqs.spy.entries("SendMessageBatch").remove(0);
    assert_eq!(sent["MessageAttributes"].get("bq-trace-id"), None);
}

#[tokio::test]
async fn empty_values_are_left_out_and_optional_headers_take_the_room_that_is_left() {
    let sqs = Sqs::standard();
    let mut required = headers(3);
    required.insert("empty", "");
    let optional = [
        ("bad name", "x"),
        ("h0", "loses"),
        ("traceparent", "p"),
        ("tracestate", "s"),
    ];
    sqs.send([message(0)
        .with_headers(required)
        .with_optional_headers(Headers::from_iter(optional))])
        .await;
    let mut expected = headers(3);
    expected.insert("traceparent", "p");
    assert_eq!(sqs.reader().await.one().await.headers(), &expected);
    assert_eq!(
        attribute_names(&sqs.spy.entries("SendMessageBatch")[0]).len(),
        10
    );
}

#[tokio::test]
async fn copies_dead_letters_and_redrives_keep_four_headers_within_ten_attributes() {
    for sqs in [Sqs::standard(), Sqs::fifo()] {
        sqs.send([message(0).with_headers(headers(4))]).await;
        let reader = sqs.reader().await;
        reader
            .finish(&reader.one().await, retry(Duration::ZERO))
            .await;
        reader.finish(&reader.one().await, Action::GiveBack).await;
        let back = reader.one().await;
        assert_eq!((back.earlier_receives(), back.headers()), (1, &headers(4)));
        reader.finish(&back, dead_letter(&back)).await;
        assert_eq!(sqs.redrive(headers(5)).await[0].headers(), &headers(4));
        let again = reader.one().await;
        assert_eq!(
            (again.earlier_receives(), again.headers()),
            (0, &headers(5))
        );

        for entry in sqs.spy.entries("SendMessageBatch") {
            assert!(attribute_names(&entry).len() <= 10, "{entry}");
            assert_eq!(entry["MessageAttributes"]["bq-job"]["StringValue"], URN);
        }
    }
}

#[tokio::test]
async fn a_lease_stays_within_twelve_hours() {
    let sqs = Sqs::standard();
    sqs.send([message(0)]).await;
    let reader = sqs.consume(Duration::MAX).await.unwrap();
    let receipt = reader.one().await.receipt().clone();
    tokio::time::pause();
    tokio::time::advance(11 * HOUR).await;
    tokio::time::resume();
    reader.0.extend(&[receipt]).await.remove(0).unwrap();

    let asked = |request: &Value| request["VisibilityTimeout"].as_u64().unwrap();
    assert!((43_000..=43_200).contains(&asked(&sqs.spy.requests("ReceiveMessage")[0])));
    assert!((3000..3600).contains(&asked(&sqs.spy.entries("ChangeMessageVisibilityBatch")[0])));
}

#[tokio::test]
async fn a_large_demand_takes_full_receives_and_only_a_long_poll_reports_empty() {
    let sqs = Sqs::standard();
    sqs.send((0..30).map(message)).await;
    let reader = sqs.reader().await;
    let polls = || {
        let requests = sqs.spy.requests("ReceiveMessage");
        sqs.spy.forget();
        Value::from_iter(
            requests
                .iter()
                .map(|r| json!([r["MaxNumberOfMessages"], r["WaitTimeSeconds"]])),
        )
    };
    assert_eq!(reader.some(35).await.len(), 30);
    assert_eq!(polls(), json!([[10, 0], [10, 0], [10, 0]]));

    let at_once = Demand::new(10, Duration::ZERO);
    assert!(reader.0.reserve(at_once).await.unwrap().is_empty());
    assert_eq!(polls(), json!([[10, 0], [10, 1]]));
}
