//! The harness's own promises. The servers are exercised by the tests that use them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Command, Stdio};
use std::time::Duration;

use babelqueue_harness::*;

fn connect(port: u16) -> std::io::Result<TcpStream> {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port))
}

#[test]
fn servers_and_their_files_vanish_when_the_test_process_is_killed() {
    const NAME: &str = "servers_and_their_files_vanish_when_the_test_process_is_killed";
    if std::env::var_os("HARNESS_VICTIM").is_some() {
        let (redis, rabbitmq, dir) = (Redis::start(), RabbitMq::shared(), temp_dir());
        eprintln!(
            "{} {} {}",
            redis.port(),
            rabbitmq.port(),
            dir.path().display()
        );
        std::thread::sleep(PATIENCE);
        return;
    }
    let victim = Process::spawn(
        Command::new(std::env::current_exe().unwrap())
            .args([NAME, "--nocapture"])
            .env("HARNESS_VICTIM", "1")
            .stdout(Stdio::null())
            .stderr(Stdio::piped()),
    );
    let line = BufReader::new(victim.stderr())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    let words: Vec<_> = line.splitn(3, ' ').collect();
    let (ports, dir) = (
        [words[0], words[1]].map(|port| port.parse().unwrap()),
        words[2],
    );
    assert!(ports.iter().all(|port| connect(*port).is_ok()));

    victim.kill();

    wait_until("the servers are gone", || {
        ports.iter().all(|port| connect(*port).is_err())
    });
    wait_until("the files are gone", || !std::fs::exists(dir).unwrap());
}

#[test]
fn redis_keeps_its_data_over_a_restart() {
    for redis in [
        Redis::start_with(&["--requirepass", "secret"]),
        Redis::valkey(),
    ] {
        redis.cli(&["SET", "key", "value"]);
        redis.stop();
        assert!(connect(redis.port()).is_err());
        redis.restart();
        assert_eq!(redis.cli(&["GET", "key"]), "value");
    }
}

#[test]
fn a_stalled_proxy_holds_requests_until_it_resumes() {
    let redis = Redis::start();
    let proxy = Proxy::to(redis.port());
    let mut client = connect(proxy.port()).unwrap();
    let mut reply = [0; 4];

    proxy.stall();
    client.write_all(b"INCR n\r\n").unwrap();
    client
        .set_read_timeout(Some(Duration::from_millis(200)))
        .unwrap();
    assert!(client.read(&mut reply).is_err());
    assert_eq!(redis.cli(&["EXISTS", "n"]), "0");

    proxy.resume();
    client.set_read_timeout(Some(PATIENCE)).unwrap();
    client.read_exact(&mut reply).unwrap();
    assert_eq!(&reply, b":1\r\n");
}

#[test]
fn a_dropped_reply_leaves_the_request_done_and_the_connection_closed() {
    let redis = Redis::start();
    let proxy = Proxy::to(redis.port());
    let mut client = connect(proxy.port()).unwrap();

    proxy.drop_replies();
    client.write_all(b"INCR n\r\n").unwrap();
    wait_until("the reply is dropped", || proxy.dropped_bytes() == 4);
    proxy.resume();

    assert_eq!(client.read(&mut [0; 4]).unwrap(), 0);
    assert_eq!(redis.cli(&["GET", "n"]), "1");
}
