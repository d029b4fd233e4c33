//! The envelope crate, through its public API.

mod builder;
mod dead_records;
mod decode;
mod fixtures;
mod generate;
mod limits;
mod oracle;
mod peers;
mod properties;
mod reemit;

use std::path::{Path, PathBuf};

use babelqueue_envelope::DeadLetter;

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn read(path: PathBuf) -> Vec<u8> {
    std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

fn read_json(path: PathBuf) -> serde_json::Value {
    serde_json::from_slice(&read(path)).unwrap()
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap()
}

fn with_data(data: &str) -> String {
    format!(r#"{{"job":"a","data":{data}}}"#)
}

fn poison_block() -> DeadLetter {
    DeadLetter::new(DeadLetter::POISON, "q", 5, 0)
}

/// [`poison_block`] as a member of an object.
const POISON_MEMBER: &str = concat!(
    r#""dead_letter":{"reason":"poison","error":null,"exception":null,"failed_at":5,"#,
    r#""original_queue":"q","attempts":0,"lang":"rust"}"#
);
