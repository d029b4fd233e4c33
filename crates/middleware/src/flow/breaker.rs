//! A circuit breaker.

use std::sync::Mutex;
use std::time::Duration;

use babelqueue_routing::{HandlerError, HandlerResult, Remedy};
use babelqueue_transport::support::MAX_DURATION;
use tokio::time::Instant;
use tracing::{info, warn};

use crate::deferral::{LONGEST_GUESS, OUTAGE_PACE, Turns};
use crate::lock;

/// The least delay of a message that meets a probe under way.
const BEHIND_PROBE: Duration = Duration::from_secs(1);

/// When to stop running a URN whose handler keeps failing, and for how long.
///
/// Failures in a row open the circuit: errors that would be retried, panics and timeouts. A permanent
/// failure or a deferral is about one message, and counts neither way. After the cool-down one message
/// runs as a probe, and its success closes the circuit. From the failure that opens it until then, every
/// failure that would be retried becomes a deferral, and spends no attempt.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Breaker {
    failures: u32,
    cool_down: Duration,
}

/// Opens after 5 failures, for 30 s.
impl Default for Breaker {
    fn default() -> Self {
        Self::new(5, Duration::from_secs(30))
    }
}

impl Breaker {
    /// Opens after this many `failures` in a row, and probes once in each `cool_down`.
    pub fn new(failures: u32, cool_down: Duration) -> Self {
        Self {
            failures,
            cool_down: cool_down.min(MAX_DURATION),
        }
    }
}

#[derive(Debug)]
pub(super) struct Circuit {
    urn: String,
    breaker: Breaker,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    failures: u32,
    /// Set while the circuit is open.
    probe_at: Option<Instant>,
    probing_since: Option<Instant>,
    /// How long the latest probe took to fail.
    probe_time: Duration,
    /// Whether a message is due back for the next probe.
    has_prober: bool,
    turns: Turns,
}

/// Leave to run one message.
pub(super) struct Pass<'a> {
    circuit: &'a Circuit,
    is_probe: bool,
}

impl Circuit {
    pub(super) fn new(urn: &str, breaker: Breaker) -> Self {
        Self {
            urn: urn.to_owned(),
            breaker,
            state: Mutex::default(),
        }
    }

    /// The error is the message's delay.
    pub(super) fn admit(&self) -> Result<Pass<'_>, Duration> {
        let mut state = lock(&self.state);
        let Some(probe_at) = state.probe_at else {
            return Ok(Pass {
                circuit: self,
                is_probe: false,
            });
        };
        if state.probing_since.is_some() || Instant::now() < probe_at {
            return Err(state.book(probe_at, self.breaker));
        }
        state.probing_since = Some(Instant::now());
        Ok(Pass {
            circuit: self,
            is_probe: true,
        })
    }

    fn succeeded(&self, is_probe: bool) {
        let mut state = lock(&self.state);
        state.failures = 0;
        // One that began before the circuit opened says nothing of the present.
        if is_probe {
            info!(urn = ?self.urn, "the circuit is closed again");
            (state.probe_at, state.turns) = (None, Turns::default());
            state.probe_time = Duration::ZERO;
        }
    }

    /// Returns the message's delay if the circuit is now open.
    fn failed(&self, is_probe: bool, cause: impl FnOnce() -> String) -> Option<Duration> {
        let mut state = lock(&self.state);
        state.failures = state.failures.saturating_add(1);
        let cool_down = self.breaker.cool_down;
        let opens =
            is_probe || (state.probe_at.is_none() && state.failures >= self.breaker.failures);
        if opens {
            state.probe_at = Some(Instant::now() + cool_down);
            state.has_prober = false;
        }
        let probe_at = state.probe_at?;
        let delay = match state.probing_since.filter(|_| is_probe) {
            // The fault may be this message's own, so another gets the next probe.
            Some(since) => {
                state.probe_time = since.elapsed();
                cool_down * 2 + OUTAGE_PACE
            }
            None => state.book(probe_at, self.breaker),
        };
        drop(state);
        if opens {
            warn!(urn = ?self.urn, ?cool_down, error = ?cause(), "the circuit is open");
        }
        Some(delay)
    }
}

impl State {
    fn book(&mut self, probe_at: Instant, breaker: Breaker) -> Duration {
        let until_probe = probe_at.saturating_duration_since(Instant::now());
        let at_least = match self.probing_since {
            // The longer a probe has run, the less often the others look in.
            Some(since) => since.elapsed().max(BEHIND_PROBE).min(breaker.cool_down),
            // All but one return when the next probe should be over, so that they are deferred only once.
            None if std::mem::replace(&mut self.has_prober, true) => {
                until_probe + (self.probe_time * 9 / 8).min(breaker.cool_down)
            }
            None => until_probe,
        };
        self.turns.book(
            at_least,
            OUTAGE_PACE,
            LONGEST_GUESS.max(breaker.cool_down * 2),
        )
    }
}

impl Pass<'_> {
    /// `is_private` tells that the handler saw other data than is stored. Its error may then quote decrypted
    /// values, which the encryption layer has not yet had the chance to redact.
    pub(super) fn judge(self, result: HandlerResult, is_private: bool) -> HandlerResult {
        let Err(error) = result else {
            self.circuit.succeeded(self.is_probe);
            return Ok(());
        };
        let asked = match error.remedy() {
            Remedy::Retry => Duration::ZERO,
            Remedy::RetryAfter(delay) => delay,
            _ => return Err(error),
        };
        let delay = self.circuit.failed(self.is_probe, || match is_private {
            true => error.exception().to_owned(),
            false => crate::error_text(&error),
        });
        Err(delay.map_or(error, |delay| HandlerError::defer(delay.max(asked))))
    }
}

/// However a probe ends, the next message may be one.
impl Drop for Pass<'_> {
    fn drop(&mut self) {
        if self.is_probe {
            lock(&self.circuit.state).probing_since = None;
        }
    }
}
