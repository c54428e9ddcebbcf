//! `serve.listen`.

use std::io::{Read, Write};
use std::net::TcpStream;

use intake_tests::cluster::Cluster;

use super::*;

fn listening(db: &Database, jobs: &str) -> (Running, String) {
    let serve = Driver::new(db, &format!("serve.listen = '127.0.0.1:0'\n{jobs}")).start(&["serve"]);
    await_log(&serve, "/\n");
    let address = serve.output().split("http://").nth(1).unwrap().split('/').next().unwrap().to_owned();
    (serve, address)
}

fn ask(address: &str, line: &str) -> (u16, String) {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(format!("{line} HTTP/1.1\r\nHost: {address}\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    (answer[9..12].parse().unwrap(), answer)
}

#[test]
fn it_shows_what_a_reader_may_see_and_only_to_get() {
    let (mut db, shop) = (Database::new(items::TABLE), Shop::new());
    shop.set(1, "fail");
    let (serve, address) = listening(&db, &shop.job("t", "t", "private-path/1", ""));
    db.until("SELECT count(*) FROM intake.open_failures WHERE detail ~ 'a private matter'", "1");
    let (status, report) = ask(&address, "GET /");
    assert!(status == 200 && report.contains("HTTP 500") && !report.contains("private"), "{report}");
    assert!(ask(&address, "GET /metrics?x=1").1.contains("intake_partitions_failed{job_name=\"t\"} 1"));
    let _silent = Vec::from_iter((0..200).map(|_| TcpStream::connect(&address).unwrap()));
    for (line, status) in
        [("GET /healthz", 200), ("POST /metrics", 405), ("HEAD /", 405), ("GET /../x", 404), ("\u{1}", 400)]
    {
        assert_eq!(ask(&address, line).0, status, "{line}");
    }
    serve.signal("HUP");
    eventually("it has read the file again", || serve.output().matches("serving 1 job").count() == 2);
    assert_eq!(ask(&address, "GET /metrics").0, 200);
    end(serve);
}

#[test]
fn health_fails_while_the_database_is_away_or_stalled() {
    let (cluster, shop) = (Cluster::start(), Shop::new());
    let mut db = cluster.database(items::TABLE);
    let (_serve, address) = listening(&db, &shop.job("t", "t", "1", ""));
    let becomes = |status| eventually(&format!("health is {status}"), || ask(&address, "GET /healthz").0 == status);
    becomes(200);
    assert_eq!(ask(&address, "GET /metrics").0, 200);
    cluster.control(&["stop"]);
    becomes(503);
    eventually("metrics fail", || ask(&address, "GET /metrics").0 == 503);
    cluster.control(&["start"]);
    becomes(200);

    db.reconnect();
    db.run("BEGIN; LOCK intake._partition");
    assert_eq!(ask(&address, "GET /").0, 503);
    becomes(503);
    db.run("COMMIT");
    becomes(200);
    eventually("metrics come", || ask(&address, "GET /metrics").0 == 200);
}
