//! The outbox against the poller that people write by hand, and against PgQ.

mod drain;
mod incident;

use std::time::{Duration, Instant};

use intake_tests::cluster::Cluster;
use intake_tests::driver::Driver;
use intake_tests::http::Reply;
use intake_tests::sites::receiver::Receiver;

use crate::measure::{alternate, cost, require};

const PLAIN: &str = "CREATE TABLE outbox (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, emitted_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    topic text NOT NULL, key text, payload jsonb, sent_at timestamptz);";
const UNSENT: &str = "CREATE INDEX ON outbox (id) WHERE sent_at IS NULL;";
/// The topic, key and payload of event `n`.
const EVENT: &str = "'order.paid', (n % 1000)::text, jsonb_build_object('order', n, 'amount', 26400000, 'item', '노후 상수관로 정비 공사')";

pub fn run() -> bool {
    let cluster = Cluster::start();
    incident::run(&cluster) & drain::run(&cluster) & slow_sink(&cluster) & emit_cost(&cluster)
}

fn slow_sink(cluster: &Cluster) -> bool {
    println!();
    let [serial, parallel] = [("concurrency = 1", 300), ("", 30_000)].map(|(setting, events)| {
        let sink = Receiver::new(|_| {
            std::thread::sleep(Duration::from_millis(10));
            Reply::new(200, "")
        });
        let mut db = cluster.database(&format!("SELECT intake.emit({EVENT}) FROM generate_series(1, {events}) n"));
        let (started, _relay) = (Instant::now(), Driver::new(&db, &sink.relay("s", setting)).start(&["relay"]));
        db.until("SELECT sum(delivered) FROM intake._cursor", &events.to_string());
        f64::from(events) / started.elapsed().as_secs_f64()
    });
    println!("a sink that takes 10 ms: {serial:.0} events a second one at a time, {parallel:.0} by default");
    require(
        &format!("the relay is {:.0}x as fast as serial sending (at least 20x)", parallel / serial),
        parallel >= serial * 20.0,
    )
}

fn emit_cost(cluster: &Cluster) -> bool {
    println!();
    let (mut db, mut all_met) = (cluster.database(PLAIN), true);
    let shapes = [
        ("a statement for each event", 1000, "(SELECT $1::int) one(n)"),
        ("1,000 events in one statement", 1, "generate_series($1::int, 999) n"),
    ];
    for (shape, statements, source) in shapes {
        let calls = [
            format!("SELECT count(intake.emit({EVENT})) FROM {source}"),
            format!("INSERT INTO outbox (topic, key, payload) SELECT {EVENT} FROM {source}"),
        ];
        let calls = calls.map(|call| db.0.prepare(&call).unwrap());
        let [emit, insert] = alternate(51, |call, _| {
            cost(&mut db, |db| {
                db.run("BEGIN");
                (0..statements).for_each(|n: i32| assert_ne!(db.0.execute(&calls[call], &[&n]).unwrap(), 0));
                db.run("COMMIT");
            })
        });
        let ratio = emit.time.div_duration_f64(insert.time);
        all_met &= require(
            &format!("{shape}: emit takes {:.1?}, {ratio:.2}x a plain insert (at most 1.5x)", emit.time / 1000),
            ratio <= 1.5,
        );
    }
    all_met
}
