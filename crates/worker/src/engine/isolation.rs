//! Gives a crash suspect the worker to itself, so that the next crash, if any, is its own.
//!
//! A suspect that was held while other handlers finish would share their crashes. So it goes back, and the
//! worker fetches nothing until it is empty. Only a suspect that meets a busy worker a second time, as it
//! does from the back of a long queue, is held.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::time::Duration;

use babelqueue_transport::Feature;
use tokio::time::Instant;
use tracing::warn;

use super::Engine;
use super::held::Key;
use super::source::is_paused;
use crate::execute::Verdict;

/// How long running handlers are waited for. One that takes longer must not stop the worker, nor strand
/// the suspect, so the suspect then runs beside it.
const PATIENCE: Duration = Duration::from_secs(10);
const REMEMBERED: usize = 4096;

#[derive(Default)]
pub(super) struct Isolation {
    /// The suspect that the worker holds.
    pub(super) suspect: Option<Key>,
    /// When the wait for running handlers ends. One wait serves a whole run of suspects.
    pub(super) patient_until: Option<Instant>,
    /// Hashes of the bodies of suspects that went back once.
    sent_back: HashSet<u64>,
}

impl Isolation {
    /// Returns whether this is news.
    fn note_sent_back(&mut self, body: &[u8]) -> bool {
        if self.sent_back.len() >= REMEMBERED {
            self.sent_back.clear();
        }
        let hash = self.sent_back.hasher().hash_one(body);
        self.sent_back.insert(hash)
    }
}

impl Engine {
    pub(super) fn isolate(&mut self, key: Key) {
        self.give_back_waiting(|_| true);
        let Some(held) = self.held.get(key) else {
            return;
        };
        let source = &mut self.sources[held.source];
        source.wary = true;
        self.isolation
            .patient_until
            .get_or_insert(self.now + PATIENCE);
        if self.running > 0
            && source.has(Feature::UncountedRelease)
            && self.isolation.note_sent_back(held.delivery.body())
        {
            return self.conclude(key, Verdict::give_back());
        }
        warn!(queue = %source.queue(), "a message was in workers that crashed, so it will run alone");
        self.isolation.suspect = Some(key);
        self.waiting.push_back(key);
    }

    /// Whether nothing may be fetched or admitted for a suspect's sake.
    pub(super) fn is_isolating(&self) -> bool {
        self.isolation.suspect.is_some() || (self.is_patient() && !self.held.is_empty())
    }

    /// Whether the suspect may start: nothing else can arrive, and nothing else is held.
    pub(super) fn is_cleared(&self) -> bool {
        let nothing_can_arrive = self.sources.iter().all(|source| {
            let paused = source.consumer.is_none() || source.prefetch == 0;
            paused && source.ask.is_none() && !source.setting_prefetch
        });
        (nothing_can_arrive && self.held.len() == 1) || !self.is_patient()
    }

    pub(super) fn is_patient(&self) -> bool {
        is_paused(self.isolation.patient_until, self.now)
    }

    /// A message has left the worker.
    pub(super) fn end_isolation_of(&mut self, key: Key) {
        // The next suspect gets a fresh wait, unless the handler that outlasted this one is still there.
        if self
            .isolation
            .suspect
            .take_if(|suspect| *suspect == key)
            .is_some()
            && self.running == 0
        {
            self.isolation.patient_until = Some(self.now + PATIENCE);
        }
    }
}
