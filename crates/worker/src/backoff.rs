use std::time::Duration;

use babelqueue_transport::support::MAX_DURATION;

/// The most that jitter adds, as a share of the delay.
const JITTER: f64 = 0.25;

/// How long a failed message waits for its retry.
///
/// The default is exponential, from 1 s up to 15 min.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backoff(Schedule);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Schedule {
    List(Vec<Duration>),
    Exponential { first: Duration, longest: Duration },
}

impl Backoff {
    /// These exact delays in turn, the last one repeating. An empty list retries at once.
    pub fn list(delays: impl IntoIterator<Item = Duration>) -> Self {
        Self(Schedule::List(delays.into_iter().collect()))
    }

    /// From `first`, doubling. Jitter adds up to a quarter, and no delay is above `longest`.
    pub fn exponential(first: Duration, longest: Duration) -> Self {
        Self(Schedule::Exponential { first, longest })
    }

    /// The delay after failure number `attempts`, where `chance` is a random number from 0 to 1.
    pub(crate) fn delay(&self, attempts: u64, chance: f64) -> Duration {
        let earlier = attempts.saturating_sub(1);
        match &self.0 {
            Schedule::List(delays) => {
                let listed = usize::try_from(earlier)
                    .ok()
                    .and_then(|index| delays.get(index));
                listed.or(delays.last()).copied().unwrap_or_default()
            }
            Schedule::Exponential { first, longest } => {
                // 64 doublings take even a nanosecond past the longest duration that is passed on.
                let doubled = (0..earlier.min(64)).fold(*first, |delay, _| delay.saturating_mul(2));
                let base = doubled.min(MAX_DURATION);
                (base + base.mul_f64(JITTER * chance)).min(*longest)
            }
        }
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::exponential(Duration::from_secs(1), Duration::from_secs(15 * 60))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(backoff: &Backoff, attempts: u64, chance: f64) -> f64 {
        backoff.delay(attempts, chance).as_secs_f64()
    }

    #[test]
    fn the_default_doubles_from_a_second_to_fifteen_minutes_and_jitter_only_adds() {
        let backoff = Backoff::default();
        let plain = [1, 2, 3, 10, 11, u64::MAX].map(|attempts| seconds(&backoff, attempts, 0.0));
        assert_eq!(plain, [1.0, 2.0, 4.0, 512.0, 900.0, 900.0]);
        assert_eq!(seconds(&backoff, 3, 1.0), 5.0);
        assert_eq!(seconds(&backoff, 11, 1.0), 900.0);
    }

    #[test]
    fn a_list_repeats_its_last_delay_with_no_jitter() {
        let backoff = Backoff::list([5, 60].map(Duration::from_secs));
        assert_eq!(
            [1, 2, 3, u64::MAX].map(|attempts| seconds(&backoff, attempts, 1.0)),
            [5.0, 60.0, 60.0, 60.0]
        );
        assert_eq!(Backoff::list([]).delay(1, 1.0), Duration::ZERO);
    }

    #[test]
    fn huge_durations_do_not_overflow() {
        assert!(
            Backoff::exponential(Duration::MAX, Duration::MAX).delay(u64::MAX, 1.0) >= MAX_DURATION
        );
    }
}
