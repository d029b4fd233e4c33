use babelqueue_envelope::{
    DeadRecord, Envelope, EnvelopeBuilder, ErrorKind, Limits, RecordForm, poison_record,
};

use crate::{poison_block, with_data};

/// An object that nests `levels` deep. Objects and arrays come in a pattern that does not repeat
/// every 64 levels, so a scanner that mixes up its stack closes the wrong bracket.
fn nested(levels: usize) -> String {
    let brackets = |level: usize| match level % 3 {
        0 => (r#"{"k":"#, "}"),
        _ => ("[", "]"),
    };
    let opening = (0..levels).map(|level| brackets(level).0);
    let closing = (0..levels).rev().map(|level| brackets(level).1);
    opening.chain(["0"]).chain(closing).collect()
}

#[test]
fn the_default_depth_is_512_levels_with_the_envelope_as_the_first() {
    let body = EnvelopeBuilder::new("a", &nested(511)).encode().unwrap();
    assert_eq!(Envelope::decode(body).unwrap().data(), nested(511));

    let refused = EnvelopeBuilder::new("a", &nested(512))
        .encode()
        .unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::TooDeep);
    let body = with_data(&nested(512));
    let refused = Envelope::decode(&body).unwrap_err();
    assert_eq!(
        (refused.kind(), Some(refused.offset())),
        (ErrorKind::TooDeep, body.rfind('['))
    );
}

#[test]
fn extra_meta_counts_towards_the_depth() {
    let limits = Limits::default().with_max_depth(5);
    let encode = |ext: &str| {
        EnvelopeBuilder::new("a", "{}")
            .meta("ext", ext)
            .limits(limits)
            .encode()
    };
    Envelope::decode_with(encode(&nested(3)).unwrap(), limits).unwrap();
    assert_eq!(encode(&nested(4)).unwrap_err().kind(), ErrorKind::TooDeep);
}

#[test]
fn the_size_limit_is_on_the_whole_body_for_producer_and_consumer_alike() {
    let builder = EnvelopeBuilder::new("a", "{}");
    let body = builder.encode().unwrap();
    for (max_bytes, expected) in [
        (body.len(), None),
        (body.len() - 1, Some(ErrorKind::TooLarge)),
    ] {
        let limits = Limits::default().with_max_bytes(max_bytes);
        let encoded = builder.clone().limits(limits).encode();
        assert_eq!(encoded.err().map(|error| error.kind()), expected);
        let decoded = Envelope::decode_with(&body, limits);
        assert_eq!(decoded.err().map(|error| error.kind()), expected);
    }
}

#[test]
fn the_default_size_is_16_mib() {
    assert_eq!(
        Envelope::decode(vec![0; (16 << 20) + 1])
            .unwrap_err()
            .to_string(),
        "the message is 16777217 bytes, over the limit of 16777216 (at byte 16777216)"
    );
}

#[test]
fn a_million_levels_need_no_stack() {
    let body = with_data(&nested(1_000_000));
    assert_eq!(
        Envelope::decode(&body).unwrap_err().kind(),
        ErrorKind::TooDeep
    );
    let envelope = Envelope::decode_with(&body, Limits::NONE).unwrap();
    assert_eq!(envelope.data(), nested(1_000_000));
}

#[test]
fn a_body_past_a_limit_is_still_kept_whole() {
    let body = with_data(&nested(4));
    for (limits, form) in [
        (Limits::default().with_max_bytes(10), RecordForm::Envelope),
        (Limits::default().with_max_depth(4), RecordForm::Raw),
    ] {
        let stored = poison_record(body.as_bytes(), &poison_block(), limits);
        let record = DeadRecord::read(&stored);
        assert_eq!((record.form(), record.is_poison()), (form, true));
        assert_eq!(record.original().unwrap(), body.as_bytes());
    }
}

#[test]
fn a_large_poison_record_takes_at_most_twice_the_body() {
    const SIZE: usize = 1 << 18;
    for (byte, form) in [
        (b'x', RecordForm::Raw),
        (b'"', RecordForm::Raw),
        (0x00, RecordForm::Base64),
        (0xFF, RecordForm::Base64),
    ] {
        let body = vec![byte; SIZE];
        let stored = poison_record(&body, &poison_block(), Limits::default());
        assert!(
            stored.capacity() <= 2 * SIZE + 512,
            "{byte}: {}",
            stored.capacity()
        );
        let record = DeadRecord::read(&stored);
        assert_eq!(record.form(), form);
        assert!(record.original().unwrap() == body);
    }
}
