//! Against the broker in `INTAKE_TEST_KAFKA`, or else the mock cluster of kcat, which also reads the events back.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use intake_tests::cluster::{free_port, succeed};
use rdkafka::mocking::MockCluster;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use serde_json::Value;

use super::*;

struct Broker(Option<Child>, String);

impl Broker {
    fn start() -> Self {
        if let Ok(address) = std::env::var("INTAKE_TEST_KAFKA") {
            return Self(None, address);
        }
        let arguments = ["-b", "127.0.0.1:1", "-X", "test.mock.num.brokers=1", "-P", "-t", "idle"];
        let mut child =
            Command::new("kcat").args(arguments).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.as_mut().unwrap()).lines();
        let address = lines.find_map(|line| Some(line.unwrap().split_once("replaced with ")?.1.trim().to_owned()));
        Self(Some(child), address.unwrap())
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|child| drop(child.kill().and(child.wait())));
    }
}

#[test]
fn events_keep_their_order_in_the_partition_where_java_puts_their_key() {
    // Kafka's own hash of each, modulo the topic's four partitions.
    const KEYS: [(&str, u64); 3] = [("21", 0), ("foobar", 2), ("abc", 3)];
    let (broker, mut db) = (Broker::start(), Database::new(""));
    db.run("SELECT intake.emit('orders', (ARRAY['21', 'foobar', 'abc'])[n % 3 + 1], to_jsonb(n)) FROM generate_series(0, 59) n;
            SELECT intake.emit('orders', 'large', to_jsonb(repeat('x', 2000000)))");
    let config = format!("relay.s = {{ kafka.brokers = '{}', settings.max_attempts = 1 }}", broker.1);
    let _relay = Driver::new(&db, &config).start(&["relay"]);
    db.until("SELECT delivered, dead FROM intake.outbox_status", "60|1");
    let read =
        succeed(Command::new("kcat").args(["-b", &broker.1, "-C", "-t", "orders", "-o", "beginning", "-e", "-J"]));
    let messages: Vec<Value> = read.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for (first, (key, partition)) in KEYS.into_iter().enumerate() {
        let data = messages.iter().filter(|message| message["key"] == key).map(|message| {
            assert_eq!((&message["partition"], &message["headers"][0]), (&partition.into(), &"content-type".into()));
            serde_json::from_str::<Value>(message["payload"].as_str().unwrap()).unwrap()["data"].take()
        });
        assert_eq!(data.collect::<Value>(), Value::from_iter((first..60).step_by(3)));
    }
}

#[test]
fn a_broker_that_is_down_costs_no_attempts() {
    let mut db = Database::new("SELECT intake.emit('orders', 'k', '1')");
    let config = format!(
        "relay.s = {{ kafka.brokers = '127.0.0.1:{}', timeout = '100ms', settings.max_attempts = 1 }}",
        free_port()
    );
    let _relay = Driver::new(&db, &config).start(&["relay"]);
    db.until("SELECT backlog, dead, down FROM intake.outbox_status", "1|0|t");
    db.until("SELECT last_error LIKE '%Connection refused%' FROM intake.outbox_status", "t");
}

#[test]
fn only_the_keys_of_a_missing_topic_wait() {
    let cluster = MockCluster::new(1).unwrap();
    cluster.topic_error("missing", RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART).unwrap();
    let mut db = Database::new("SELECT intake.emit('missing', n::text, '1') FROM generate_series(1, 5) n");
    let config = format!(
        "relay.s = {{ kafka.brokers = '{}', timeout = '5s', settings.backoff = '1h' }}",
        cluster.bootstrap_servers()
    );
    let _relay = Driver::new(&db, &config).start(&["relay"]);
    db.until(r#"SELECT held, last_error LIKE 'topic "missing"%' FROM intake.outbox_status"#, "5|t");
    db.run("SELECT intake.emit('orders', key, '1') FROM unnest('{1,other}'::text[]) key");
    db.until("SELECT delivered, held, down FROM intake.outbox_status", "1|6|f");
}

#[test]
fn a_batch_that_the_broker_refuses_costs_only_the_event_that_it_refuses_alone() {
    // After the batch, the broker takes each event or refuses one more.
    for (refusals, expected) in [(1, "20|0"), (2, "19|1")] {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("orders", 1, 1).unwrap();
        cluster.request_errors(
            RDKafkaApiKey::Produce,
            &vec![RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE; refusals],
        );
        let mut db = Database::new("SELECT intake.emit('orders', n::text, '1') FROM generate_series(1, 20) n");
        let kafka = format!("{{ brokers = '{}', properties = {{ 'linger.ms' = 200 }} }}", cluster.bootstrap_servers());
        let _relay =
            Driver::new(&db, &format!("relay.s = {{ kafka = {kafka}, settings.max_attempts = 1 }}")).start(&["relay"]);
        db.until("SELECT delivered, dead FROM intake.outbox_status", expected);
    }
}

#[test]
fn the_driver_says_whether_it_has_kafka() {
    Driver::new(&Database::new(""), "")
        .run(&["--version"])
        .exits(0)
        .says(concat!(env!("CARGO_PKG_VERSION"), "\nbuilt with Kafka"));
}
