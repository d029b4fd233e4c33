use std::time::Duration;

use babelqueue_harness::Redis;

use super::*;
use crate::latency;
use crate::relay::Relay;

/// A Redis with no persistence, emptied before each contender.
struct Bare(Redis);

impl Bare {
    fn start() -> Self {
        Self(Redis::start_with(&["--save", "", "--appendonly", "no"]))
    }

    fn place_at(&self, port: u16) -> Place {
        self.0.cli(&["FLUSHALL", "SYNC"]);
        place(format!("redis://127.0.0.1:{port}"))
    }

    fn place(&self) -> Place {
        self.place_at(self.0.port())
    }

    /// Passes a sample on if its contender acknowledged all that it took.
    fn settled(&self, sample: Sample) -> Sample {
        assert_eq!(self.0.cli(&["KEYS", "*:processing*"]).trim(), "");
        sample
    }
}

/// The three fast contenders, with up to `concurrency` handlers and twice as many messages held.
fn redis_trio(
    redis: &Bare,
    port: u16,
    load: &Load,
    concurrency: usize,
) -> [impl Fn(&Programs) -> Sample; 3] {
    [OURS, CEILING, APALIS].map(|contender| {
        move |programs: &Programs| {
            let place = redis.place_at(port);
            redis.settled(match contender {
                OURS => our_work(
                    programs,
                    place,
                    load,
                    &format!("--concurrency {concurrency}"),
                ),
                CEILING => {
                    let flags = format!("--workers 2 --batch {concurrency}");
                    programs
                        .ceiling
                        .work(&filled(programs, place, load), load.count, &flags)
                }
                _ => {
                    let flags = format!(
                        "--workers {} --batch 250 --concurrency {concurrency}",
                        concurrency.min(4)
                    );
                    apalis_work(programs, place, load, &flags)
                }
            })
        }
    })
}

pub(super) fn consume(bench: &mut Bench) {
    let redis = Bare::start();
    let (load, slow_load) = (Load::new(100_000, 300), Load::new(10_000, 300));
    let [ours, ceiling, apalis] = redis_trio(&redis, redis.0.port(), &load, 64);
    let observed = |p: &Programs, share: f64| {
        let flags = format!("--concurrency 64 --telemetry --sample-ratio {share}");
        redis.settled(our_work(p, redis.place(), &load, &flags))
    };
    bench.race(
        REDIS,
        &[
            (OURS, &ours),
            (TELEMETRY, &|p| observed(p, 1.0)),
            (SAMPLED, &|p| observed(p, 0.1)),
            (CEILING, &ceiling),
            (APALIS, &apalis),
            ("BullMQ", &|p| {
                let place = redis.place();
                p.bullmq.send(&place, &load, "");
                p.bullmq
                    .work(&place, load.count, &format!("--max-jobs {}", load.count))
            }),
            ("Python SDK", &|p| python_work(p, redis.place(), &slow_load)),
        ],
    );
}

pub(super) fn shapes(bench: &mut Bench) {
    let redis = Bare::start();
    let work =
        |p: &Programs, load: &Load, flags| redis.settled(our_work(p, redis.place(), load, flags));

    let (large, small) = (Load::new(1_000_000, 300), Load::new(100_000, 300));
    bench.race(
        BACKLOG,
        &[
            ("1,000,000", &|p| work(p, &large, "--concurrency 64")),
            ("100,000", &|p| work(p, &small, "--concurrency 64")),
        ],
    );

    // Both sleep 5 ms on average.
    let mut rng = fastrand::Rng::with_seed(1);
    let sleeping = |ms: u64| {
        format!(
            r#"{{"probe":{{"sleep_ms":{ms}}},"note":"{}"}}"#,
            "x".repeat(36)
        )
    };
    let (shuffled, ordered) = (
        Load::of(100_000, |_| sleeping(rng.u64(1..=9))),
        Load::of(100_000, |_| sleeping(5)),
    );
    bench.race(
        IN_FLIGHT,
        &[
            ("out of order", &|p| {
                work(p, &shuffled, "--concurrency 1000")
            }),
            ("in order", &|p| work(p, &ordered, "--concurrency 1000")),
        ],
    );

    let far = Relay::to(redis.0.port(), Duration::from_micros(500));
    for (case, port, load, concurrency) in [
        (
            "Redis consume, 16 KB",
            redis.0.port(),
            Load::new(5_000, 16_000),
            64,
        ),
        (
            "Redis consume, concurrency 1",
            redis.0.port(),
            Load::new(20_000, 300),
            1,
        ),
        (
            "Redis consume, 1 ms round trip",
            far.port,
            Load::new(50_000, 300),
            64,
        ),
    ] {
        let [ours, ceiling, apalis] = redis_trio(&redis, port, &load, concurrency);
        bench.race(
            case,
            &[(OURS, &ours), (CEILING, &ceiling), (APALIS, &apalis)],
        );
    }
}

pub(super) fn send(bench: &mut Bench) {
    let redis = Bare::start();
    let stored = |load: &Load, send: &dyn Fn(&Place) -> Sample| {
        let place = redis.place();
        let sample = send(&place);
        assert_eq!(
            redis.0.cli(&["LLEN", &place.queue]).trim(),
            load.count.to_string()
        );
        sample
    };
    let (load, few) = (Load::new(200_000, 300), Load::new(10_000, 300));
    bench.race(
        REDIS_SEND,
        &[
            (OURS, &|p| {
                stored(&load, &|place| our_send(p, place, &load, "--batch 256"))
            }),
            (CEILING, &|p| {
                stored(&load, &|place| p.ceiling.send(place, &load, ""))
            }),
        ],
    );
    bench.race(
        REDIS_TASKS,
        &[
            ("256 tasks", &|p| {
                stored(&load, &|place| our_send(p, place, &load, "--tasks 256"))
            }),
            ("1 task", &|p| {
                stored(&few, &|place| our_send(p, place, &few, "--tasks 1"))
            }),
        ],
    );
}

pub(super) fn latency(bench: &mut Bench) {
    let redis = Bare::start();
    bench.race(
        LATENCY,
        &[
            (OURS, &|p| latency::p99(&p.ours, "work", &redis.place())),
            (CEILING, &|p| {
                latency::p99(&p.ceiling, "wait", &redis.place())
            }),
        ],
    );
}
