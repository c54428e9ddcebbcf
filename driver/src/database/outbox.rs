//! The calls of a relay.

use std::time::{Duration, SystemTime};

use config::relay::Relay;
use secrets::scrub;
use serde::Serialize;
use serde_json::{Value, json};
use tokio_postgres::Row;

use super::{Database, Result, Verdict, with_seconds};

pub struct Event {
    pub id: i64,
    pub topic: String,
    pub key: Option<String>,
    /// JSON text, so that numbers keep every digit.
    pub payload: String,
    pub emitted_at: SystemTime,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Undeliverable {
    /// The sink will not have this event.
    Refused,
    /// The sink reported an error of its own, which this event may or may not have caused.
    Failed,
    Unavailable,
}

pub struct Undelivered {
    pub outcome: Undeliverable,
    pub error: String,
    pub retry_after: Option<Duration>,
}

impl Database {
    /// One that is not served here may be another role's.
    pub async fn define_sink(&self, name: &str, relay: &Relay, is_served: bool) -> Result<()> {
        let sql =
            if is_served { "SELECT intake.define_sink($1, $2, $3)" } else { "SELECT intake.reserve_sink($1, $2, $3)" };
        self.call(sql, &[&name, &relay.topics.as_ref().map(|topics| &topics.0), &relay.settings.0]).await
    }

    pub async fn acquire_sink(&self, name: &str) -> Result<Option<String>> {
        self.call("SELECT to_jsonb(intake.acquire_sink($1))", &[&name]).await
    }

    pub async fn release_sink(&self, token: &str) -> Result<()> {
        self.call("SELECT intake.release_sink($1)", &[&token]).await
    }

    pub async fn claim_events(&self, name: &str, most: usize, most_bytes: usize, token: &str) -> Result<Vec<Event>> {
        let sql = "SELECT id, topic, key, coalesce(payload::text, 'null'), emitted_at FROM intake.claim_events($1, $2, $3, $4)";
        let rows = self.session.query(sql, &[&name, &(most as i32), &token, &(most_bytes as i64)]).await?;
        let event = |row: &Row| Event {
            id: row.get(0),
            topic: row.get(1),
            key: row.get(2),
            payload: row.get(3),
            emitted_at: row.get(4),
        };
        Ok(rows.iter().map(event).collect())
    }

    pub async fn settle_events(
        &self,
        token: &str,
        delivered: &[i64],
        failed: &[(Event, Undelivered)],
    ) -> Result<Verdict> {
        let describe = |(event, why): &(Event, Undelivered)| {
            let retry_after = why.retry_after.map(|wait| format!("{} seconds", wait.as_secs_f64()));
            json!({"id": event.id, "outcome": why.outcome, "error": scrub(&why.error), "retry_after": retry_after})
        };
        let failures: Value = failed.iter().map(describe).collect();
        self.call(with_seconds!("intake.settle_events($1, $2, $3)"), &[&token, &delivered, &failures]).await
    }
}
