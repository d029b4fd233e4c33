//! Export, import and purge.

use std::io::{Read, Write};
use std::process::Stdio;

use babelqueue_harness::{Process, Signal, wait_until};
use serde_json::json;

use crate::support::{Queue, export_of, numbers};

crate::on_redis_and_sqlite!(
    any_bytes_survive_import_and_export,
    a_cut_off_export_stores_nothing,
    purge_deletes_only_what_was_selected_and_confirmed,
);

fn any_bytes_survive_import_and_export(queue: &Queue) {
    let entries = [
        json!({"body": format!(" {}\r\n", queue.dead(1, "é"))}),
        json!({"body": ""}),
        json!({"body": "a\0b\u{1b}"}),
        json!({"body_base64": "/wD+"}),
    ];
    queue
        .run_with_input("dlq import", export_of(entries.clone()))
        .exits(0);
    let mut lines = queue.run("dlq export").exits(0).lines();
    for line in &mut lines {
        line.as_object_mut().unwrap().remove("location");
    }
    assert_eq!(lines[1..5], entries);
    assert_eq!(lines[5], json!({"records": 4}));
}

fn a_cut_off_export_stores_nothing(queue: &Queue) {
    let file = export_of((0..1000).map(|n| json!({"body": queue.dead(n, "x")})));
    let cut_off = queue.run_with_input("dlq import", &file[..file.len() - 100]);
    cut_off
        .exits(1)
        .says("standard input: line 1001")
        .says("cut off");
    assert_eq!(queue.counts(), (0, 0));
}

fn purge_deletes_only_what_was_selected_and_confirmed(queue: &Queue) {
    queue.bury([
        queue.dead(0, "old"),
        queue.dead(1, "keep"),
        queue.dead(2, "old"),
    ]);
    queue.run("dlq purge").exits(1).says("--yes");
    queue
        .run_with_input("dlq purge", "\n")
        .exits(1)
        .says("Delete 3 dead letters");
    queue.start("dlq purge --yes --error", &[]).end().exits(2);
    queue
        .start("dlq purge --yes", &["--error", ""])
        .end()
        .exits(2);
    assert_eq!(queue.counts(), (0, 3));

    let mut command = queue.command("dlq purge --error old", &[]);
    command
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .stdout(Stdio::null());
    let purge = Process::spawn(&mut command);
    let (mut stderr, mut question) = (purge.stderr(), [0; 21]);
    stderr.read_exact(&mut question).unwrap();
    assert_eq!(&question, b"Delete 2 dead letters");
    queue.run("dlq purge --yes --limit 1 --error old").exits(0);
    queue.bury([queue.dead(3, "old")]);
    purge.stdin().write_all(b"Yes\r\n").unwrap();
    assert!(purge.wait().success());
    assert_eq!(numbers(&queue.dead_letters()), [1, 3]);
}

#[test]
fn an_export_replaces_a_file_only_by_force() {
    let queue = Queue::on_redis();
    std::fs::write(queue.path("saved"), "earlier").unwrap();
    queue
        .run("dlq export --file saved")
        .exits(1)
        .says("--force");
    assert_eq!(queue.read("saved"), "earlier");
    queue
        .run("dlq export --file . --force")
        .exits(1)
        .says("not a plain file");
    queue.run("dlq export --file saved --force").exits(0);
    assert!(queue.read("saved").ends_with("{\"records\":0}\n"));
}

#[test]
fn a_killed_export_leaves_no_file_under_its_name() {
    let redis = babelqueue_harness::Redis::start();
    let queue = Queue::on(redis.url());
    let fill = "for n = 1, 300000 do redis.call('RPUSH', KEYS[1], n) end";
    redis.cli(&["EVAL", fill, "1", &format!("{}.dlq", queue.name)]);
    let export = queue.start("dlq export --file saved", &[]);
    let written = || queue.path("").read_dir().unwrap().flatten().next();
    wait_until("it is writing", || written().is_some());
    export.process.signal(Signal::SIGKILL);
    assert_eq!(export.end().status, None);
    assert!(!queue.path("saved").exists());
}

#[test]
fn headers_are_not_dropped_in_silence_by_a_broker_that_has_none() {
    let queue = Queue::on_sqlite();
    let file = export_of([
        json!({"body": "a"}),
        json!({"body": "b", "headers": {"k": "v"}}),
    ]);
    let import = queue.run_with_input("dlq import", file).exits(1);
    import.says("line 3").says("header");
}
