//! The idempotency store.

use std::time::Duration;

use babelqueue_transport_sql::SqlClaim::{Claimed, Done, Held};
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::support::*;

const BRIEF: Duration = Duration::from_millis(50);

on_every_database! {
    only_the_holder_can_renew_or_release
    one_of_many_rivals_gets_a_new_or_an_expired_key
    a_claim_and_a_record_last_as_long_as_they_were_given
    keys_differ_by_case_blanks_and_their_far_ends
    expired_records_are_pruned_as_claims_go_by
    work_that_outlasted_its_claim_is_still_recorded
}

async fn only_the_holder_can_renew_or_release(db: Db) {
    let store = db.transport().await.idempotency_store();
    for _repeat in 0..2 {
        assert_eq!(store.claim("k", "a", LONG).await.unwrap(), Claimed);
    }
    store.release("k", "b").await.unwrap();
    assert_eq!(store.claim("k", "b", LONG).await.unwrap(), Held);

    store.release("k", "a").await.unwrap();
    assert_eq!(store.claim("k", "b", LONG).await.unwrap(), Claimed);
    for _repeat in 0..2 {
        store.complete("k", "b", Duration::MAX).await.unwrap();
    }
    store.release("k", "b").await.unwrap();
    for token in ["a", "b"] {
        assert_eq!(store.claim("k", token, LONG).await.unwrap(), Done);
    }
    store.forget("k").await.unwrap();
    assert_eq!(store.claim("k", "c", LONG).await.unwrap(), Claimed);
}

async fn one_of_many_rivals_gets_a_new_or_an_expired_key(db: Db) {
    let transport = db.transport().await;
    let rivals: Vec<_> = (0..6)
        .map(|n| (transport.idempotency_store(), n.to_string()))
        .collect();
    for round in 0..10 {
        let key = &format!("key{round}");
        if round % 2 == 1 {
            rivals[0]
                .0
                .claim(key, "crashed", Duration::ZERO)
                .await
                .unwrap();
            sleep(BRIEF).await;
        }
        let claims = join_all(
            rivals
                .iter()
                .map(|(store, token)| store.claim(key, token, LONG)),
        )
        .await;
        let claims: Vec<_> = claims.into_iter().map(Result::unwrap).collect();
        assert_eq!(
            claims.iter().filter(|claim| **claim == Claimed).count(),
            1,
            "{claims:?}"
        );
    }
}

async fn a_claim_and_a_record_last_as_long_as_they_were_given(db: Db) {
    let store = db.transport().await.idempotency_store();
    for key in ["lapsed", "renewed", "done"] {
        store.claim(key, "a", BRIEF).await.unwrap();
    }
    assert_eq!(store.claim("renewed", "a", LONG).await.unwrap(), Claimed);
    store.complete("done", "a", BRIEF).await.unwrap();
    sleep(BRIEF * 2).await;
    for (key, found) in [("lapsed", Claimed), ("renewed", Held), ("done", Claimed)] {
        assert_eq!(store.claim(key, "b", LONG).await.unwrap(), found, "{key}");
    }
}

async fn work_that_outlasted_its_claim_is_still_recorded(db: Db) {
    let store = db.transport().await.idempotency_store();
    assert_eq!(store.claim("taken", "b", LONG).await.unwrap(), Claimed);
    for key in ["taken", "pruned"] {
        store.complete(key, "a", LONG).await.unwrap();
        store.release(key, "b").await.unwrap();
        assert_eq!(store.claim(key, "c", LONG).await.unwrap(), Done, "{key}");
    }
}

async fn keys_differ_by_case_blanks_and_their_far_ends(db: Db) {
    let store = db.transport().await.idempotency_store();
    let long = "k".repeat(10_000);
    let keys = [
        "",
        "k",
        "K",
        "k ",
        "k\0",
        "é",
        "e",
        "';--$1",
        &(long.clone() + "a"),
        &(long + "b"),
    ];
    for (token, found) in [("a", Claimed), ("A", Held)] {
        for key in keys {
            assert_eq!(
                store.claim(key, token, LONG).await.unwrap(),
                found,
                "{key:.20}"
            );
        }
    }
}

async fn expired_records_are_pruned_as_claims_go_by(db: Db) {
    let store = db
        .transport_with("sync_commits=false")
        .await
        .idempotency_store();
    store.claim("live", "a", LONG).await.unwrap();
    store.claim("expired", "a", Duration::ZERO).await.unwrap();
    sleep(BRIEF).await;
    for _ in 0..256 {
        store.claim("live", "b", LONG).await.unwrap();
    }
    assert_eq!(db.run("SELECT id FROM jobs_idempotency").await, [["live"]]);

    store.claim("expired", "a", Duration::ZERO).await.unwrap();
    sleep(BRIEF).await;
    let restarted = db.transport().await.idempotency_store();
    restarted.claim("live", "b", LONG).await.unwrap();
    assert_eq!(db.run("SELECT id FROM jobs_idempotency").await, [["live"]]);
}
