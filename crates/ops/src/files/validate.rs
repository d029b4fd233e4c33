//! Checking envelopes offline.

use std::io::{self, Read};

use babelqueue_envelope::Envelope;
use serde::Serialize;

use super::problem::Position;
use crate::frame::Frame;
use crate::{Error, FileRecord, FileRecords, Problem};

/// What [`validate`] found.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Validation {
    valid: u64,
    invalid: u64,
    problems: Vec<Problem>,
}

impl Validation {
    /// How many envelopes every SDK accepts.
    pub fn valid(&self) -> u64 {
        self.valid
    }

    /// How many records have problems.
    pub fn invalid(&self) -> u64 {
        self.invalid
    }

    /// The problems, record by record. A file with no record at all has one.
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }
}

/// Checks each envelope of a file: one object, an array or JSON Lines.
///
/// # Errors
/// When the file cannot be read.
pub fn validate(file: impl Read) -> io::Result<Validation> {
    let mut found = Validation::default();
    for record in FileRecords::new(file) {
        let problems = match record {
            Ok(record) => problems_of(&record),
            Err(Error::Input(problem)) => vec![problem],
            Err(error) => return Err(io::Error::other(error)),
        };
        found.valid += u64::from(problems.is_empty());
        found.invalid += u64::from(!problems.is_empty());
        found.problems.extend(problems);
    }
    if found.valid + found.invalid == 0 {
        let empty = Position::START.problem("the file holds no envelope");
        found.problems.push(empty);
    }
    Ok(found)
}

fn problems_of(record: &FileRecord) -> Vec<Problem> {
    let errors = match Envelope::decode(record.text()) {
        Ok(envelope) => envelope.problems(),
        Err(_) if Frame::read(record.text().as_bytes()).is_some() => {
            let cause = "this is a Redis header frame; the envelope is the string in its `body`";
            return vec![record.problem(0, cause)];
        }
        Err(error) => vec![error],
    };
    errors
        .iter()
        .map(|error| record.problem(error.offset(), error.reason()))
        .collect()
}
