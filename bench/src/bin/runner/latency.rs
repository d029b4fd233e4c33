//! The time from a push on an idle Redis queue to the start of its handler.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::contender::{Place, Program};
use crate::micro;
use crate::results::Sample;

const PUSHES: usize = 1000;

pub(crate) fn p99(program: &Program, verb: &str, place: &Place) -> Sample {
    let mut command = program.command(verb, place, &format!("--max-jobs {PUSHES}"));
    let mut worker = command
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(worker.stdout.take().unwrap()).lines();
    let mut next = |name: &str| loop {
        let event: Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
        if event["event"] == name {
            return event;
        }
    };
    next("ready");
    sleep(Duration::from_millis(200));

    let mut redis = redis::Client::open(place.url.as_str())
        .unwrap()
        .get_connection()
        .unwrap();
    let body = micro::envelope(300);
    let measure = |_| {
        let pushed_at = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64;
        redis::cmd("RPUSH")
            .arg(&place.queue)
            .arg(&body[..])
            .exec(&mut redis)
            .unwrap();
        sleep(Duration::from_millis(2));
        next("start")["at_us"].as_u64().unwrap() - pushed_at
    };
    let mut waits: Vec<_> = (0..PUSHES).map(measure).collect();
    assert_eq!(next("exit")["handled"], PUSHES);
    assert!(worker.wait().unwrap().success());
    waits.sort_unstable();
    Sample::of(waits[PUSHES * 99 / 100] as f64)
}
