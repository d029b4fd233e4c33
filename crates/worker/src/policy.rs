//! The retry policy: pure functions from an outcome and its counts to a decision.

use std::time::Duration;

use babelqueue_envelope::DeadLetter;
use babelqueue_routing::{Outcome, Remedy, UnknownUrn};
use babelqueue_transport::Delivery;
use babelqueue_transport::support::MAX_DURATION;

use crate::WorkerOptions;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    Ack,
    Discard,
    Retry {
        attempts: u64,
        delay: Duration,
    },
    Defer(Duration),
    /// Leave it for a worker that knows its URN.
    PassOn,
    GiveBack,
    DeadLetter {
        reason: &'static str,
        attempts: u64,
    },
}

/// `attempts` is the count that the message came with, and `chance` a random number from 0 to 1.
pub(crate) fn decide(
    outcome: &Outcome,
    attempts: u64,
    options: &WorkerOptions,
    chance: f64,
) -> Decision {
    let failures = attempts.saturating_add(1);
    let fail = |reason, delay: Option<Duration>| {
        if failures >= options.max_attempts {
            return Decision::DeadLetter {
                reason,
                attempts: failures,
            };
        }
        let delay = delay.unwrap_or_else(|| options.backoff.delay(failures, chance));
        Decision::Retry {
            attempts: failures,
            delay: delay.min(MAX_DURATION),
        }
    };
    match outcome {
        Outcome::Handled => Decision::Ack,
        Outcome::Failed(error) => match error.remedy() {
            Remedy::GiveUp => Decision::DeadLetter {
                reason: DeadLetter::FAILED,
                attempts: failures,
            },
            Remedy::Defer(delay) => Decision::Defer(delay.min(MAX_DURATION)),
            Remedy::RetryAfter(delay) => fail(DeadLetter::FAILED, Some(delay)),
            _ => fail(DeadLetter::FAILED, None),
        },
        Outcome::UnknownUrn(UnknownUrn::Delete) => Decision::Discard,
        Outcome::UnknownUrn(UnknownUrn::Release) => Decision::PassOn,
        Outcome::UnknownUrn(UnknownUrn::DeadLetter) => Decision::DeadLetter {
            reason: DeadLetter::UNKNOWN_URN,
            attempts,
        },
        Outcome::UnknownUrn(_) => fail(DeadLetter::UNKNOWN_URN, None),
        Outcome::Poison(_) => Decision::DeadLetter {
            reason: DeadLetter::POISON,
            attempts,
        },
        Outcome::Misconfigured(_) => Decision::GiveBack,
        _ => fail(DeadLetter::FAILED, None),
    }
}

/// What a message's crashes say about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Trusted,
    /// It may be what kills workers, so it runs with nothing else held.
    Suspect,
    /// A worker died with only this message, and its attempts are used up.
    Killer {
        attempts: u64,
    },
}

/// Judges a delivery before it runs. `in_body` reads the envelope's count, which is seldom needed.
///
/// A message that shares a process with a killer crashes as often as the killer does, so crashes alone
/// prove nothing. Both become suspects at the same count, and only one more crash, which a suspect can
/// have only by itself, condemns a message.
pub(crate) fn standing(
    delivery: &Delivery,
    max_attempts: u64,
    in_body: impl FnOnce() -> u64,
) -> Standing {
    let suspect_at = if max_attempts <= 2 { 1 } else { 2 };
    // Failures would have dead-lettered it by now, so receives past the maximum are crashes too.
    let excess = [
        (delivery.crashes(), suspect_at),
        (delivery.earlier_receives(), max_attempts),
    ]
    .into_iter()
    .filter_map(|(count, threshold)| count.checked_sub(threshold))
    .max();
    match excess {
        None => Standing::Trusted,
        Some(0) => Standing::Suspect,
        Some(_) => match delivery.attempts(in_body()) {
            attempts if attempts >= max_attempts => Standing::Killer { attempts },
            _ => Standing::Suspect,
        },
    }
}

#[cfg(test)]
mod tests {
    use babelqueue_routing::HandlerError;
    use babelqueue_transport::Receipt;

    use super::*;

    fn decision(error: HandlerError, attempts: u64) -> Decision {
        decide(
            &Outcome::Failed(error),
            attempts,
            &WorkerOptions::default(),
            0.0,
        )
    }

    fn delivery() -> Delivery {
        Delivery::new("".into(), Receipt::new(()))
    }

    #[test]
    fn a_failure_is_retried_until_the_third_and_counters_saturate() {
        let dead = |attempts| Decision::DeadLetter {
            reason: "failed",
            attempts,
        };
        assert_eq!(
            decision("x".into(), 1),
            Decision::Retry {
                attempts: 2,
                delay: Duration::from_secs(2)
            }
        );
        assert_eq!(decision("x".into(), 2), dead(3));
        assert_eq!(decision("x".into(), u64::MAX), dead(u64::MAX));
        assert_eq!(decision(HandlerError::permanent("x"), 0), dead(1));
        assert_eq!(
            decision(HandlerError::retry_after(Duration::ZERO, "x"), 2),
            dead(3)
        );
    }

    #[test]
    fn a_handlers_own_delay_is_kept_within_what_a_broker_can_take() {
        let retry = Decision::Retry {
            attempts: 1,
            delay: MAX_DURATION,
        };
        assert_eq!(
            decision(HandlerError::retry_after(Duration::MAX, "x"), 0),
            retry
        );
        assert_eq!(
            decision(HandlerError::defer(Duration::MAX), 9),
            Decision::Defer(MAX_DURATION)
        );
    }

    #[test]
    fn a_message_is_condemned_only_after_it_was_a_suspect() {
        use Standing::{Killer, Suspect, Trusted};
        let by_crashes = |max, in_body| {
            [0, 1, 2, 3].map(|crashes| standing(&delivery().with_crashes(crashes), max, || in_body))
        };
        assert_eq!(
            by_crashes(3, 0),
            [Trusted, Trusted, Suspect, Killer { attempts: 3 }]
        );
        assert_eq!(
            by_crashes(3, 7),
            [Trusted, Trusted, Suspect, Killer { attempts: 10 }]
        );
        assert_eq!(
            by_crashes(1, 0),
            [
                Trusted,
                Suspect,
                Killer { attempts: 2 },
                Killer { attempts: 3 }
            ]
        );
        assert_eq!(by_crashes(10, 0), [Trusted, Trusted, Suspect, Suspect]);

        let by_receives =
            [2, 3, 4].map(|count| standing(&delivery().with_earlier_receives(count), 3, || 0));
        assert_eq!(by_receives, [Trusted, Suspect, Killer { attempts: 4 }]);
    }
}
