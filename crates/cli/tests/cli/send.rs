//! `send` and `validate`.

use std::fs;

use crate::support::{Queue, URN, binary, run};

crate::on_redis_and_sqlite!(
    a_file_gives_the_same_messages_however_it_was_saved,
    a_bad_record_is_reported_with_its_line_before_anything_is_sent,
    a_delayed_message_waits_and_has_the_ids_that_were_printed,
);

fn a_file_gives_the_same_messages_however_it_was_saved(queue: &Queue) {
    let data = r#"{"total":99.90,"big":18446744073709551617,"s":"a b"}"#;
    let pretty = "\u{feff}[\r\n  {\r\n    \"total\": 99.90,\r\n    \"big\": 18446744073709551617,\r\n    \"s\": \"a b\"\r\n  }\r\n]\r\n\r\n";
    fs::write(queue.path("pretty.json"), pretty).unwrap();
    queue
        .run(&format!("send --urn {URN} --file pretty.json"))
        .exits(0);
    queue.send(format!("\n{data}\n\n"));
    queue
        .start("send --urn u", &["--data", &data.replace(',', ", ")])
        .end()
        .exits(0);
    let worked = queue.work("--max-jobs 3 --concurrency 1", "cat").end();
    assert_eq!(worked.stdout, data.repeat(3));
}

fn a_bad_record_is_reported_with_its_line_before_anything_is_sent(queue: &Queue) {
    fs::write(
        queue.path("bad.jsonl"),
        "{}\n".repeat(999) + "{\"a\":1\n{}\n",
    )
    .unwrap();
    queue
        .run("send --urn u --file bad.jsonl")
        .exits(1)
        .says("bad.jsonl: line 1000, column 7");
    queue
        .run_with_input("send --urn u", b"\xff\xfe{\0}\0")
        .exits(1)
        .says("UTF-16");
    queue
        .run("send --urn u --file missing")
        .exits(1)
        .says("missing: No such file");
    for data in ["[{}]", "{}{}", "{a}", "1"] {
        queue
            .start("send --urn u", &["--data", data])
            .end()
            .exits(2)
            .says("--data");
    }
    assert_eq!(queue.counts(), (0, 0));
}

fn a_delayed_message_waits_and_has_the_ids_that_were_printed(queue: &Queue) {
    let sent = queue
        .run("send --urn u --data {} --delay 1h --trace-id t --json")
        .object();
    assert_eq!(queue.counts(), (0, 0));
    let found = queue.run("trace t --json").exits(0).object();
    assert_eq!(
        (&found["id"], found["state"].as_str()),
        (&sent["id"], Some("delayed"))
    );
}

#[test]
fn a_broker_that_fills_up_midway_is_reported_with_where_to_go_on() {
    let redis = babelqueue_harness::Redis::start_with(&["--maxmemory", "4mb"]);
    let queue = Queue::on(redis.url());
    let record = format!("{{\"s\":\"{}\"}}\n", "x".repeat(1000));
    let sent = queue
        .run_with_input("send --urn u", record.repeat(6000))
        .exits(1);
    let stored: u64 = redis.cli(&["LLEN", &queue.name]).parse().unwrap();
    sent.says(&format!("stopped after {stored} sent"))
        .says(&format!("start again from record {}", stored + 1));
}

#[test]
fn validate_needs_no_broker_and_reports_on_every_file() {
    let queue = Queue::on(String::new());
    let good = queue.message(1);
    fs::write(
        queue.path("good.json"),
        format!("\u{feff}[{good},\r\n{good}]"),
    )
    .unwrap();
    let bad = good.replace("\"attempts\":0", "\n  \"attempts\": \"0\"");
    fs::write(queue.path("bad.jsonl"), format!("{good}\n{bad}")).unwrap();
    let validate =
        |args: &[&str]| run(binary(&["validate"]).args(args).current_dir(queue.path("")));

    validate(&["good.json"]).exits(0).says("2 valid envelopes");
    validate(&["missing", "good.json"])
        .exits(1)
        .says("missing: No such")
        .says("2 valid");
    validate(&["bad.jsonl", "good.json"])
        .exits(1)
        .says("bad.jsonl:3:15: `attempts` must be");
    let report = validate(&["bad.jsonl", "--json"]).exits(1).object();
    assert_eq!(report["problems"][0]["line"], 3);
}
