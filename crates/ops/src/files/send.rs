//! Sending a file of `data` objects.

use std::io::{Read, Seek};

use babelqueue_producer::{Draft, Producer};

use super::count_stored;
use super::problem::Position;
use crate::{Error, FileRecord, FileRecords, Operator, Stage};

impl Operator {
    /// Sends each object of a file (one object, an array or JSON Lines), and returns how many there were.
    ///
    /// `draft` makes a message of an object's compact text, and `producer` must be on this operator's
    /// transport. The file is read twice: first every record is checked, so `draft` and the producer's
    /// middleware run twice too.
    ///
    /// # Errors
    /// A bad record is reported before anything is sent. When the broker fails, the error says which lines
    /// were not stored.
    pub async fn send(
        &self,
        producer: &Producer,
        mut file: impl Read + Seek,
        draft: impl Fn(String) -> Draft,
    ) -> Result<u64, Error> {
        let (transport, control) = (&self.transport, &self.control);
        let check = |record: &FileRecord| {
            let prepared = producer
                .prepare(draft(record.compact()))
                .map_err(|error| record.problem(0, error))?;
            let size = prepared.outgoing().body().len();
            match transport.capabilities(prepared.queue()).max_message_bytes() {
                Some(limit) if size > limit => Err(record.problem(
                    0,
                    format_args!(
                        "its message is {size} bytes, and the broker is sure to take only {limit}"
                    ),
                )),
                _ => Ok(()),
            }
        };
        let mut total = 0;
        file.rewind()?;
        let mut records = FileRecords::new(&mut file);
        for record in &mut records {
            control.check()?;
            check(&record?)?;
            total += 1;
            control.report(Stage::Checking, total, None);
        }
        if total == 0 && !records.saw_array() {
            return Err(Position::START.problem("there is no record").into());
        }

        file.rewind()?;
        let mut records = FileRecords::new(file);
        let mut sent = 0;
        let sending = async {
            loop {
                control.report(Stage::Storing, sent, Some(total));
                let batch = records.next_batch()?;
                if batch.is_empty() {
                    return Ok(());
                }
                control.check()?;
                let drafts: Vec<_> = batch.iter().map(|record| draft(record.compact())).collect();
                count_stored(&batch, producer.send_batch(drafts).await, &mut sent)?;
            }
        };
        let result: Result<(), Error> = sending.await;
        result.map(|()| sent).map_err(|e| e.after(sent, "sent"))
    }
}
