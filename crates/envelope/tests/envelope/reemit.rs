use babelqueue_envelope::{DeadLetter, Envelope};

use crate::{POISON_MEMBER, poison_block, text};

fn retried(body: &str, attempts: u64) -> String {
    text(Envelope::decode(body).unwrap().with_attempts(attempts))
}

#[test]
fn the_top_level_becomes_compact_and_ordered_while_values_keep_their_bytes() {
    let body = r#" { "x\/" : [ 1.0 ], "dead_letter": { }, "attempts": 1, "meta": { "ts": 1E3 },
        "data": { "n": 0.10 }, "trace_id": " t ", "timestamp": 5, "job": "a\/b" } "#;
    let expected = concat!(
        r#"{"job":"a\/b","trace_id":" t ","data":{ "n": 0.10 },"meta":{ "ts": 1E3 },"#,
        r#""attempts":2,"x\/":[ 1.0 ],"timestamp":5,"dead_letter":{ }}"#
    );
    assert_eq!(retried(body, 2), expected);
}

#[test]
fn a_lone_urn_becomes_job_and_one_beside_job_is_kept() {
    assert_eq!(retried(r#"{"urn":"a"}"#, 1), r#"{"job":"a","attempts":1}"#);
    assert_eq!(
        retried(r#"{"urn":"b","job":"a"}"#, 1),
        r#"{"job":"a","attempts":1,"urn":"b"}"#
    );
}

#[test]
fn an_empty_list_as_data_stays_a_list() {
    assert_eq!(
        retried(r#"{"job":"a","data":[]}"#, 1),
        r#"{"job":"a","data":[],"attempts":1}"#
    );
}

#[test]
fn counts_saturate_at_what_peers_can_read() {
    let envelope = Envelope::decode(r#"{"job":"a"}"#).unwrap();
    let retried = Envelope::decode(envelope.with_attempts(u64::MAX)).unwrap();
    assert_eq!(retried.attempts(), i64::MAX as u64);

    let block = DeadLetter::new(DeadLetter::FAILED, "q", i64::MIN, u64::MAX);
    let dead = Envelope::decode(envelope.with_dead_letter(&block)).unwrap();
    let block = dead.dead_letter().unwrap();
    assert_eq!(
        (block.attempts(), block.failed_at()),
        (i64::MAX as u64, i64::MIN)
    );
}

#[test]
fn a_new_block_replaces_every_earlier_one() {
    let body = r#"{"dead_letter":{"error":"old"},"job":"a","dead_letter":{},"attempts":9}"#;
    let dead = Envelope::decode(body)
        .unwrap()
        .with_dead_letter(&poison_block());
    assert_eq!(
        text(dead),
        format!(r#"{{"job":"a","attempts":0,{POISON_MEMBER}}}"#)
    );
}

#[test]
fn a_redrive_undoes_a_dead_letter_whatever_its_texts_hold() {
    let body = r#"{"job":"a","trace_id":"t","data":{"n":1.50},"meta":{},"attempts":0,"x":[]}"#;
    let block = DeadLetter::new(DeadLetter::FAILED, "q\\", 1, 3)
        .with_error("\"},\"job\":\"b\0\n\u{FFFE}")
        .with_exception("io::Error")
        .with_lang("php");
    let dead = Envelope::decode(Envelope::decode(body).unwrap().with_dead_letter(&block)).unwrap();
    assert_eq!(dead.dead_letter(), Some(block));
    assert_eq!(text(dead.redriven()), body);
}
