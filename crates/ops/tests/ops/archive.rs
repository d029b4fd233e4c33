use std::io::Cursor;

use babelqueue_ops::{Control, Filter, Operator, Overwrite};
use babelqueue_transport::{Headers, MemoryTransport, Outgoing};

use crate::reading::listed;
use crate::{bury, dead, orders, with_dead};

async fn exported(transport: &MemoryTransport) -> String {
    let (operator, mut file) = (Operator::new(transport.clone()), Vec::new());
    operator
        .export(&orders(), &Filter::new(), &mut file)
        .await
        .unwrap();
    String::from_utf8(file).unwrap()
}

async fn import(file: &[u8]) -> (Result<u64, String>, MemoryTransport) {
    let transport = MemoryTransport::new();
    let operator = Operator::new(transport.clone());
    let result = operator.import(&orders(), Cursor::new(file)).await;
    (result.map_err(|error| error.to_string()), transport)
}

#[tokio::test]
async fn any_bytes_and_headers_come_back_as_they_were() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut records = Vec::new();
    for n in 0..450 {
        let mut text = || -> String {
            let last = ['\u{a0}', char::MAX][n % 2];
            (0..random.usize(..12))
                .map(|_| random.char('\0'..=last))
                .collect()
        };
        let headers: Headers = (0..n % 3).map(|_| (text(), text())).collect();
        let mut body = text().into_bytes();
        body.truncate(n % 17);
        records.push(Outgoing::new(body).with_headers(headers));
    }
    records.push(Outgoing::new(r#"{"records":1}"#));
    let transport = MemoryTransport::new();
    bury(&transport, records.clone()).await;

    let file = exported(&transport).await;
    assert!(file.contains("body_base64") && !file.contains(|c: char| c.is_control() && c != '\n'));
    let (count, restored) = import(file.as_bytes()).await;
    assert_eq!(count, Ok(451));
    for (was, is) in records.iter().zip(listed(&restored, &Filter::new()).await) {
        assert_eq!((&was.body()[..], was.headers()), (is.body(), is.headers()));
    }
}

#[tokio::test]
async fn an_export_cut_off_at_any_byte_stores_nothing() {
    let file = exported(&with_dead([dead(1, "é"), dead(2, "x")]).await).await;
    for length in 0..file.trim_end().len() {
        let (result, transport) = import(&file.as_bytes()[..length]).await;
        let error = result.unwrap_err();
        assert!(
            error.contains("cut off") || length <= file.find('\n').unwrap(),
            "{error}"
        );
        assert!(transport.dead_letters("orders").is_empty());
    }
}

#[tokio::test]
async fn a_foreign_newer_or_edited_file_stores_nothing_and_says_why() {
    let file = exported(&with_dead([dead(1, "x"), dead(2, "x")]).await).await;
    let lines: Vec<_> = file.lines().collect();
    for (bad, cause) in [
        (
            String::from_utf8(dead(1, "x")).unwrap(),
            "not a file that `dlq export` wrote",
        ),
        (
            file.replace("\"version\":1", "\"version\":2"),
            "of version 2",
        ),
        (
            [lines[0], lines[1], lines[3]].join("\n"),
            "should have 2 records and has 1",
        ),
        (file.repeat(2), "one export at a time"),
        (file.replace("\"body\"", "\"body_base64\""), "not base64"),
        (
            file.replace("\"location\"", "\"header\""),
            "line 2, column 1: the export is damaged: unknown field `header`",
        ),
        (
            file.replace("\"records\":2", "\"records\":null"),
            "`records`, a whole number",
        ),
    ] {
        let (result, transport) = import(bad.as_bytes()).await;
        assert!(
            result.as_ref().is_err_and(|error| error.contains(cause)),
            "{result:?}"
        );
        assert!(transport.dead_letters("orders").is_empty());
    }
}

#[tokio::test]
async fn an_export_that_fails_leaves_the_earlier_file_and_nothing_else() {
    let (transport, folder) = (
        with_dead([dead(1, "x")]).await,
        tempfile::tempdir().unwrap(),
    );
    let path = folder.path().join("saved.jsonl");
    std::fs::write(&path, "earlier").unwrap();
    let control = Control::new();
    control.stop();
    let operator = Operator::new(transport.clone()).with_control(control);
    let result = operator
        .export_to_file(&orders(), &Filter::new(), &path, Overwrite::Allowed)
        .await;
    assert!(result.is_err());
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "earlier");
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}
