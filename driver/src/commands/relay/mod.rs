//! `pg-intake relay`.

mod drain;
#[cfg(feature = "kafka")]
mod kafka;
mod lanes;
mod webhook;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use config::BadConfig;
use config::Config;
use config::Name;
use config::relay::Relay;
use futures_util::future::try_join_all;
use serde_json::json;

use self::drain::Drain;
use self::webhook::Webhook;
use crate::base::console::warn;
use crate::base::exit::Exit;
use crate::base::stop::{Stop, backoff};
use crate::database::{Database, Event, Undelivered};

const MEDIA_TYPE: &str = "application/cloudevents+json; charset=utf-8";
const STANDBY_POLL: Duration = Duration::from_millis(500);

enum Transport {
    Webhook(Box<Webhook>),
    #[cfg(feature = "kafka")]
    Kafka(kafka::Kafka),
}

pub struct Sink<'a> {
    name: &'a Name,
    relay: &'a Relay,
    transport: Transport,
}

impl<'a> Sink<'a> {
    pub fn new(config: &Config, name: &'a Name, relay: &'a Relay) -> Result<Self> {
        let transport = match (&relay.webhook, &relay.kafka) {
            (Some(webhook), None) => {
                Webhook::new(config, webhook, relay.timeout()).map(|webhook| Transport::Webhook(webhook.into()))
            }
            #[cfg(feature = "kafka")]
            (None, Some(kafka)) => kafka::Kafka::new(config, kafka, relay.timeout()).map(Transport::Kafka),
            #[cfg(not(feature = "kafka"))]
            (None, Some(_)) => Err(anyhow::anyhow!("this driver has no Kafka. Build it with --features kafka.")),
            _ => Err(anyhow::anyhow!("it needs either \"webhook\" or \"kafka\"")),
        };
        let blame = |error: anyhow::Error| {
            error.downcast().unwrap_or_else(|error| config.refused_section("relay", name, &format!("{error:#}")))
        };
        Ok(Self { name, relay, transport: transport.map_err(blame)? })
    }

    async fn send(&self, event: &Event) -> Result<(), Undelivered> {
        let body = cloud_event(self.relay.source(), event);
        match &self.transport {
            Transport::Webhook(webhook) => webhook.send(event, body).await,
            #[cfg(feature = "kafka")]
            Transport::Kafka(kafka) => kafka.send(event, &body).await,
        }
    }

    /// Waits until no other relay has the sink, and then drains it until the stop.
    async fn serve(&self, claims: &Database, settlements: &Database, stop: &Stop) -> Result<()> {
        let (name, mut has_waited) = (self.name.get_ref(), false);
        while stop.reason().is_none() {
            if let Some(token) = claims.acquire_sink(name).await? {
                warn(&format!("{name}: active"));
                return Drain::run(self, &token, claims, settlements, stop).await;
            } else if !std::mem::replace(&mut has_waited, true) {
                warn(&format!("{name}: standing by, since another relay is active"));
            }
            stop.sleep(STANDBY_POLL).await;
        }
        Ok(())
    }
}

fn cloud_event(source: &str, event: &Event) -> String {
    let time = jiff::Timestamp::try_from(event.emitted_at).ok();
    let mut attributes = json!({
        "specversion": "1.0", "id": event.id.to_string(), "source": source, "type": event.topic, "time": time, "datacontenttype": "application/json",
    });
    if let Some(key) = event.key.as_deref().filter(|key| !key.is_empty()) {
        (attributes["subject"], attributes["partitionkey"]) = (key.into(), key.into());
    }
    format!("{{\"data\":{},{}", event.payload, &attributes.to_string()[1..])
}

pub async fn command(config: &Config, names: &[String]) -> Result<Exit> {
    let stop = Stop::default();
    stop.on_signal(deliver(config, names, &stop)).await.map(|()| Exit::Completed)
}

/// Goes on until the stop, once it has begun.
pub async fn deliver(config: &Config, names: &[String], stop: &Stop) -> Result<()> {
    let sections = config.sections("relay", &config.relay, names)?;
    let sinks = sections.into_iter().map(|(name, relay)| Sink::new(config, name, relay)).collect::<Result<Vec<_>>>()?;
    let (mut has_started, mut failures) = (false, 0);
    while stop.reason().is_none() {
        let started = Instant::now();
        let Err(error) = session(config, &sinks, stop, &mut has_started).await else { break };
        if !has_started || error.is::<BadConfig>() {
            bail!(error);
        }
        failures = if started.elapsed() > Duration::from_secs(20) { 0 } else { (failures + 1).min(6) };
        warn(&format!("warning: {error:#}; connecting again"));
        stop.sleep(backoff(Duration::from_millis(50), failures)).await;
    }
    Ok(())
}

async fn session(config: &Config, sinks: &[Sink<'_>], stop: &Stop, has_started: &mut bool) -> Result<()> {
    let Some((claims, settlements)) = stop.unless(Database::connect_pair(config)).await.transpose()? else {
        return Ok(());
    };
    // An event is deleted once the sinks that exist have it, so those that another relay will serve must exist too.
    for (name, relay) in &config.relay {
        let is_served = sinks.iter().any(|sink| sink.name == name);
        let defined = claims.define_sink(name.get_ref(), relay, is_served).await;
        // A frozen relay can hold the sink for longer than the server lets a statement wait.
        *has_started |= defined.as_ref().is_err_and(|error| error.is_cancel() || error.is_contention());
        defined.map_err(|error| error.blame(|message| config.refused_section("relay", name, message)))?;
    }
    *has_started = true;
    try_join_all(sinks.iter().map(|sink| sink.serve(&claims, &settlements, stop))).await.map(drop)
}
