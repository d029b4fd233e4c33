//! What other SDKs rely on: the attributes, the count of attempts and the version gate.

use aws_sdk_sqs::types::MessageSystemAttributeName::ApproximateReceiveCount;
use babelqueue_harness::shared_dir;
use babelqueue_transport::{Action, Headers, Outgoing};
use serde_json::{Value, json};

use crate::support::*;

/// Our own cases, and the shared manifest's when it is there, each with the envelope to project.
fn specifications() -> Vec<(Value, String)> {
    let text = |value| json!({"DataType": "String", "StringValue": value});
    let number = |value| json!({"DataType": "Number", "StringValue": value});
    let case = |in_body: u64, count: Option<&str>, expected: u64| json!({"body_attempts": in_body, "approximate_receive_count": count, "expected_attempts": expected});
    let ours = json!({
        "attribute_projection": {"message_attributes": {
            "bq-job": text(URN),
            "bq-trace-id": text("trace-7"),
            "bq-message-id": text("id-7"),
            "bq-source-lang": text("go"),
            "bq-schema-version": number("1"),
            "bq-created-at": number("1712345678901"),
        }},
        "attempts_reconciliation": {"cases": [
            case(0, Some("1"), 0),
            case(1, Some("8"), 7),
            case(9, Some("2"), 9),
            case(0, Some("0"), 0),
            case(2, Some("-4"), 2),
            case(6, None, 6),
        ]},
    });
    let shared = shared_dir().map(|shared| {
        let read = |file: &str| {
            std::fs::read_to_string(shared.join("babelqueue-conformance").join(file)).unwrap()
        };
        let section = serde_json::from_str::<Value>(&read("manifest.json")).unwrap()["sqs"].take();
        let body = read(
            section["attribute_projection"]["envelope_file"]
                .as_str()
                .unwrap(),
        );
        (section, body)
    });
    [(ours, envelope(7))].into_iter().chain(shared).collect()
}

#[tokio::test]
async fn an_envelope_is_projected_onto_the_attributes_that_peers_read() {
    for (specification, body) in specifications() {
        let sqs = Sqs::standard();
        sqs.send([Outgoing::new(body.clone())]).await;
        let [sent] = &sqs.spy.entries("SendMessageBatch")[..] else {
            panic!("not one entry")
        };
        assert_eq!(sent["MessageBody"], body);
        assert_eq!(
            sent["MessageAttributes"],
            specification["attribute_projection"]["message_attributes"]
        );
    }
}

#[tokio::test]
async fn attempts_are_the_higher_of_the_bodys_count_and_the_earlier_receives() {
    let sqs = Sqs::standard();
    let reader = sqs.reader().await;
    for (specification, _) in specifications() {
        for case in specification["attempts_reconciliation"]["cases"]
            .as_array()
            .unwrap()
        {
            let count = case["approximate_receive_count"]
                .as_str()
                .map(str::to_owned);
            sqs.spy.alter_received(move |message| {
                let system = message.attributes.as_mut().unwrap();
                system.remove(&ApproximateReceiveCount).unwrap();
                system.extend(count.clone().map(|count| (ApproximateReceiveCount, count)));
            });
            sqs.send([message(0)]).await;
            let attempts = reader
                .one()
                .await
                .attempts(case["body_attempts"].as_u64().unwrap());
            assert_eq!(attempts, case["expected_attempts"], "{case}");
        }
    }
}

#[tokio::test]
async fn a_gated_message_stays_gated_through_a_give_back_and_as_a_dead_letter() {
    let sqs = Sqs::standard();
    sqs.send_as_peer(&envelope(0), [("bq-schema-version", "2"), ("tenant", "a")])
        .await;
    let reader = sqs.reader().await;
    reader.finish(&reader.one().await, Action::GiveBack).await;
    let gated = reader.one().await;
    assert!(
        gated
            .rejection()
            .unwrap()
            .contains(r#"bq-schema-version is "2""#)
    );
    assert_eq!(gated.headers(), &Headers::from_iter([("tenant", "a")]));

    reader.finish(&gated, dead_letter(&gated)).await;
    let request = sqs.spy.requests("SendMessageBatch").pop().unwrap();
    assert!(
        request["QueueUrl"]
            .as_str()
            .unwrap()
            .ends_with(&sqs.dead_name())
    );
    assert_eq!(
        request["Entries"][0]["MessageAttributes"]["bq-schema-version"]["StringValue"],
        "2"
    );
}
