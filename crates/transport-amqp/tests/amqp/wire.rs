//! What peers see of our messages, and what we keep of theirs.

use std::time::Duration;

use babelqueue_harness::shared_dir;
use babelqueue_transport::admin::{Disposal, Section};
use babelqueue_transport::{Action, ConsumeOptions, ErrorKind, Headers, Outgoing, Transport};
use lapin::BasicProperties;
use lapin::types::{AMQPValue, DecimalValue, FieldTable};
use serde_json::{Value, json};

use crate::support::{Fixture, envelope, header, message, retry, table, text};

/// Sends `body`, and describes what arrives in the form of the conformance manifest.
async fn projection(body: Vec<u8>) -> Value {
    let fixture = Fixture::new().await;
    fixture.send([Outgoing::new(body.clone())]).await;
    let got = fixture.peer_takes(fixture.queue.as_str()).await;
    assert_eq!(got.data, body);
    let properties = got.properties;
    let headers = properties.headers().iter().flatten().map(|(name, value)| {
        let value = match value {
            AMQPValue::LongInt(number) => json!(number),
            AMQPValue::LongLongInt(number) => json!(number),
            AMQPValue::LongString(text) => json!(text.to_string()),
            other => panic!("{name} is {other:?}"),
        };
        (name.to_string(), value)
    });
    json!({
        "properties": {
            "type": properties.kind(),
            "correlation_id": properties.correlation_id(),
            "message_id": properties.message_id(),
            "app_id": properties.app_id(),
            "content_type": properties.content_type(),
        },
        "content_encoding": properties.content_encoding(),
        "delivery_mode": properties.delivery_mode(),
        "headers": Value::Object(headers.collect()),
    })
}

#[tokio::test]
async fn a_send_carries_the_properties_and_headers_that_peers_expect() {
    let expected = json!({
        "properties": {
            "type": "urn:babel:parcels:sent",
            "correlation_id": "t-7",
            "message_id": "7",
            "app_id": "babelqueue",
            "content_type": "application/json",
        },
        "content_encoding": "utf-8",
        "delivery_mode": 2,
        "headers": {"x-schema-version": 1, "x-source-lang": "go", "x-attempts": 1_u64 << 40},
    });
    assert_eq!(projection(envelope(7, 1 << 40).into()).await, expected);

    let Some(shared) = shared_dir() else {
        return eprintln!("no shared directory, so the conformance manifest was not checked");
    };
    let read =
        |name: &str| std::fs::read(shared.join("babelqueue-conformance").join(name)).unwrap();
    let manifest: Value = serde_json::from_slice(&read("manifest.json")).unwrap();
    let pinned = &manifest["rabbitmq"]["property_projection"];
    let found = projection(read(pinned["envelope_file"].as_str().unwrap())).await;
    assert_eq!(found["properties"], pinned["properties"]);
    assert_eq!(found["headers"], pinned["headers"]);
}

#[tokio::test]
async fn a_value_that_no_property_can_hold_stays_in_the_body_alone() {
    for (value, fits) in [
        ("é".repeat(128), false),
        ("a\0b".into(), false),
        ("a".repeat(255), true),
    ] {
        let meta = json!({"id": value, "lang": value, "schema_version": 1});
        let body =
            json!({"job": value, "trace_id": value, "data": {}, "meta": meta, "attempts": 0});
        let found = projection(body.to_string().into()).await;
        let expected = json!(fits.then_some(value));
        for property in ["type", "correlation_id", "message_id"] {
            assert_eq!(found["properties"][property], expected);
        }
        assert_eq!(found["headers"]["x-source-lang"], expected);
    }
}

#[tokio::test]
async fn a_header_that_cannot_travel_fails_its_message_alone_unless_it_is_optional() {
    let fixture = Fixture::new().await;
    let (long_name, long_value) = ("n".repeat(256), "v".repeat(200_000));
    let bad = [
        (&*long_name, "v"),
        ("a\0b", "v"),
        ("CC", "v"),
        ("x-bq-crashes", "9"),
        ("big", &*long_value),
    ];
    for pair in bad {
        let headers = Headers::from_iter([pair]);
        let batch = vec![
            message(0).with_headers(headers.clone()),
            message(1).with_optional_headers(headers),
        ];
        let results = fixture.transport.publish(&fixture.queue, batch).await;
        assert_eq!(results[0].as_ref().unwrap_err().kind(), ErrorKind::Refused);
        results[1].as_ref().unwrap();
        let got = fixture.peer_takes(fixture.queue.as_str()).await;
        assert_eq!(
            (&got.data[..], header(&got.properties, pair.0)),
            (&envelope(1, 0)[..], None)
        );
    }
}

#[tokio::test]
async fn headers_beyond_a_small_frame_are_refused_and_the_connection_lives() {
    let fixture = Fixture::with("frame_max=8192").await;
    let headers = Headers::from_iter([("note", "v".repeat(9000))]);
    let batch = vec![message(0).with_headers(headers), message(1)];
    let results = fixture.transport.publish(&fixture.queue, batch).await;
    let error = results[0].as_ref().unwrap_err();
    assert!(error.to_string().contains("frame_max is 8192"), "{error}");
    results[1].as_ref().unwrap();
}

#[tokio::test]
async fn the_envelope_wins_a_clash_of_headers() {
    let fixture = Fixture::new().await;
    let headers = Headers::from_iter([("x-attempts", "9"), ("x-source-lang", "cobol")]);
    fixture.send([message(0).with_headers(headers)]).await;
    let got = fixture.peer_takes(fixture.queue.as_str()).await.properties;
    assert_eq!(header(&got, "x-attempts"), Some(&AMQPValue::LongInt(0)));
    assert_eq!(header(&got, "x-source-lang"), Some(&text("go")));
}

fn headers_of_every_type() -> FieldTable {
    table([
        ("bool", AMQPValue::Boolean(true)),
        ("i8", AMQPValue::ShortShortInt(-8)),
        ("u8", AMQPValue::ShortShortUInt(200)),
        ("i16", AMQPValue::ShortInt(-16)),
        ("u16", AMQPValue::ShortUInt(60_000)),
        ("i32", AMQPValue::LongInt(-32)),
        ("u32", AMQPValue::LongUInt(u32::MAX)),
        ("i64", AMQPValue::LongLongInt(i64::MIN)),
        ("f32", AMQPValue::Float(1.5)),
        ("f64", AMQPValue::Double(0.1)),
        (
            "decimal",
            AMQPValue::DecimalValue(DecimalValue {
                scale: 2,
                value: 1999,
            }),
        ),
        ("text", text("é")),
        ("not-utf8", AMQPValue::LongString(vec![0xff, 0].into())),
        (
            "array",
            AMQPValue::FieldArray(vec![text("a"), AMQPValue::Void].into()),
        ),
        ("time", AMQPValue::Timestamp(1_700_000_000)),
        (
            "table",
            AMQPValue::FieldTable(table([("inner", text("b"))])),
        ),
        ("bytes", AMQPValue::ByteArray(vec![0xff, 1].into())),
        ("void", AMQPValue::Void),
    ])
}

#[tokio::test]
async fn foreign_headers_of_every_type_outlive_retry_dead_letter_and_redrive() {
    let fixture = Fixture::new().await;
    let worker = fixture.worker(1).await;
    let original = BasicProperties::default()
        .with_headers(headers_of_every_type())
        .with_reply_to("replies".into())
        .with_priority(3)
        .with_expiration("600000".into());
    fixture
        .peer_sends(fixture.queue.as_str(), &envelope(0, 0), original)
        .await;

    let first = worker.one().await;
    let shown = ["text", "u8", "bool", "table"].map(|name| first.headers().get(name));
    assert_eq!(shown, [Some("é"), Some("200"), Some("true"), None]);
    worker
        .finish(&first, retry(0, 1, Duration::from_millis(1)))
        .await;
    let second = worker.one().await;
    assert_eq!(second.headers(), first.headers());
    worker
        .finish(
            &second,
            Action::DeadLetter {
                body: envelope(0, 2),
            },
        )
        .await;
    worker.0.close().await;

    let browsing = fixture.admin().browse(&fixture.queue, Section::Dead, false);
    let mut cursor = browsing.await.unwrap();
    let dead = cursor.next_page(1).await.unwrap().remove(0);
    let redrive = Disposal::Move {
        queue: fixture.queue.clone(),
        message: message(0),
    };
    assert!(
        cursor
            .dispose(vec![(dead.receipt().clone(), redrive)])
            .await
            .remove(0)
            .unwrap()
    );

    let got = fixture.peer_takes(fixture.queue.as_str()).await.properties;
    let mut expected = headers_of_every_type();
    expected
        .insert("x-attempts".into(), AMQPValue::LongInt(0))
        .insert("x-schema-version".into(), AMQPValue::LongInt(1))
        .insert("x-source-lang".into(), text("go"));
    assert_eq!(got.headers(), &Some(expected));
    assert_eq!(
        (got.reply_to(), got.priority()),
        (&Some("replies".into()), &Some(3))
    );
    assert_eq!((got.expiration(), got.delivery_mode()), (&None, &Some(2)));
}

#[tokio::test]
async fn a_retry_is_not_routed_again_to_the_queues_in_cc() {
    let (fixture, other) = (Fixture::new().await, Fixture::new().await);
    other
        .declare(other.queue.as_str(), FieldTable::default())
        .await;
    let worker = fixture.worker(1).await;
    let cc = AMQPValue::FieldArray(vec![text(other.queue.as_str())].into());
    let properties = BasicProperties::default().with_headers(table([("CC", cc)]));
    fixture
        .peer_sends(fixture.queue.as_str(), &envelope(0, 0), properties)
        .await;
    worker
        .finish(&worker.one().await, retry(0, 1, Duration::ZERO))
        .await;
    assert_eq!(other.ready().await, 1);
}

#[tokio::test]
async fn a_count_that_laravel_keeps_in_the_header_is_read_kept_and_written_to_both() {
    let fixture = Fixture::new().await;
    let worker = fixture.worker(1).await;
    let headers = table([("x-attempts", AMQPValue::LongLongInt(2))]);
    let properties = BasicProperties::default().with_headers(headers);
    fixture
        .peer_sends(fixture.queue.as_str(), &envelope(0, 0), properties)
        .await;
    worker.finish(&worker.one().await, Action::GiveBack).await;
    let delivery = worker.one().await;
    assert_eq!(delivery.attempts(0), 2);
    worker.0.stop().await;
    worker.finish(&delivery, retry(0, 3, Duration::ZERO)).await;
    let got = fixture.peer_takes(fixture.queue.as_str()).await;
    assert_eq!(got.data, envelope(0, 3));
    assert_eq!(
        header(&got.properties, "x-attempts"),
        Some(&AMQPValue::LongInt(3))
    );
}

#[tokio::test]
async fn peers_can_declare_our_queues_and_find_dead_letters_under_their_name() {
    for (options, suffix) in [("", "dlq"), ("compat=initphp", "failed")] {
        let fixture = Fixture::with(options).await;
        let (worker, dead) = (
            fixture.worker(1).await,
            format!("{}.{suffix}", fixture.queue),
        );
        fixture.send([message(0)]).await;
        worker
            .finish(
                &worker.one().await,
                Action::DeadLetter {
                    body: envelope(0, 3),
                },
            )
            .await;
        for name in [fixture.queue.as_str(), &dead] {
            fixture.declare(name, FieldTable::default()).await;
        }
        assert_eq!(fixture.peer_takes(&dead).await.data, envelope(0, 3));
    }
}

#[tokio::test]
async fn a_name_with_no_room_for_its_dead_letter_queue_can_be_sent_to_but_not_consumed() {
    let mut fixture = Fixture::new().await;
    fixture.queue = format!("{:#<255}", fixture.queue.as_str()).parse().unwrap();
    fixture
        .send([message(0).with_delay(Duration::from_millis(1))])
        .await;
    fixture.await_ready(1).await;
    let options = ConsumeOptions::new(Duration::from_secs(90), 1);
    let error = fixture
        .transport
        .consume(&fixture.queue, options)
        .await
        .err()
        .unwrap();
    assert!(
        error.is_permanent() && error.to_string().contains("no room for \".dlq\""),
        "{error}"
    );
}

#[tokio::test]
async fn a_body_over_the_limit_is_refused_but_a_peers_can_be_dead_lettered() {
    let fixture = Fixture::with("max_message_bytes=1000").await;
    fixture.send([Outgoing::new(vec![b'a'; 1000])]).await;
    let error = fixture
        .try_send(Outgoing::new(vec![b'a'; 1001]))
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Refused);
    fixture
        .peer_sends(
            fixture.queue.as_str(),
            &[b'b'; 2000],
            BasicProperties::default(),
        )
        .await;
    let worker = fixture.worker(2).await;
    let large = worker.take(2).await.remove(1);
    worker
        .finish(
            &large,
            Action::DeadLetter {
                body: large.body().clone(),
            },
        )
        .await;
    assert_eq!(fixture.peer_takes(&fixture.dlq()).await.data, [b'b'; 2000]);
}
