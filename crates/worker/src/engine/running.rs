//! Starts handlers as slots come free, and takes in their verdicts.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use futures_util::future::abortable;
use tokio::sync::mpsc;

use super::held::{Held, Key, Stage};
use super::{Engine, LARGE_BATCH};
use crate::WorkerError;
use crate::execute::Verdict;

/// The end of a handler's task. It has no verdict if the task was dropped.
pub(super) struct Finished(Key, Option<Verdict>);

/// Reports the end of a task, however that comes about.
struct FinishLine {
    key: Key,
    crossed: bool,
    engine: mpsc::UnboundedSender<Finished>,
}

impl FinishLine {
    fn cross(mut self, verdict: Verdict) {
        self.crossed = true;
        _ = self.engine.send(Finished(self.key, Some(verdict)));
    }
}

impl Drop for FinishLine {
    fn drop(&mut self) {
        if !self.crossed {
            _ = self.engine.send(Finished(self.key, None));
        }
    }
}

impl Engine {
    /// At most how many handlers can start now.
    pub(super) fn startable(&self) -> usize {
        (self.options.concurrency - self.running).min(self.waiting.len())
    }

    pub(super) fn start_handlers(&mut self) {
        if self.isolation.suspect.is_some() && !self.is_cleared() {
            return;
        }
        let mut busy_groups = None;
        let mut place = 0;
        let mut tasks = Vec::with_capacity(self.startable());
        while self.running < self.options.concurrency {
            let Some(&key) = self.waiting.get(place) else {
                break;
            };
            if let Some(group) = self.held.get(key).and_then(group_of) {
                let busy = busy_groups.get_or_insert_with(|| self.busy_groups());
                if !busy.insert(group) {
                    place += 1;
                    continue;
                }
            }
            self.waiting.remove(place);
            tasks.extend(self.begin(key));
        }
        if tasks.len() < LARGE_BATCH {
            tasks
                .into_iter()
                .for_each(|task| drop(self.handlers.spawn(task)));
        } else {
            // Each spawn from outside a runtime may wake a thread, which costs more than a quick handler.
            self.handlers.spawn(async move {
                tasks.into_iter().for_each(|task| drop(tokio::spawn(task)));
            });
        }
    }

    /// A group is busy from the start of one of its messages until that one is settled.
    fn busy_groups(&self) -> HashSet<(usize, Arc<str>)> {
        let begun = self
            .held
            .iter()
            .filter(|(_, held)| !matches!(held.stage, Stage::Waiting));
        begun.filter_map(|(_, held)| group_of(held)).collect()
    }

    /// Counts a message as running, and returns its handler's task for the caller to spawn.
    fn begin(&mut self, key: Key) -> Option<impl Future<Output: Send> + Send + use<>> {
        let held = self.held.get_mut(key)?;
        if held.lease.lease().is_lost() {
            self.conclude(key, Verdict::give_back());
            return None;
        }
        let executor = self.sources[held.source].executor.clone();
        let incoming = executor.incoming(&held.delivery, held.lease.lease());
        let line = FinishLine {
            key,
            crossed: false,
            engine: self.finish.clone(),
        };
        let (task, abort) = abortable(async move { line.cross(executor.execute(incoming).await) });
        held.stage = Stage::Running(abort);
        self.running += 1;
        self.jobs_begun += 1;
        Some(task)
    }

    pub(super) fn on_finished(&mut self, Finished(key, verdict): Finished) {
        // A handler that the drain cancelled has already been given back.
        let Some(
            held @ Held {
                stage: Stage::Running(_),
                ..
            },
        ) = self.held.get(key)
        else {
            return;
        };
        self.running -= 1;
        let Some(mut verdict) = verdict else {
            self.conclude(key, Verdict::give_back());
            return self.fail(WorkerError::System(io::Error::other(
                "the runtime dropped a handler's task",
            )));
        };

        let lap = &mut self.sources[held.source].lap;
        if verdict.passes_on() {
            lap.passed_on(held.delivery.body(), self.now);
        } else {
            lap.found_work();
        }
        if let Some((_, handler_time)) = &verdict.run {
            self.pace.record(*handler_time, self.now);
            self.sources
                .iter_mut()
                .for_each(|source| source.lap.may_have_work());
        }
        let broken_binding = verdict.broken_binding.take();
        self.conclude(key, verdict);
        if let Some(error) = broken_binding {
            self.fail(WorkerError::Binding(error));
        }
    }

    /// Gives back the waiting messages that match, and returns whether there were any.
    pub(super) fn give_back_waiting(&mut self, matches: impl Fn(&Held) -> bool) -> bool {
        let waiting = std::mem::take(&mut self.waiting);
        let before = waiting.len();
        for key in waiting {
            if self.held.get(key).is_some_and(&matches) {
                self.conclude(key, Verdict::give_back());
            } else {
                self.waiting.push_back(key);
            }
        }
        self.waiting.len() < before
    }

    /// Cancels every running handler, gives its message back, and returns how many there were.
    pub(super) fn cancel_running(&mut self) -> usize {
        // A handler that has already ended must not run again.
        while let Ok(finished) = self.finished.try_recv() {
            self.on_finished(finished);
        }
        for key in self
            .held
            .keys_where(|held| matches!(held.stage, Stage::Running(_)))
        {
            if let Some(Held {
                stage: Stage::Running(task),
                lease,
                ..
            }) = self.held.get(key)
            {
                // A handler that blocks its thread cannot be cancelled, but it can be told.
                lease.lose();
                task.abort();
            }
            self.conclude(key, Verdict::give_back());
        }
        std::mem::take(&mut self.running)
    }
}

pub(super) fn group_of(held: &Held) -> Option<(usize, Arc<str>)> {
    Some((held.source, held.delivery.group()?.clone()))
}
