//! Runs `conformance/fixtures`, whose `index.json` says what each body must give.

use std::collections::BTreeSet;
use std::path::PathBuf;

use babelqueue_envelope::{DeadRecord, Envelope, Limits};
use serde_json::{Value, json};

use crate::{oracle, read, read_json, repository};

fn folder() -> PathBuf {
    repository().join("conformance/fixtures")
}

fn fixture(name: &Value) -> Vec<u8> {
    read(folder().join(name.as_str().unwrap()))
}

fn cases() -> Vec<Value> {
    serde_json::from_value(read_json(folder().join("index.json"))).unwrap()
}

#[test]
fn the_index_lists_every_fixture() {
    let listed = cases()
        .into_iter()
        .map(|case| case["file"].as_str().unwrap().to_owned());
    let present = folder()
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .filter(|name| name.ends_with(".json") && name != "index.json");
    assert_eq!(listed.collect::<BTreeSet<_>>(), present.collect());
}

#[test]
fn every_fixture_decodes_as_the_index_says() {
    for case in cases() {
        let body = fixture(&case["file"]);
        let actual = match Envelope::decode(&body) {
            Ok(envelope) => {
                let problems = envelope.problems();
                let kinds = problems
                    .iter()
                    .map(|problem| format!("{:?}", problem.kind()));
                json!({
                    "urn": envelope.urn(),
                    "data": envelope.data(),
                    "attempts": envelope.attempts(),
                    "problems": kinds.collect::<Vec<_>>(),
                })
            }
            Err(error) => json!({"error": format!("{:?}", error.kind()), "offset": error.offset()}),
        };
        for (key, value) in actual.as_object().unwrap() {
            assert_eq!(*value, case[key], "{key} of {}", case["file"]);
        }
        oracle::check(&body, Limits::default());
    }
}

#[test]
fn every_dead_letter_fixture_reads_as_the_index_says() {
    for case in cases() {
        let (body, expected) = (fixture(&case["file"]), &case["record"]);
        let record = DeadRecord::read(&body);
        assert_eq!(
            record.block().map(|block| block.reason()),
            expected["reason"].as_str()
        );
        if expected.is_null() {
            continue;
        }
        assert_eq!(format!("{:?}", record.form()), expected["form"]);
        assert_eq!(record.is_poison(), expected["poison"]);
        if let Some(original) = expected["original"].as_str() {
            assert_eq!(record.original().unwrap(), original.as_bytes());
        }
        if let Some(name) = expected.get("original_file") {
            assert_eq!(record.original().unwrap(), fixture(name));
        }
    }
}
