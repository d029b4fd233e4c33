use babelqueue_envelope::{DeadRecord, Limits, RecordForm, poison_record};

use crate::{POISON_MEMBER, poison_block, text};

/// The body's record with the block shortened to `BLOCK`, once the body has come back from it.
fn record_of(body: impl AsRef<[u8]>) -> String {
    let stored = poison_record(body.as_ref(), &poison_block(), Limits::default());
    assert_eq!(DeadRecord::read(&stored).original().unwrap(), body.as_ref());
    text(stored).replace(POISON_MEMBER, "BLOCK")
}

#[test]
fn an_object_keeps_its_bytes_and_gains_the_block() {
    assert_eq!(record_of("{}"), "{BLOCK}");
    assert_eq!(record_of("{ }"), "{ BLOCK}");
    assert_eq!(record_of(" {\"a\": 1.0 }\n"), " {\"a\": 1.0 ,BLOCK}\n");
    assert_eq!(record_of(r#"{"attempts":0}"#), r#"{"attempts":0,BLOCK}"#);
    assert_eq!(
        record_of(r#"{"raw":"x","a":1}"#),
        r#"{"raw":"x","a":1,BLOCK}"#
    );
}

#[test]
fn other_text_is_wrapped() {
    assert_eq!(record_of(""), r#"{"raw":"",BLOCK}"#);
    assert_eq!(record_of("[1]"), r#"{"raw":"[1]",BLOCK}"#);
    assert_eq!(record_of("\0\0"), r#"{"raw":"\u0000\u0000",BLOCK}"#);
}

#[test]
fn an_object_that_looks_like_a_record_is_wrapped() {
    assert_eq!(
        record_of(r#"{"raw":"x"}"#),
        r#"{"raw":"{\"raw\":\"x\"}",BLOCK}"#
    );
    assert_eq!(
        record_of(r#"{"dead_letter":1}"#),
        r#"{"raw":"{\"dead_letter\":1}",BLOCK}"#
    );
}

#[test]
fn invalid_utf8_is_padded_standard_base64() {
    let cases: [(&[u8], &str); 4] = [
        (b"\xFF", "/w=="),
        (b"\xFB\xEF", "++8="),
        (b"\xFFab", "/2Fi"),
        (b"caf\xE9", "Y2Fm6Q=="),
    ];
    for (body, raw) in cases {
        assert_eq!(
            record_of(body),
            format!(r#"{{"raw":"{raw}","raw_encoding":"base64",BLOCK}}"#)
        );
    }
}

#[test]
fn base64_is_read_with_the_slashes_that_php_escapes() {
    let stored = br#"{"raw":"\/w==","raw_encoding":"base64","dead_letter":{}}"#;
    assert_eq!(DeadRecord::read(stored).original().unwrap(), &b"\xFF"[..]);
}

#[test]
fn a_wrapper_that_cannot_be_unwrapped_is_shown_as_it_is() {
    for (raw, encoding) in [
        ("/w=", "base64"),
        ("/===", "base64"),
        ("a!b?", "base64"),
        ("ff", "hex"),
    ] {
        let members = format!(r#""raw":"{raw}","raw_encoding":"{encoding}""#);
        let stored = format!(r#"{{"dead_letter":{{}},{members}}}"#);
        let record = DeadRecord::read(stored.as_bytes());
        assert_eq!(record.form(), RecordForm::Object);
        assert_eq!(
            record.original().unwrap(),
            format!("{{{members}}}").as_bytes()
        );
    }
}

#[test]
fn what_a_broker_moved_has_no_block_and_is_poison_only_if_it_cannot_run() {
    for (stored, form, poison) in [
        (
            r#"{"job":"a","meta":{"schema_version":1}}"#,
            RecordForm::Envelope,
            false,
        ),
        (
            r#"{"job":"a","meta":{"schema_version":2}}"#,
            RecordForm::Envelope,
            true,
        ),
        (r#"{"raw":"x"}"#, RecordForm::Opaque, true),
        ("not json", RecordForm::Opaque, true),
    ] {
        let record = DeadRecord::read(stored.as_bytes());
        assert_eq!(
            (record.form(), record.is_poison(), record.block()),
            (form, poison, None)
        );
        assert_eq!(record.original().unwrap(), stored.as_bytes());
    }
}
