//! Sends an event to Kafka.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use config::template::Place;
use config::{Config, relay};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, ClientContext};

use crate::database::{Event, Undeliverable, Undelivered};

/// What last went wrong with a broker. A message that could not be sent says only that it timed out.
#[derive(Clone, Default)]
struct Trouble(Arc<Mutex<Option<String>>>);

impl Trouble {
    fn last(&self) -> std::sync::MutexGuard<'_, Option<String>> {
        self.0.lock().expect("nothing panics while it is locked")
    }
}

impl ClientContext for Trouble {
    fn error(&self, error: KafkaError, reason: &str) {
        // `AllBrokersDown` comes after the error that names the cause, and must not replace it.
        if error.rdkafka_error_code() != Some(Code::AllBrokersDown) {
            *self.last() = Some(reason.into());
        }
    }
}

/// Makes its producer when it is first needed, and again after a fatal error, past which an idempotent one is useless.
struct Sender {
    settings: ClientConfig,
    producer: RefCell<Option<FutureProducer<Trouble>>>,
}

impl Sender {
    fn producer(&self, trouble: &Trouble) -> Result<FutureProducer<Trouble>, KafkaError> {
        let mut kept = self.producer.borrow_mut();
        let producer = match kept.take().filter(|producer| producer.client().fatal_error().is_none()) {
            Some(producer) => producer,
            None => self.settings.create_with_context(trouble.clone())?,
        };
        Ok(kept.insert(producer).clone())
    }
}

pub struct Kafka {
    batched: Sender,
    /// It sends each message in a batch of its own.
    single: Sender,
    trouble: Trouble,
    topic: Option<String>,
}

/// Whether one message is at fault. A broker gives such an error to all the messages of that message's batch.
fn is_about_a_message(error: &KafkaError) -> bool {
    matches!(
        error.rdkafka_error_code(),
        Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::InvalidMessageSize | Code::InvalidRecord)
    )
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
            .set("message.timeout.ms", timeout.as_millis().to_string())
            // Or a message for a missing topic would time out before it is said to be missing.
            .set("topic.metadata.propagation.max.ms", (timeout / 5).as_millis().min(30_000).to_string());
        for (name, value) in properties() {
            settings.set(name, value.expand(Place::Value)?);
        }
        let batched = Sender { settings: settings.clone(), producer: None.into() };
        settings.set("batch.num.messages", "1");
        let (single, trouble) = (Sender { settings, producer: None.into() }, Trouble::default());
        // So that a wrong property is refused at once.
        let _ = batched.producer(&trouble)?;
        Ok(Self { batched, single, trouble, topic: kafka.topic.clone() })
    }

    async fn send_by(&self, sender: &Sender, event: &Event, body: &str) -> Result<(), KafkaError> {
        let headers = OwnedHeaders::new().insert(Header { key: "content-type", value: Some(super::MEDIA_TYPE) });
        let mut record = FutureRecord::to(self.topic.as_ref().unwrap_or(&event.topic)).payload(body).headers(headers);
        record.key = event.key.as_deref();
        sender.producer(&self.trouble)?.send(record, Duration::ZERO).await.map_err(|(error, _)| error)?;
        *self.trouble.last() = None;
        Ok(())
    }

    pub async fn send(&self, event: &Event, body: &str) -> Result<(), Undelivered> {
        match self.send_by(&self.batched, event, body).await {
            Err(error) if is_about_a_message(&error) => self.send_by(&self.single, event, body).await,
            result => result,
        }
        .map_err(|error| self.explain(&error, event))
    }

    fn explain(&self, error: &KafkaError, event: &Event) -> Undelivered {
        use Code::{InvalidTopic, MessageTimedOut, TopicAuthorizationFailed, UnknownTopic, UnknownTopicOrPartition};
        let (outcome, cause) = match error.rdkafka_error_code() {
            _ if is_about_a_message(error) => (Undeliverable::Refused, None),
            Some(InvalidTopic | UnknownTopic | UnknownTopicOrPartition | TopicAuthorizationFailed) => {
                // If the sink has a fixed topic, every event would fail alike, so this one is not to blame.
                let outcome = if self.topic.is_some() { Undeliverable::Unavailable } else { Undeliverable::Refused };
                (outcome, Some(format!("topic \"{}\"", self.topic.as_ref().unwrap_or(&event.topic))))
            }
            Some(MessageTimedOut) => (Undeliverable::Unavailable, self.trouble.last().clone()),
            _ => (Undeliverable::Unavailable, None),
        };
        let error = cause.map_or_else(|| error.to_string(), |cause| format!("{cause}: {error}"));
        Undelivered { outcome, error, retry_after: None }
    }
}
