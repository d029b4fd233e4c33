//! A rate that the fleet shares through Redis, together with the turns of its deferred messages.

use std::sync::Mutex;
use std::time::Duration;

use babelqueue_transport::Error;
use babelqueue_transport_redis::{RedisTransport, Reply, Script};

use super::Rate;
use super::rate::LONGEST_BOOKING;
use crate::deferral::overflow;
use crate::lock;
use crate::outage::{Outage, patiently};
use crate::redis_call::{count_of, eval};

static TAKE: Script = Script::new(include_str!("lua/take.lua"));
static BOOK: Script = Script::new(include_str!("lua/book.lua"));

/// Longer than any message waits in its slot.
const AFTER_FAILURE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct SharedRate {
    redis: RedisTransport,
    starts_key: String,
    turn_key: String,
    count: String,
    period: String,
    outage: Mutex<Outage>,
}

impl SharedRate {
    pub(super) fn new(urn: &str, rate: &Rate) -> Option<Self> {
        Some(Self {
            redis: rate.redis.clone()?,
            starts_key: format!("bq:rate:{urn}"),
            turn_key: format!("bq:rate-turn:{urn}"),
            count: rate.count.to_string(),
            period: micros(rate.period),
            outage: Mutex::default(),
        })
    }

    pub(super) async fn try_take(&self) -> Result<(), Duration> {
        match self
            .run(&TAKE, &self.starts_key, &[&self.count, &self.period])
            .await
        {
            Ok(0) => Ok(()),
            Ok(wait) => Err(Duration::from_micros(wait.unsigned_abs())),
            Err(()) => Err(AFTER_FAILURE),
        }
    }

    pub(super) async fn book(&self, wait: Duration, pace: Duration) -> Duration {
        let args = [&*micros(wait), &micros(pace), &micros(LONGEST_BOOKING)];
        match self
            .run(&BOOK, &self.turn_key, &args)
            .await
            .map(u64::try_from)
        {
            Ok(Ok(delay)) => Duration::from_micros(delay),
            Ok(Err(_)) => overflow(wait, LONGEST_BOOKING),
            Err(()) => lock(&self.outage).book().max(wait),
        }
    }

    async fn run(&self, script: &Script, key: &str, args: &[&str]) -> Result<i64, ()> {
        if !lock(&self.outage).admit() {
            return Err(());
        }
        let error = match patiently(eval(&self.redis, script, key, args)).await {
            Ok(Reply::Integer(number)) => {
                lock(&self.outage).answered();
                return Ok(number);
            }
            Ok(_) => Error::unknown_outcome("Redis sent a reply of an unexpected form"),
            Err(error) => error,
        };
        lock(&self.outage).failed("shared rate limit", &error);
        Err(())
    }
}

fn micros(duration: Duration) -> String {
    count_of(Duration::from_micros(1), duration)
}
