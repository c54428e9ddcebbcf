//! The calls that keep a source's shared state: its request slots, its refusals and its refresh token.

use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use serde::Deserialize;

use super::{Action, Arguments, Database, Error, Verdict, with_seconds, word};
use crate::base::stop::backoff;
use crate::source::Halt;
use crate::source::ledger::{Demand, Grant, Ledger, Permission, Refusal, TakenToken};

/// Together about half a minute, which outlasts a restart of the server.
const STORING_RETRIES: u32 = 7;

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Fatal(error.into())
    }
}

#[derive(Deserialize)]
struct Answer {
    #[serde(flatten)]
    verdict: Verdict,
    #[serde(default)]
    slots: u32,
    spacing_seconds: Option<f64>,
    lasts_seconds: Option<f64>,
}

impl Database {
    async fn permission(&self, sql: &'static str, arguments: Arguments<'_>) -> Result<Permission> {
        let Answer { verdict, slots, spacing_seconds, lasts_seconds } = self.call(sql, arguments).await?;
        let [spacing, lasts] = [spacing_seconds, lasts_seconds].map(|it| Duration::from_secs_f64(it.unwrap_or(0.0)));
        Ok(match verdict.action {
            Action::Continue => Permission::Now(Grant { slots, spacing, lasts }),
            Action::Wait => Permission::After(verdict.wait()),
            _ => Permission::Denied(verdict.reason()),
        })
    }
}

impl Ledger for Database {
    fn request_slots<'a>(
        &'a self,
        source: &'a str,
        path: &'a str,
        demand: Demand,
    ) -> LocalBoxFuture<'a, Result<Permission>> {
        let sql = "SELECT to_jsonb(s) FROM (
            SELECT action, reason, slots, extract(epoch FROM wait) AS seconds,
                extract(epoch FROM spacing) AS spacing_seconds, extract(epoch FROM lasts) AS lasts_seconds
            FROM intake.request_slots($1, $2, $3, $4)) s";
        let (waiting, expected) = (demand.waiting as i32, demand.expected as i32);
        async move { self.permission(sql, &[&source, &path, &waiting, &expected]).await }.boxed_local()
    }

    fn record_refusal<'a>(&'a self, source: &'a str, refusal: Refusal) -> LocalBoxFuture<'a, Result<Permission>> {
        let sql = with_seconds!("intake.record_refusal($1, $2, $3, make_interval(secs => $4), $5)");
        let (class, seconds) = (word(refusal.class), refusal.retry_after.map(|wait| wait.as_secs_f64()));
        async move { self.permission(sql, &[&source, &class, &refusal.path, &seconds, &refusal.detail]).await }
            .boxed_local()
    }

    fn take_token<'a>(&'a self, source: &'a str, key_id: &'a str) -> LocalBoxFuture<'a, Result<Box<dyn TakenToken>>> {
        let take = async move {
            // The right to renew is held by a session of its own, so that ending the session gives it up.
            let session = Self::open(&self.address).await?;
            session.text("SET default_transaction_isolation = 'read committed'").await?;
            loop {
                let rows =
                    session.session.query("SELECT * FROM intake.take_token($1, $2)", &[&source, &key_id]).await?;
                if rows[0].get(0) {
                    let (source, key_id, sealed) = (source.into(), key_id.into(), rows[0].get(1));
                    return Ok(Box::new(Renewer { session, source, key_id, sealed }) as Box<dyn TakenToken>);
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        take.boxed_local()
    }
}

struct Renewer {
    session: Database,
    source: String,
    key_id: String,
    sealed: Option<Vec<u8>>,
}

impl TakenToken for Renewer {
    fn sealed(&self) -> Option<&[u8]> {
        self.sealed.as_deref()
    }

    /// The new token exists nowhere else, so a failed store is tried again on a new connection.
    fn store<'a>(&'a self, sealed: &'a [u8]) -> LocalBoxFuture<'a, Result<()>> {
        let store = async move |session: &Database| {
            Ok(session.call("SELECT intake.store_token($1, $2, $3)", &[&self.source, &self.key_id, &sealed]).await?)
        };
        let persist = async move {
            let mut result = store(&self.session).await;
            for attempt in 0..STORING_RETRIES {
                if result.is_err() {
                    tokio::time::sleep(backoff(Duration::from_millis(250), attempt)).await;
                    result = async { store(&Database::open(&self.session.address).await?).await }.await;
                }
            }
            result
        };
        persist.boxed_local()
    }
}
