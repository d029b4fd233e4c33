use std::io::Cursor;

use babelqueue_envelope::Envelope;
use babelqueue_ops::{Error, FileRecords, Operator, validate};
use babelqueue_producer::{Draft, Producer};
use babelqueue_transport::MemoryTransport;

use crate::{URN, message};

/// Each record's compact text, or its problem.
fn read(file: impl AsRef<[u8]>) -> Vec<String> {
    let show = |item: Result<babelqueue_ops::FileRecord, Error>| {
        item.map_or_else(|error| error.to_string(), |record| record.compact())
    };
    FileRecords::new(file.as_ref()).map(show).collect()
}

async fn send(file: &str) -> (Result<u64, String>, Vec<String>) {
    let transport = MemoryTransport::new();
    let producer = Producer::new(transport.clone(), "orders");
    let (draft, operator) = (
        |data| Draft::raw(URN, data),
        Operator::new(transport.clone()),
    );
    let sent = operator.send(&producer, Cursor::new(file), draft).await;
    let data = |body| Envelope::decode(body).unwrap().data().to_owned();
    let stored = transport.ready("orders").into_iter().map(data).collect();
    (sent.map_err(|error| error.to_string()), stored)
}

#[test]
fn every_form_of_a_file_gives_the_same_records() {
    let (a, b) = (r#"{"n":1.50,"s":"} \" [ é"}"#, r#"{"l":[{"e":1E2},{}]}"#);
    let pretty_a = "{\n  \"n\": 1.50,\n  \"s\": \"} \\\" [ é\"\n}";
    let unindented_b = "{\"l\":\n[\n{\"e\": 1E2},\n{}\n]\n}";
    for form in [
        format!("{a}\n{b}\n"),
        format!("{a}{b}"),
        format!("\n\n{a}\n \n\t{b}"),
        format!("[{a},{b}]"),
        format!("[\n{pretty_a},\n{unindented_b}\n]\n"),
        format!("{pretty_a}\n{unindented_b}"),
        format!("[{a}]\n\u{feff}[{b}]"),
    ] {
        for line_end in ["\n", "\r\n", "\r"] {
            for mark in ["", "\u{feff}"] {
                let file = format!("{mark}{}", form.replace('\n', line_end));
                assert_eq!(read(&file), [a, b], "{file:?}");
            }
        }
    }
}

#[test]
fn a_bad_line_is_blamed_wherever_it_is_cut_and_its_neighbours_are_read() {
    let line = r#"{"a":[1,{"b":"x\"y"}],"c":{"d":null}}"#;
    for cut in 1..line.len() {
        let items = read(format!(
            "{{}}\r\n{}\r\n{{\"z\":1}}\r\n{{\"z\":2}}",
            &line[..cut]
        ));
        assert!(items[1].starts_with("line 2,"), "{cut}: {items:?}");
        assert_eq!(items.last().unwrap(), r#"{"z":2}"#, "{cut}: {items:?}");
    }
}

#[test]
fn a_problem_names_its_line_its_column_in_characters_and_its_cause() {
    for (file, problem) in [
        ("\u{feff}{\"é\":x}", "line 1, column 6: invalid JSON"),
        (
            "[\n {},\n {\n  \"a\" 1\n }\n]",
            "line 4, column 7: invalid JSON",
        ),
        (
            "[{},\n 42]",
            "line 2, column 2: expected a JSON object, found a number",
        ),
        (
            "[[{}]]",
            "line 1, column 2: expected a JSON object, found an array",
        ),
        ("[{},\n]", "line 1, column 4: invalid JSON: a comma before"),
        (
            "[{}\n{}]",
            "line 2, column 1: invalid JSON: expected `,` or `]`",
        ),
        (
            "[{},\n{}",
            "line 2, column 3: the file ends before its array",
        ),
        ("{},\n{}", "line 1, column 3: a comma between records"),
        ("id,name\n1,a", "line 1, column 1: invalid JSON"),
    ] {
        let items = read(file);
        let problems: Vec<_> = items.iter().filter(|item| *item != "{}").collect();
        assert!(
            matches!(problems[..], [one] if one.starts_with(problem)),
            "{items:?}"
        );
    }
    assert!(read(b"{\"a\":\"caf\xE9\"}")[0].starts_with("line 1, column 10: invalid UTF-8"));
}

#[test]
fn utf_16_is_named_in_either_order_with_or_without_its_mark() {
    for text in [
        "\u{feff}{\"a\":1}\n{}",
        "{\"a\":1}\n{}",
        "[{}]",
        "\u{feff}[]",
    ] {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let items = read(text.encode_utf16().flat_map(order).collect::<Vec<_>>());
            assert!(
                matches!(&items[..], [one] if one.contains("UTF-16")),
                "{items:?}"
            );
        }
    }
}

#[test]
fn any_bytes_are_read_to_an_end_and_what_is_accepted_is_what_serde_accepts() {
    let mut random = fastrand::Rng::with_seed(7);
    let pieces = [
        "{", "}", "[", "]", ",", ":", "\"a\"", "\"", "\\", "1", "\n", " ", "{}", "\"a\":",
    ];
    let mut accepted = 0;
    for _ in 0..30_000 {
        let length = random.usize(1..9);
        let file: String = (0..length).filter_map(|_| random.choice(pieces)).collect();
        let items: Vec<_> = FileRecords::new(file.as_bytes()).take(100).collect();
        assert!(items.len() < 100, "{file:?}");
        let ours = items
            .iter()
            .map(|item| serde_json::from_str(item.as_ref().ok()?.text()).ok());
        let ours: Option<Vec<serde_json::Value>> = ours.collect();
        let values = serde_json::Deserializer::from_str(&file).into_iter::<serde_json::Value>();
        let theirs = values.collect::<Result<Vec<_>, _>>().ok().map(|values| {
            let unwrap =
                |value: serde_json::Value| value.as_array().cloned().unwrap_or(vec![value]);
            values.into_iter().flat_map(unwrap).collect::<Vec<_>>()
        });
        let theirs = theirs.filter(|values| values.iter().all(|value| value.is_object()));
        assert_eq!(ours, theirs, "{file:?}");
        accepted += usize::from(ours.is_some_and(|records| !records.is_empty()));
    }
    assert!(accepted > 100);
}

#[test]
fn validation_points_at_each_problem_of_each_envelope() {
    let good = String::from_utf8(message(1)).unwrap();
    let bad = "{\n \"job\": \"u\",\n \"data\": [],\n \"meta\": {\"schema_version\": 2},\n \"attempts\": 0, \"trace_id\": \"t\"\n}";
    let found = validate(format!("[{good},\n{bad},\n{good}]").as_bytes()).unwrap();
    assert_eq!((found.valid(), found.invalid()), (2, 1));
    let places: Vec<_> = found
        .problems()
        .iter()
        .map(|p| (p.line(), p.column()))
        .collect();
    assert_eq!(places, [(5, 29), (4, 10)]);
    assert!(found.problems()[0].cause().contains("schema_version` is 2"));

    let frame = serde_json::json!({"__bq_frame": 1, "headers": {}, "body": good}).to_string();
    let found = validate(frame.as_bytes()).unwrap();
    assert!(found.problems()[0].cause().contains("header frame"));

    assert_eq!(validate(&b" \n"[..]).unwrap().problems().len(), 1);
}

#[tokio::test]
async fn a_file_is_sent_whole_and_in_order() {
    let lines: Vec<_> = (0..450).map(|n| format!(r#"{{"n":{n}.0}}"#)).collect();
    assert_eq!(send(&lines.join("\n")).await, (Ok(450), lines));
    assert_eq!(send("[]").await.0, Ok(0));
    assert!(send("\n").await.0.unwrap_err().contains("no record"));
}

#[tokio::test]
async fn a_record_that_only_the_producer_refuses_also_stops_the_whole_file() {
    let (sent, stored) = send(&format!("{}{{\"n\":1e999}}", "{}\n".repeat(300))).await;
    let error = sent.unwrap_err();
    assert!(
        error.starts_with("line 301,") && error.contains("range"),
        "{error}"
    );
    assert!(stored.is_empty());
}
