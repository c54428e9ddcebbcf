//! `[relay.X]`: a sink of the outbox.

use std::num::NonZero;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::request::{Parameters, Request};
use super::values::{Json, Scalar, Several, Span};
use crate::template::Template;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Relay {
    pub topics: Option<Several<String>>,
    #[schemars(with = "super::schema::SinkSettings")]
    pub settings: Json,
    pub webhook: Option<Webhook>,
    pub kafka: Option<Kafka>,
    source: Option<String>,
    batch: Option<NonZero<u16>>,
    concurrency: Option<NonZero<u16>>,
    timeout: Option<Span>,
    poll: Option<Span>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    url: Template,
    /// More than one while it is being replaced.
    pub secret: Several<Template>,
    #[serde(default)]
    headers: Parameters,
    /// Goes before each id, in place of the event's time.
    pub id_prefix: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Kafka {
    pub brokers: Several<Template>,
    /// `None` is each event's own.
    pub topic: Option<String>,
    #[serde(default)]
    pub properties: IndexMap<String, Scalar>,
}

impl Webhook {
    pub fn request(&self, timeout: Duration) -> Request {
        Request {
            url: Some(self.url.clone()),
            headers: self.headers.clone(),
            timeout: Some(Span(timeout)),
            ..Request::default()
        }
    }
}

impl Relay {
    /// The `source` of its CloudEvents.
    pub fn source(&self) -> &str {
        self.source.as_deref().unwrap_or("urn:pg-intake")
    }

    pub fn batch(&self) -> usize {
        self.batch.map_or(500, |batch| batch.get().min(10_000).into())
    }

    /// Kafka's sends share a connection, and go in batches.
    pub fn concurrency(&self) -> usize {
        self.concurrency.map_or(if self.kafka.is_some() { self.batch() } else { 64 }, |count| count.get().into())
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.map_or(Duration::from_secs(15), |timeout| timeout.0)
    }

    pub fn poll(&self) -> Duration {
        self.poll.map_or(Duration::from_millis(100), |poll| poll.0)
    }
}
