//! When a worker stops, and how: no more fetching, a drain, and the rest given back uncounted.

use std::time::Duration;

use babelqueue_routing::Event;
use futures_util::future::join_all;
use tokio::time::Instant;
use tracing::{error, info, warn};

use super::source::{Source, Supply};
use super::{Engine, Reply, fetcher};
use crate::{Report, StopReason, WorkerError};

/// How long after the drain the broker has to take everything back. With the default drain time it ends
/// before Kubernetes' 30 s.
const GRACE: Duration = fetcher::WAIT.saturating_add(Duration::from_millis(500));

pub(super) struct Stopping {
    result: Result<StopReason, WorkerError>,
    drain_ends: Instant,
    requested: bool,
}

impl Engine {
    pub(super) fn on_stop_request(&mut self) {
        self.stop(Ok(StopReason::Shutdown));
        let Some(stopping) = &mut self.stopping else {
            return;
        };
        if std::mem::replace(&mut stopping.requested, true) {
            stopping.drain_ends = stopping.drain_ends.min(self.now);
        }
    }

    pub(super) fn fail(&mut self, error: WorkerError) {
        if self
            .stopping
            .as_ref()
            .is_some_and(|stopping| stopping.result.is_err())
        {
            return;
        }
        error!(error = ?error.to_string(), "the worker cannot go on");
        match &mut self.stopping {
            Some(stopping) => stopping.result = Err(error),
            None => self.stop(Err(error)),
        }
    }

    fn stop(&mut self, result: Result<StopReason, WorkerError>) {
        if self.stopping.is_some() {
            return;
        }
        info!(reason = ?result.as_ref().ok(), running = self.running, "worker stopping");
        self.stopping = Some(Stopping {
            result,
            drain_ends: self.now + self.options.drain_time,
            requested: false,
        });
        self.dispatcher.notify(&Event::Draining);
        for index in 0..self.sources.len() {
            self.stop_consumer(index);
        }
        self.give_back_waiting(|_| true);
        for (_, held) in self.held.iter() {
            held.lease.begin_shutdown();
        }
    }

    pub(super) fn stop_consumer(&self, index: usize) {
        if let Some(consumer) = self.sources[index].consumer.clone() {
            self.call(index, async move {
                consumer.stop().await;
                Reply::Stopped
            });
        }
    }

    pub(super) fn check_limits(&mut self) {
        if let Some(stopping) = &self.stopping {
            if self.running > 0 && self.now >= stopping.drain_ends {
                let cancelled = self.cancel_running();
                warn!(
                    cancelled,
                    "the drain is over; giving unfinished messages back"
                );
            }
        } else if self
            .next_deadline()
            .is_some_and(|end_of_run| self.now >= end_of_run)
        {
            self.stop(Ok(StopReason::MaxRuntime));
        } else if self.held.is_empty() {
            if self
                .options
                .max_jobs
                .is_some_and(|max_jobs| self.jobs_begun >= max_jobs)
            {
                self.stop(Ok(StopReason::MaxJobs));
            } else if self.options.stop_when_empty && self.sources.iter().all(has_nothing_for_us) {
                self.stop(Ok(StopReason::Empty));
            }
        }
    }

    pub(super) fn check_memory(&mut self) {
        let is_over =
            |limit| memory_stats::memory_stats().is_some_and(|usage| usage.physical_mem > limit);
        if self.options.memory_limit.is_some_and(is_over) {
            self.stop(Ok(StopReason::MemoryLimit));
        }
    }

    /// The end of the run, of the drain, or of the grace after it.
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        match &self.stopping {
            None => self
                .options
                .max_runtime
                .map(|runtime| self.started_at + runtime),
            Some(stopping) if self.now < stopping.drain_ends => Some(stopping.drain_ends),
            Some(stopping) => Some(stopping.drain_ends + GRACE),
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        let Some(stopping) = &self.stopping else {
            return false;
        };
        // A queue that is still being opened has given out nothing.
        let opening = self
            .sources
            .iter()
            .filter(|source| source.consumer.is_none() && source.ask.is_some());
        (self.held.is_empty() && self.calls.len() == opening.count())
            || self.now >= stopping.drain_ends + GRACE
    }

    pub(super) async fn end(mut self) -> Result<Report, WorkerError> {
        if !self.held.is_empty() {
            warn!(
                messages = self.held.len(),
                "the broker did not answer; unsettled messages return when their leases end"
            );
        }
        self.calls.clear();
        let consumers = self
            .sources
            .iter()
            .filter_map(|source| source.consumer.as_ref());
        let closing = join_all(consumers.map(|consumer| consumer.close()));
        let grace_left = self
            .next_deadline()
            .map_or(GRACE, |at| at.saturating_duration_since(self.now));
        _ = tokio::time::timeout(grace_left.clamp(Duration::from_millis(250), GRACE), closing)
            .await;

        info!("worker stopped");
        self.dispatcher.notify(&Event::Stopped);
        let stop_reason = self
            .stopping
            .map_or(Ok(StopReason::Shutdown), |stopping| stopping.result)?;
        Ok(Report {
            stop_reason,
            tally: self.tally,
        })
    }
}

fn has_nothing_for_us(source: &Source) -> bool {
    source.ask.is_none() && (source.supply == Supply::Empty || source.lap.is_barren())
}
