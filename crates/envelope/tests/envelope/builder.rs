use babelqueue_envelope::{EnvelopeBuilder, ErrorKind};

use crate::text;

fn refusal(builder: EnvelopeBuilder<'_>) -> (ErrorKind, String) {
    let error = builder.encode().unwrap_err();
    (error.kind(), error.to_string())
}

#[test]
fn output_is_compact_and_ordered_and_data_keeps_its_spelling() {
    let body = EnvelopeBuilder::new(" urn:a\x0B", "\n{ \"b\": 1.50, \"a\": \"\\u00e9\" }\r\n")
        .meta("ext", r#" {"acme":1} "#)
        .created_at(17)
        .lang("php")
        .queue("q")
        .id("i")
        .trace_id("\tt ");
    let expected = concat!(
        r#"{"job":"urn:a","trace_id":"t","data":{ "b": 1.50, "a": "\u00e9" },"meta":{"id":"i","#,
        r#""queue":"q","lang":"php","schema_version":1,"created_at":17,"ext":{"acme":1}},"#,
        r#""attempts":0}"#
    );
    assert_eq!(text(body.encode().unwrap()), expected);
}

#[test]
fn what_is_not_given_is_left_out() {
    let body = EnvelopeBuilder::new("a", "{}")
        .trace_id(" ")
        .encode()
        .unwrap();
    let expected =
        r#"{"job":"a","data":{},"meta":{"lang":"rust","schema_version":1},"attempts":0}"#;
    assert_eq!(text(body), expected);
}

#[test]
fn strings_escape_what_json_or_sqs_would_refuse() {
    let body = EnvelopeBuilder::new("\"\\\0\u{FFFE}\u{FFFF}\u{FFFD}/é", "{}")
        .encode()
        .unwrap();
    let expected = concat!(r#"{"job":"\"\\\u0000\ufffe\uffff"#, "\u{FFFD}/é\",");
    assert!(text(body).starts_with(expected));
}

#[test]
fn a_blank_urn_is_refused() {
    assert_eq!(
        refusal(EnvelopeBuilder::new(" \t\n", "{}")).0,
        ErrorKind::MissingUrn
    );
}

#[test]
fn data_must_be_exactly_one_object() {
    for (data, kind) in [
        ("[]", ErrorKind::NotAnObject),
        ("null", ErrorKind::NotAnObject),
        ("", ErrorKind::Syntax),
        (r#"{},"job":"other""#, ErrorKind::Syntax),
        (r#"{"n":1e400}"#, ErrorKind::NumberOutOfRange),
    ] {
        assert_eq!(refusal(EnvelopeBuilder::new("a", data)).0, kind, "{data}");
    }
    assert_eq!(
        refusal(EnvelopeBuilder::new("a", r#"{"n":NaN}"#)).1,
        "invalid JSON: expected a value, found `N` (at byte 5 of `data`)"
    );
}

#[test]
fn extra_meta_may_not_collide_or_break_out() {
    let builder = || EnvelopeBuilder::new("a", "{}");
    let core = ["id", "queue", "lang", "schema_version", "created_at"];
    for key in core
        .into_iter()
        .chain(["max_retries", "attempts", "source", "ts"])
    {
        let (kind, message) = refusal(builder().meta(key, "1"));
        assert_eq!(kind, ErrorKind::MetaKeyCollision);
        assert!(
            message.contains(&format!("`{key}` is reserved")),
            "{message}"
        );
    }
    assert_eq!(
        refusal(builder().meta("ext", r#"1,"id":"x""#)).0,
        ErrorKind::Syntax
    );

    let key = "\n".repeat(10_000);
    let (kind, message) = refusal(builder().meta(&key, "1").meta(&key, "2"));
    assert_eq!(kind, ErrorKind::MetaKeyCollision);
    assert!(message.len() < 200 && !message.contains('\n'), "{message}");
}
