//! The producer's record of every id, and the comparison with what became of them.

use std::collections::{HashMap, HashSet};
use std::fmt;

use babelqueue::transport::{ErrorKind, Outgoing, QueueName, Transport};

use crate::support::*;

const BATCH: usize = 50;

pub(super) struct Ledger {
    rng: fastrand::Rng,
    next_id: usize,
    accepted: Vec<String>,
    unknown: HashSet<String>,
    /// Jobs that always fail, and so belong among the dead letters.
    doomed: HashSet<String>,
}

impl Ledger {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            rng: fastrand::Rng::with_seed(seed),
            next_id: 0,
            accepted: Vec::new(),
            unknown: HashSet::new(),
            doomed: HashSet::new(),
        }
    }

    /// Sends until `total` messages have been accepted. No id is sent twice.
    pub(super) fn send_until(
        &mut self,
        total: usize,
        transport: &dyn Transport,
        queue: &QueueName,
    ) {
        while self.accepted.len() < total {
            let before = self.accepted.len();
            wait_until("the broker accepts a message", || {
                let size = BATCH.min(total - before);
                let (ids, batch): (Vec<_>, _) = (0..size).map(|_| self.next_job()).unzip();
                for (id, result) in ids
                    .into_iter()
                    .zip(block_on(transport.publish(queue, batch)))
                {
                    match result {
                        Ok(()) => self.accepted.push(id),
                        Err(error) if error.kind() == ErrorKind::UnknownOutcome => {
                            self.unknown.insert(id);
                        }
                        Err(error) => assert!(!error.is_permanent(), "{error}"),
                    }
                }
                self.accepted.len() > before
            });
        }
    }

    /// Mostly jobs that succeed, with some that need a retry and a few that always fail.
    fn next_job(&mut self) -> (String, Outgoing) {
        self.next_id += 1;
        let id = format!("job-{}", self.next_id);
        let fail_times = match self.rng.u8(..100) {
            0 => {
                self.doomed.insert(id.clone());
                u32::MAX
            }
            1..=5 => 1,
            _ => 0,
        };
        let data = json!({"probe": {"sleep_ms": self.rng.u8(..40), "fail_times": fail_times}});
        let job = Outgoing::new(envelope(&id, &data).to_string());
        (id, job)
    }

    pub(super) fn audit(&self, done: &HashMap<String, usize>, dead_letters: &[Value]) -> Audit {
        let mut ends = done.clone();
        for record in dead_letters {
            *ends
                .entry(record["meta"]["id"].as_str().unwrap().to_owned())
                .or_default() += 1;
        }
        let accepted: HashSet<_> = self.accepted.iter().collect();
        let only_dead = || {
            accepted
                .iter()
                .filter(|id| ends.contains_key(**id) && !done.contains_key(**id))
        };
        Audit {
            accepted: accepted.len(),
            unknown: self.unknown.len(),
            succeeded: accepted.iter().filter(|id| done.contains_key(**id)).count(),
            dead: only_dead().count(),
            dead_by_faults: only_dead().filter(|id| !self.doomed.contains(**id)).count(),
            duplicated: ends.values().filter(|count| **count > 1).count(),
            lost: self
                .accepted
                .iter()
                .filter(|id| !ends.contains_key(*id))
                .cloned()
                .collect(),
            phantoms: (ends.keys())
                .filter(|id| !accepted.contains(id) && !self.unknown.contains(*id))
                .cloned()
                .collect(),
        }
    }
}

pub(super) struct Audit {
    pub(super) accepted: usize,
    unknown: usize,
    succeeded: usize,
    dead: usize,
    dead_by_faults: usize,
    duplicated: usize,
    pub(super) lost: Vec<String>,
    pub(super) phantoms: Vec<String>,
}

impl fmt::Display for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "  accepted    {} (and {} of unknown outcome)",
            self.accepted, self.unknown
        )?;
        writeln!(f, "  succeeded   {}", self.succeeded)?;
        writeln!(
            f,
            "  dead        {} ({} because of faults)",
            self.dead, self.dead_by_faults
        )?;
        writeln!(f, "  duplicated  {}", self.duplicated)?;
        write!(f, "  lost        {}", self.lost.len())
    }
}
