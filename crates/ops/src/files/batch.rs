//! Storing a file's records a batch at a time.

use std::fmt::Display;
use std::io::Read;

use crate::{Error, FileRecord, FileRecords};

const BATCH_RECORDS: usize = 200;
const BATCH_BYTES: usize = 2 << 20;

impl<R: Read> FileRecords<R> {
    /// As many records as one call to the broker should carry. An empty batch is the end.
    pub(crate) fn next_batch(&mut self) -> Result<Vec<FileRecord>, Error> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < BATCH_RECORDS
            && bytes < BATCH_BYTES
            && let Some(record) = self.next().transpose()?
        {
            bytes += record.text().len();
            batch.push(record);
        }
        Ok(batch)
    }
}

/// Counts a batch's successes. After a failure, it says exactly where to go on.
pub(crate) fn count_stored<T, E: Display>(
    batch: &[FileRecord],
    results: Vec<Result<T, E>>,
    stored: &mut u64,
) -> Result<(), Error> {
    let before = *stored;
    let numbered = (before + 1..).zip(batch).zip(results);
    let failures: Vec<_> = numbered
        .filter_map(|((number, record), result)| Some((number, record, result.err()?)))
        .collect();
    *stored += (batch.len() - failures.len()) as u64;
    let Some((first, record, cause)) = failures.first() else {
        return Ok(());
    };
    let last = before + batch.len() as u64;
    let rest = if last - first + 1 == failures.len() as u64 {
        format!("start again from record {first}")
    } else {
        let numbers: Vec<_> = failures.iter().map(|(n, ..)| n.to_string()).collect();
        let numbers = numbers.join(", ");
        format!(
            "of the first {last} records all but number {numbers} were stored, and no later one"
        )
    };
    Err(record.problem(0, format_args!("{cause}; {rest}")).into())
}
