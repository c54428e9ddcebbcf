//! Sends an event to Kafka.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::Result;
use rdkafka::ClientConfig;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};

use crate::config::template::Place;
use crate::config::{Config, relay};
use crate::database::{Event, Undeliverable, Undelivered};

pub struct Kafka {
    settings: ClientConfig,
    producer: RefCell<FutureProducer>,
    topic: Option<String>,
}

impl Kafka {
    pub fn new(config: &Config, kafka: &relay::Kafka, timeout: Duration) -> Result<Self> {
        let properties = || kafka.properties.iter().map(|(name, value)| (&**name, &value.0));
        config.prepare(properties().chain(kafka.brokers.0.iter().map(|broker| ("brokers", broker))).collect())?;
        let brokers = kafka.brokers.0.iter().map(|broker| broker.expand(Place::Value)).collect::<Result<Vec<_>>>()?;
        let mut settings = ClientConfig::new();
        settings
            .set("bootstrap.servers", brokers.join(","))
            .set("client.id", "pg-intake")
            .set("enable.idempotence", "true")
            // A key lands in the partition where Java clients put it.
            .set("partitioner", "murmur2_random")
            .set("message.timeout.ms", timeout.as_millis().to_string());
        for (name, value) in properties() {
            settings.set(name, value.expand(Place::Value)?);
        }
        Ok(Self { producer: RefCell::new(settings.create()?), settings, topic: kafka.topic.clone() })
    }

    /// An idempotent producer that has met a fatal error takes no more messages.
    fn producer(&self) -> FutureProducer {
        let is_broken = self.producer.borrow().client().fatal_error().is_some();
        if is_broken && let Ok(fresh) = self.settings.create() {
            *self.producer.borrow_mut() = fresh;
        }
        self.producer.borrow().clone()
    }

    pub async fn send(&self, event: &Event, body: &str) -> Result<(), Undelivered> {
        let headers = OwnedHeaders::new().insert(Header { key: "content-type", value: Some(super::MEDIA_TYPE) });
        let mut record = FutureRecord::to(self.topic.as_ref().unwrap_or(&event.topic)).payload(body).headers(headers);
        record.key = event.key.as_deref();
        self.producer().send(record, Duration::ZERO).await.map(drop).map_err(|(error, _)| {
            let outcome = match error.rdkafka_error_code() {
                Some(
                    Code::MessageSizeTooLarge | Code::InvalidMessageSize | Code::InvalidRecord | Code::InvalidTopic,
                ) => Undeliverable::Refused,
                _ => Undeliverable::Unavailable,
            };
            Undelivered { outcome, error: error.to_string(), retry_after: None }
        })
    }
}
