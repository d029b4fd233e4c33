//! What is measured. Within a case the contenders take turns, so that drift falls on all alike.

use std::time::Duration;

use babelqueue_harness::{Moto, Postgres, RabbitMq, Redis, temp_dir, unique_name};

use crate::contender::{Load, Place, Programs, URN};
use crate::relay::Relay;
use crate::results::{Results, Sample};
use crate::{latency, micro};

pub(crate) const OURS: &str = "BabelQueue";
pub(crate) const TELEMETRY: &str = "BabelQueue, tracing and metrics on";
pub(crate) const CEILING: &str = "ceiling";
pub(crate) const APALIS: &str = "apalis";
pub(crate) const SERDE: &str = "serde_json";

pub(crate) const DECODE: &str = "Decode and validate, 300 B";
pub(crate) const REDIS: &str = "Redis consume";
pub(crate) const BACKLOG: &str = "Redis consume, by backlog";
pub(crate) const IN_FLIGHT: &str = "Redis consume, 1,000 in flight";
pub(crate) const REDIS_SEND: &str = "Redis send, batches of 256";
pub(crate) const REDIS_TASKS: &str = "Redis single sends";
pub(crate) const LATENCY: &str = "Idle Redis, push to start, p99 in µs";
pub(crate) const AMQP: &str = "RabbitMQ consume";
pub(crate) const AMQP_SEND: &str = "RabbitMQ send, batches of 256";
pub(crate) const AMQP_TASKS: &str = "RabbitMQ single sends";
pub(crate) const SQLITE: [&str; 2] = ["SQLite consume", "SQLite consume, by backlog"];
pub(crate) const POSTGRES: [&str; 2] = ["PostgreSQL consume", "PostgreSQL consume, by backlog"];
pub(crate) const SQS: &str = "SQS, requests a message";

type Group = (&'static str, fn(&mut Bench));

pub(crate) const GROUPS: [Group; 9] = [
    ("codec", |bench| {
        micro::run(bench.rounds, &mut bench.results)
    }),
    ("redis", redis_consume),
    ("redis-shapes", redis_shapes),
    ("redis-send", redis_send),
    ("latency", redis_latency),
    ("amqp", rabbitmq),
    ("sqlite", sqlite),
    ("postgres", postgres),
    ("sqs", sqs),
];

pub(crate) struct Bench {
    pub(crate) programs: Programs,
    pub(crate) rounds: usize,
    pub(crate) results: Results,
}

type Entry<'a> = (&'static str, &'a dyn Fn(&Programs) -> Sample);

impl Bench {
    fn race(&mut self, case: &'static str, entries: &[Entry<'_>]) {
        for _ in 0..self.rounds {
            for (contender, run) in entries {
                self.results.add(case, contender, run(&self.programs));
            }
        }
    }
}

fn place(url: String) -> Place {
    Place {
        url,
        queue: unique_name("b"),
    }
}

fn our_send(programs: &Programs, place: &Place, load: &Load, flags: &str) -> Sample {
    programs
        .ours
        .send(place, load, &format!("--urn {URN} {flags}"))
}

fn filled(programs: &Programs, place: Place, load: &Load) -> Place {
    our_send(programs, &place, load, "--batch 256");
    place
}

/// The probe stops only when the broker has nothing left, so a right count means each ran once.
fn our_work(programs: &Programs, place: Place, load: &Load, flags: &str) -> Sample {
    programs.ours.work(
        &filled(programs, place, load),
        load.count,
        &format!("--quiet --stop-when-empty {flags}"),
    )
}

fn apalis_work(programs: &Programs, place: Place, load: &Load, flags: &str) -> Sample {
    programs.apalis.send(&place, load, "");
    programs.apalis.work(
        &place,
        load.count,
        &format!("--max-jobs {} {flags}", load.count),
    )
}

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

fn redis_consume(bench: &mut Bench) {
    let redis = Bare::start();
    let (load, slow_load) = (Load::new(100_000, 300), Load::new(10_000, 300));
    let [ours, ceiling, apalis] = redis_trio(&redis, redis.0.port(), &load, 64);
    bench.race(
        REDIS,
        &[
            (OURS, &ours),
            (TELEMETRY, &|p| {
                redis.settled(our_work(
                    p,
                    redis.place(),
                    &load,
                    "--concurrency 64 --telemetry",
                ))
            }),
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

fn python_work(programs: &Programs, place: Place, load: &Load) -> Sample {
    programs.python.work(
        &filled(programs, place, load),
        load.count,
        &format!("--max-jobs {}", load.count),
    )
}

fn redis_shapes(bench: &mut Bench) {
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

fn redis_send(bench: &mut Bench) {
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

fn redis_latency(bench: &mut Bench) {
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

fn rabbitmq(bench: &mut Bench) {
    let rabbit = RabbitMq::start();
    // The default virtual host, spelled so that every client reads it alike.
    let fresh = || {
        place(format!(
            "amqp://guest:guest@127.0.0.1:{}/%2f",
            rabbit.port()
        ))
    };
    let (load, few) = (Load::new(30_000, 300), Load::new(1_000, 300));
    let ceiling_work = |p: &Programs, place: &Place, load: &Load| {
        p.ceiling.work(
            place,
            load.count,
            &format!("--batch 64 --max-jobs {}", load.count),
        )
    };
    // Draining proves that they were stored, and leaves the broker as the next contender should find it.
    let stored = |p: &Programs, load: &Load, send: &dyn Fn(&Place) -> Sample| {
        let place = fresh();
        let sample = send(&place);
        ceiling_work(p, &place, load);
        sample
    };
    bench.race(
        AMQP,
        &[
            (OURS, &|p| our_work(p, fresh(), &load, "--concurrency 64")),
            (CEILING, &|p| {
                ceiling_work(p, &filled(p, fresh(), &load), &load)
            }),
            ("Python SDK", &|p| python_work(p, fresh(), &few)),
        ],
    );
    bench.race(
        AMQP_SEND,
        &[
            (OURS, &|p| {
                stored(p, &load, &|place| our_send(p, place, &load, "--batch 256"))
            }),
            (CEILING, &|p| {
                stored(p, &load, &|place| p.ceiling.send(place, &load, ""))
            }),
        ],
    );
    bench.race(
        AMQP_TASKS,
        &[
            ("256 tasks", &|p| {
                stored(p, &load, &|place| our_send(p, place, &load, "--tasks 256"))
            }),
            ("1 task", &|p| {
                stored(p, &few, &|place| our_send(p, place, &few, "--tasks 1"))
            }),
        ],
    );
}

fn sqlite(bench: &mut Bench) {
    let folder = temp_dir();
    sql(bench, SQLITE, "", 1, &|| {
        format!(
            "sqlite://{}/{}.db",
            folder.path().display(),
            unique_name("b")
        )
    });
}

fn postgres(bench: &mut Bench) {
    let server = Postgres::start();
    sql(bench, POSTGRES, "?create_tables=true", 4, &|| {
        server.fresh_database()
    });
}

fn sql(
    bench: &mut Bench,
    cases: [&'static str; 2],
    options: &str,
    apalis_workers: usize,
    database: &dyn Fn() -> String,
) {
    let ours = || place(database() + options);
    let load = Load::new(30_000, 300);
    let tuning = format!("--workers {apalis_workers} --batch 250");
    bench.race(
        cases[0],
        &[
            (OURS, &|p| our_work(p, ours(), &load, "--concurrency 64")),
            (APALIS, &|p| {
                apalis_work(p, place(database()), &load, &tuning)
            }),
        ],
    );

    // Each table is filled once, and topped up after every round.
    let [large, small] =
        [1_000_000, 100_000].map(|rows| filled(&bench.programs, ours(), &Load::new(rows, 300)));
    let nibble = |p: &Programs, place: &Place| {
        let sample = p.ours.work(
            place,
            load.count,
            &format!("--quiet --concurrency 64 --max-jobs {}", load.count),
        );
        our_send(p, place, &load, "--batch 256");
        sample
    };
    bench.race(
        cases[1],
        &[
            ("1,000,000", &|p| nibble(p, &large)),
            ("100,000", &|p| nibble(p, &small)),
        ],
    );
}

fn sqs(bench: &mut Bench) {
    let moto = Moto::start();
    let relay = Relay::to(moto.port(), Duration::ZERO);
    // The emulator slows down on longer queues.
    let load = Load::new(200, 300);
    bench.race(
        SQS,
        &[(OURS, &|p| {
            let url = format!(
                "sqs://us-east-1?endpoint=http://127.0.0.1:{}&create_queues=true",
                relay.port
            );
            let place = filled(p, place(url), &load);
            let before = relay.sqs_requests();
            p.ours.work(
                &place,
                load.count,
                &format!("--quiet --concurrency 64 --max-jobs {}", load.count),
            );
            Sample::of((relay.sqs_requests() - before) as f64 / load.count as f64)
        })],
    );
}
