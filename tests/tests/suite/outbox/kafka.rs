//! Against the broker in `INTAKE_TEST_KAFKA`, or else the mock cluster of kcat, which also reads the events back.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use intake_tests::cluster::{free_port, succeed};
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
}
