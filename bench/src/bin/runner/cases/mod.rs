//! What is measured. Within a case the contenders take turns, so that drift falls on all alike.

mod amqp;
mod redis;
mod sql;
mod sqs;

use babelqueue_harness::unique_name;

use crate::contender::{Load, Place, Programs, URN};
use crate::micro;
use crate::results::{Results, Sample};

pub(crate) const OURS: &str = "BabelQueue";
pub(crate) const TELEMETRY: &str = "BabelQueue, metrics and every trace";
pub(crate) const SAMPLED: &str = "BabelQueue, metrics and 1 trace in 10";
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
    ("redis", redis::consume),
    ("redis-shapes", redis::shapes),
    ("redis-send", redis::send),
    ("latency", redis::latency),
    ("amqp", amqp::run),
    ("sqlite", sql::sqlite),
    ("postgres", sql::postgres),
    ("sqs", sqs::run),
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

fn python_work(programs: &Programs, place: Place, load: &Load) -> Sample {
    programs.python.work(
        &filled(programs, place, load),
        load.count,
        &format!("--max-jobs {}", load.count),
    )
}
