//! Turns the database's clock into the tables' wall-clock stamps.
//!
//! A statement reads the time itself and adds a *shift* from here, in microseconds: a duration plus the
//! zone's offset. It then rounds down to a whole second.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use babelqueue_transport::Error;
use babelqueue_transport::support::MAX_DURATION;
use jiff::Timestamp;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;

pub(crate) const SECOND: i64 = 1_000_000;

/// SQLite's clock drops what is below a millisecond.
pub(crate) const TICK: i64 = 1_000;

pub(crate) fn micros(duration: Duration) -> i64 {
    i64::try_from(duration.min(MAX_DURATION).as_micros()).unwrap_or(i64::MAX)
}

#[derive(Debug)]
pub(crate) struct Clock {
    zone: TimeZone,
    /// How far the database's clock is ahead of ours. It only picks the side of a zone's transition.
    skew: AtomicI64,
}

impl Clock {
    pub(crate) fn new(zone: &str) -> Result<Self, Error> {
        let zone = DateTimeParser::new().parse_time_zone(zone).map_err(|_| {
            Error::configuration(format!(
                "the time zone {zone:?} is unknown; give a name such as Europe/Istanbul, \
                 which needs the system's tzdata, or an offset such as +03:00"
            ))
        })?;
        let skew = AtomicI64::new(0);
        Ok(Self { zone, skew })
    }

    /// Notes a reading of the database's clock.
    pub(crate) fn observe(&self, database_now: i64) {
        let skew = database_now.saturating_sub(Timestamp::now().as_microsecond());
        self.skew.store(skew, Ordering::Relaxed);
    }

    /// The zone's offset at an instant.
    pub(crate) fn offset_at(&self, instant: i64) -> i64 {
        i64::from(self.zone.to_offset(timestamp(instant)).seconds()) * SECOND
    }

    /// The shift that gives the present.
    pub(crate) fn now(&self) -> i64 {
        self.offset_at(self.instant())
    }

    /// The shift that gives the first stamp by which `delay` has surely passed.
    pub(crate) fn after(&self, delay: Duration) -> i64 {
        self.after_from(self.instant(), delay)
    }

    /// The shift that gives the latest stamp of a lease that has surely run out.
    pub(crate) fn expired(&self, lease: Duration) -> i64 {
        self.expired_from(self.instant(), lease)
    }

    fn instant(&self) -> i64 {
        let skew = self.skew.load(Ordering::Relaxed);
        Timestamp::now().as_microsecond().saturating_add(skew)
    }

    fn after_from(&self, now: i64, delay: Duration) -> i64 {
        if delay.is_zero() {
            return self.offset_at(now);
        }
        let ahead = micros(delay) + SECOND + TICK;
        let due = now.saturating_add(ahead);
        let mut offset = self.offset_at(due);
        // When clocks go back, an hour's stamps come twice, and the first time would be too early.
        let wall = self.zone.to_datetime(timestamp(due));
        if let Ok(first) = self.zone.to_ambiguous_timestamp(wall).earlier() {
            let first = first.as_microsecond();
            if self.offset_at(now) != offset || now < first {
                offset = offset.max(self.offset_at(first));
            }
        }
        ahead + offset
    }

    fn expired_from(&self, now: i64, lease: Duration) -> i64 {
        // A stamp may be up to a second older than the lease that it starts.
        let back = micros(lease) + SECOND;
        let then = self.offset_at(now.saturating_sub(back));
        then.min(self.offset_at(now)) - back
    }
}

fn timestamp(micros: i64) -> Timestamp {
    Timestamp::from_microsecond(micros).unwrap_or(Timestamp::UNIX_EPOCH)
}

#[cfg(test)]
mod tests {
    use super::*;

    const BERLIN: &str = "CET-1CEST,M3.5.0,M10.5.0/3";

    /// Every seventh minute of the hours around both of a year's transitions.
    fn instants() -> impl Iterator<Item = i64> {
        ["2026-03-29T01:00:00Z", "2026-10-25T01:00:00Z"]
            .into_iter()
            .map(|at| at.parse::<Timestamp>().unwrap().as_microsecond())
            .flat_map(|at| (-20..20).map(move |step| at + step * 420 * SECOND - 300_000))
    }

    #[test]
    fn no_delay_ends_early_when_the_zone_changes_its_offset() {
        let clock = Clock::new(BERLIN).unwrap();
        for sent in instants() {
            for seconds in [1, 600, 3600, 5000] {
                let due = (sent + clock.after_from(sent, Duration::from_secs(seconds))) / SECOND;
                for now in (sent..sent + seconds as i64 * SECOND).step_by(20 * SECOND as usize) {
                    let wall = (now + clock.offset_at(now)) / SECOND;
                    assert!(wall < due, "sent at {sent} for {seconds} s, due at {now}");
                }
            }
        }
    }

    #[test]
    fn no_lease_ends_early_when_the_zone_changes_its_offset() {
        let clock = Clock::new(BERLIN).unwrap();
        for taken in instants() {
            let stamp = (taken + clock.offset_at(taken)) / SECOND;
            for now in (taken..taken + 900 * SECOND).step_by(SECOND as usize / 2) {
                let expired = (now + clock.expired_from(now, Duration::from_secs(900))) / SECOND;
                assert!(expired < stamp, "taken at {taken}, lost at {now}");
            }
        }
    }
}
