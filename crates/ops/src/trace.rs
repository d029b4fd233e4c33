//! Every stored message of one trace.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use babelqueue_transport::QueueName;
use babelqueue_transport::admin::Section;

use crate::{Error, Operator, Record, Redelivery, Stage};

/// What [`Operator::trace`] found.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    records: Vec<Record>,
    gaps: Vec<Gap>,
}

/// A part of a queue that the broker would not show.
#[derive(Clone, Debug)]
pub struct Gap {
    queue: QueueName,
    section: Section,
    cause: String,
}

impl Trace {
    /// The messages, by their time of creation. Those with no time come last.
    pub fn records(&self) -> &[Record] {
        &self.records
    }

    /// Where more of them may be.
    pub fn gaps(&self) -> &[Gap] {
        &self.gaps
    }
}

impl Gap {
    /// The queue that it is a part of.
    pub fn queue(&self) -> &QueueName {
        &self.queue
    }

    /// The part that was not searched.
    pub fn section(&self) -> Section {
        self.section
    }

    /// Why the broker would not show it.
    pub fn cause(&self) -> &str {
        &self.cause
    }
}

impl Operator {
    /// Searches the queues and their dead letters for one trace. A message that moves during the search
    /// may be found twice, or missed.
    ///
    /// # Errors
    /// When the broker fails.
    pub async fn trace(
        &self,
        queues: &[QueueName],
        trace_id: &str,
        redelivery: Redelivery,
    ) -> Result<Trace, Error> {
        // With the flow, so that a message that moves on is met again rather than missed.
        const SECTIONS: [Section; 4] = [
            Section::Delayed,
            Section::Ready,
            Section::InFlight,
            Section::Dead,
        ];
        self.control.report(Stage::Reading, 0, None);
        let mut trace = Trace::default();
        for queue in queues.iter().collect::<BTreeSet<_>>() {
            for section in SECTIONS {
                let keep = |record: Record| {
                    if record.trace_id() == Some(trace_id) {
                        trace.records.push(record);
                    }
                    ControlFlow::Continue(())
                };
                if let Err(error) = self.scan(queue, section, redelivery, u64::MAX, keep).await {
                    let cause = error.unsupported().ok_or(error)?;
                    let queue = queue.clone();
                    trace.gaps.push(Gap {
                        queue,
                        section,
                        cause,
                    });
                }
            }
        }
        trace.records.sort_by_key(|record| {
            let time = record.created_at().or(record.failed_at());
            (time.unwrap_or(i64::MAX), record.failed_at())
        });
        Ok(trace)
    }
}
