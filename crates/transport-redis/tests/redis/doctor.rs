//! Each fault is found, and only when it is there.

use babelqueue_transport::admin::{Admin, Severity};

use crate::support::*;

async fn findings(fixture: &Fixture) -> Vec<(&'static str, Severity)> {
    let findings = fixture.transport.diagnose(&q()).await.unwrap();
    findings
        .iter()
        .map(|it| (it.code(), it.severity()))
        .collect()
}

#[tokio::test]
async fn a_busy_and_healthy_queue_has_no_findings() {
    for (options, ..) in LAYOUTS {
        let fixture = Fixture::new(options).await;
        fixture.send(bodies(0..4)).await;
        let worker = fixture.worker().await;
        let held = worker.take(3).await;
        worker.finish(&held[..1], bury("dead")).await;
        worker.finish(&held[1..2], retry("again", LONG)).await;
        assert_eq!(findings(&fixture).await, []);
    }
}

#[tokio::test]
async fn each_fault_is_found_alone() {
    let fixture = Fixture::new("").await;
    let frame = r#"RPUSH q {"__bq_frame":1,"headers":{},"body":""}"#;
    for (commands, code) in [
        (&["RPUSH q:processing x"][..], "entries_without_lease"),
        (&["ZADD q:processing:deadlines 1 x"], "expired_leases"),
        (&["ZADD q:delayed 1 x"], "overdue_delayed"),
        (&["RPUSH q x", "RPUSH queues:q x"], "both_layouts"),
        (&["RPUSH q.dlq x", "RPUSH q:failed x"], "split_dead_letters"),
        (&[frame, "RPUSH q:failed x"], "frames_beside_initphp"),
        (&["SET q:delayed x"], "wrong_key_type"),
        (
            &[frame, "CONFIG SET maxmemory-policy allkeys-lru"],
            "eviction_policy",
        ),
    ] {
        fixture.get::<()>("FLUSHALL");
        commands.iter().for_each(|command| fixture.get(command));
        assert_eq!(findings(&fixture).await, [(code, Severity::Problem)]);
    }
}

#[tokio::test]
async fn a_check_that_the_user_may_not_make_is_a_note() {
    let fixture = Fixture::new("compat=laravel").await;
    fixture.put("ACL SETUSER default", &["-info", "resetkeys", "~queues:*"]);
    let notes = ["layout_not_checked", "eviction_policy"].map(|code| (code, Severity::Note));
    assert_eq!(findings(&fixture).await, notes);
}
