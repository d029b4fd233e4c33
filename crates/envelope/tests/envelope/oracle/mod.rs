//! The envelope's rules restated over serde_json. The property tests and the fuzz target both hold
//! the crate to it.

pub(crate) mod tree;

use babelqueue_envelope::{
    DeadLetter, DeadRecord, Envelope, EnvelopeBuilder, ErrorKind, JsonKind, Limits, RawJson,
    RecordForm, poison_record,
};

use tree::{Node, Value};

const KNOWN_KEYS: [&str; 6] = ["job", "trace_id", "data", "meta", "attempts", "dead_letter"];

/// Panics if anything that the crate does with `body` departs from the rules. Tells whether the
/// body decoded.
pub(crate) fn check(body: &[u8], limits: Limits) -> bool {
    let root = Node::parse(body);
    let root = root.as_ref();
    check_poison_record(body, root, limits);
    check_dead_record(body, root);
    if let Ok(text) = str::from_utf8(body) {
        check_builder(text, root, limits);
        match (RawJson::parse(text), root) {
            (Ok(raw), Some(root)) => check_walk(text, raw, root),
            (raw, root) => assert_eq!(raw.is_ok(), root.is_some(), "verdicts on the JSON differ"),
        }
    }

    let expected = root.filter(|root| body.len() <= limits.max_bytes() && decodes(root, limits));
    match (Envelope::decode_with(body, limits), expected) {
        (Ok(envelope), Some(root)) => {
            check_values(&envelope, root);
            check_validation(&envelope, root);
            check_reemits(&envelope, root);
        }
        (Err(error), None) => {
            assert!(error.offset() <= body.len());
            let text = error.to_string();
            assert!(text.len() < 200 && text.bytes().all(|byte| matches!(byte, b' '..=b'~')));
        }
        (Ok(_), None) => panic!("decoded a body that the rules refuse"),
        (Err(error), Some(_)) => panic!("refused a body that the rules allow: {error}"),
    }
    expected.is_some()
}

fn trim(text: &str) -> &str {
    text.trim_matches([' ', '\t', '\n', '\x0B', '\x0C', '\r'])
}

fn has_text(node: &Node<'_>) -> bool {
    node.as_str().is_some_and(|text| !trim(text).is_empty())
}

fn identity<'n, 'a>(root: &'n Node<'a>) -> Option<(&'static str, &'n Node<'a>)> {
    let named = |key| Some((key, root.get(key).filter(|node| has_text(node))?));
    named("job").or_else(|| named("urn"))
}

fn has_types(object: &Node<'_>, strings: &[&str], integers: &[&str]) -> bool {
    object.is_object()
        && object.members().iter().all(|(key, value)| {
            let wrong = strings.contains(&key.as_str()) && value.as_str().is_none()
                || integers.contains(&key.as_str()) && value.as_i64().is_none();
            value.is_null() || !wrong
        })
}

fn decodes(root: &Node<'_>, limits: Limits) -> bool {
    let member_fits = |(key, value): &(String, Node<'_>)| match (key.as_str(), &value.value) {
        (_, Value::Null) => true,
        ("data", Value::Array(items)) => items.is_empty(),
        ("data", _) => value.is_object() && value.numbers_are_finite(),
        ("meta", _) => has_types(
            value,
            &["id", "queue", "lang"],
            &["schema_version", "created_at"],
        ),
        ("dead_letter", _) => has_types(
            value,
            &["reason", "error", "exception", "original_queue", "lang"],
            &["failed_at", "attempts"],
        ),
        _ => true,
    };
    has_types(root, &["trace_id"], &["attempts"])
        && root.members().iter().all(member_fits)
        && root.depth() <= limits.max_depth()
        && identity(root).is_some()
}

fn count(object: &Node<'_>) -> u64 {
    u64::try_from(object.integer_at("attempts").unwrap_or(0)).unwrap_or(0)
}

fn check_values(envelope: &Envelope<&[u8]>, root: &Node<'_>) {
    let object = |key| root.get(key).filter(|node| node.is_object());
    assert_eq!(Some(envelope.urn()), identity(root).unwrap().1.as_str());
    assert_eq!(
        envelope.trace_id(),
        root.string_at("trace_id").unwrap_or("")
    );
    assert_eq!(
        envelope.data(),
        object("data").map_or("{}", |data| data.text)
    );
    assert_eq!(envelope.attempts(), count(root));

    let meta = object("meta");
    let string = |key| meta?.string_at(key);
    let integer = |key| meta?.integer_at(key);
    assert_eq!(envelope.meta(), meta.map_or("{}", |meta| meta.text));
    assert_eq!(envelope.id(), string("id"));
    assert_eq!(envelope.queue(), string("queue"));
    assert_eq!(envelope.lang(), string("lang"));
    assert_eq!(envelope.schema_version(), integer("schema_version"));
    assert_eq!(envelope.created_at(), integer("created_at"));
    check_block(envelope.dead_letter().as_ref(), root);
}

fn check_block(block: Option<&DeadLetter>, root: &Node<'_>) {
    let expected = root.get("dead_letter").filter(|node| node.is_object());
    assert_eq!(block.is_some(), expected.is_some());
    if let Some((block, expected)) = block.zip(expected) {
        let string = |key| expected.string_at(key);
        assert_eq!(block.reason(), string("reason").unwrap_or(""));
        assert_eq!(block.error(), string("error"));
        assert_eq!(block.exception(), string("exception"));
        assert_eq!(
            block.original_queue(),
            string("original_queue").unwrap_or("")
        );
        assert_eq!(block.lang(), string("lang"));
        assert_eq!(
            block.failed_at(),
            expected.integer_at("failed_at").unwrap_or(0)
        );
        assert_eq!(block.attempts(), count(expected));
    }
}

fn check_validation(envelope: &Envelope<&[u8]>, root: &Node<'_>) {
    let supported = root
        .get("meta")
        .and_then(|meta| meta.integer_at("schema_version"))
        == Some(1);
    let rules = [
        (supported, ErrorKind::UnsupportedSchemaVersion),
        (
            root.get("data").is_some_and(Node::is_object),
            ErrorKind::InvalidData,
        ),
        (
            root.get("trace_id").is_some_and(has_text),
            ErrorKind::MissingTraceId,
        ),
        (
            root.integer_at("attempts").is_some(),
            ErrorKind::MissingAttempts,
        ),
    ];
    let broken = rules
        .into_iter()
        .filter(|(holds, _)| !holds)
        .map(|(_, kind)| kind);
    let problems = envelope.problems();
    assert!(problems.iter().map(|problem| problem.kind()).eq(broken));
    assert_eq!(envelope.validate().err().as_ref(), problems.first());
    assert_eq!(envelope.check_supported().is_ok(), supported);
}

fn check_reemits(envelope: &Envelope<&[u8]>, root: &Node<'_>) {
    let retried = envelope.with_attempts(7);
    check_reemit(
        &retried,
        root,
        "7",
        root.get("dead_letter").map(|block| block.text),
    );
    assert_eq!(
        Envelope::decode(&retried).unwrap().with_attempts(7),
        retried
    );

    check_reemit(&envelope.redriven(), root, "0", None);

    let dead = envelope.with_dead_letter(&DeadLetter::new("failed", "q", 5, 3));
    let block = concat!(
        r#"{"reason":"failed","error":null,"exception":null,"failed_at":5,"#,
        r#""original_queue":"q","attempts":3,"lang":"rust"}"#
    );
    check_reemit(&dead, root, "3", Some(block));
}

fn check_reemit(emitted: &[u8], root: &Node<'_>, attempts: &str, block: Option<&str>) {
    let (urn_key, urn) = identity(root).unwrap();
    let kept = ["trace_id", "data", "meta"].map(|key| Some((key, root.get(key)?.text)));
    let others = root
        .members()
        .iter()
        .map(|(key, value)| (key.as_str(), value.text));

    let mut expected = vec![("job", urn.text)];
    expected.extend(kept.into_iter().flatten());
    expected.push(("attempts", attempts));
    expected.extend(others.filter(|(key, _)| !KNOWN_KEYS.contains(key) && *key != urn_key));
    expected.extend(block.map(|block| ("dead_letter", block)));

    let actual = Node::parse(emitted).expect("a re-emit is JSON");
    assert_eq!(actual.text.len(), emitted.len(), "outer whitespace");
    let actual = actual
        .members()
        .iter()
        .map(|(key, value)| (key.as_str(), value.text));
    assert_eq!(actual.collect::<Vec<_>>(), expected);
}

fn check_poison_record(body: &[u8], root: Option<&Node<'_>>, limits: Limits) {
    for reason in [DeadLetter::POISON, DeadLetter::FAILED] {
        let block = DeadLetter::new(reason, "q\"", -1, 2).with_error("a\n\u{1}\u{FFFF}é");
        let stored = poison_record(body, &block, limits);
        assert!(stored.len() <= 2 * body.len() + 1536);

        let record = DeadRecord::read(&stored);
        assert_eq!(record.original().as_deref(), Some(body));
        assert_eq!(record.block(), Some(&block));

        let parsed = Node::parse(&stored).expect("a poison record is JSON");
        check_block(Some(&block), &parsed);
        match record.form() {
            RecordForm::Raw => assert_eq!(parsed.string_at("raw").map(str::as_bytes), Some(body)),
            RecordForm::Base64 => assert_eq!(parsed.string_at("raw_encoding"), Some("base64")),
            _ => assert_eq!(parsed.members().len(), root.unwrap().members().len() + 1),
        }
        if root.is_some_and(|root| must_keep_its_bytes(root, limits)) {
            assert!(matches!(
                record.form(),
                RecordForm::Envelope | RecordForm::Object
            ));
        }
    }
}

fn must_keep_its_bytes(root: &Node<'_>, limits: Limits) -> bool {
    let telling = |key: &str| !["raw", "raw_encoding", "attempts"].contains(&key);
    root.members().iter().any(|(key, _)| telling(key))
        && root.get("dead_letter").is_none()
        && root.depth() <= limits.max_depth()
        && root.numbers_are_finite()
}

fn check_dead_record(body: &[u8], root: Option<&Node<'_>>) {
    let record = DeadRecord::read(body);
    let original = record.original();
    let is_envelope = root.is_some_and(|root| decodes(root, Limits::NONE));
    assert_eq!(record.envelope().is_some(), is_envelope);
    assert!(is_envelope || record.is_poison());
    if let Some(root) = root {
        check_block(record.block(), root);
    }
    match (record.block(), record.form()) {
        (None, _) => assert_eq!(original.as_deref(), Some(body)),
        (Some(_), RecordForm::Envelope | RecordForm::Object) => {
            let rest = Node::parse(original.as_deref().unwrap()).expect("still JSON");
            assert_eq!(rest.members().len() + 1, root.unwrap().members().len());
        }
        (Some(_), form) => assert_eq!(original.is_none(), form == RecordForm::BodyLost),
    }
}

/// Gives the text to the builder as data, and then as every string.
fn check_builder(text: &str, root: Option<&Node<'_>>, limits: Limits) {
    let limits = limits.with_max_bytes(usize::MAX);
    let built = EnvelopeBuilder::new("urn:a", text).limits(limits).encode();
    let data = root.filter(|data| {
        data.is_object() && data.numbers_are_finite() && data.depth() < limits.max_depth()
    });
    let decoded = built
        .ok()
        .map(|body| Envelope::decode_with(body, limits).unwrap());
    assert_eq!(
        decoded.as_ref().map(Envelope::data),
        data.map(|data| data.text)
    );

    let built = EnvelopeBuilder::new(text, "{}")
        .trace_id(text)
        .queue(text)
        .encode();
    assert_eq!(built.is_err(), trim(text).is_empty());
    if let Ok(body) = built {
        let parsed = Node::parse(&body).expect("an encoded envelope is JSON");
        assert_eq!(parsed.string_at("job"), Some(trim(text)));
        assert_eq!(parsed.string_at("trace_id"), Some(trim(text)));
        assert_eq!(parsed.get("meta").unwrap().string_at("queue"), Some(text));
    }
}

fn check_walk(source: &str, raw: RawJson<'_>, node: &Node<'_>) {
    let kind = match node.value {
        Value::Null => JsonKind::Null,
        Value::Bool => JsonKind::Bool,
        Value::Number => JsonKind::Number,
        Value::String(_) => JsonKind::String,
        Value::Array(_) => JsonKind::Array,
        Value::Object(_) => JsonKind::Object,
    };
    assert_eq!(raw.kind(), kind);
    assert!(std::ptr::eq(&source[raw.span()], node.text));
    assert_eq!(raw.as_str().as_deref(), node.as_str());

    let members: Vec<_> = raw.members().collect();
    assert_eq!(members.len(), node.members().len());
    for ((key, value), (expected_key, expected)) in members.into_iter().zip(node.members()) {
        assert_eq!(key, *expected_key);
        check_walk(source, value, expected);
    }
    let items: Vec<_> = raw.items().collect();
    assert_eq!(items.len(), node.items().len());
    for (item, expected) in items.into_iter().zip(node.items()) {
        check_walk(source, item, expected);
    }
}
