//! The limits of a source, for the commands that write nothing.

use std::cell::Cell;
use std::time::Duration;

use anyhow::Result;
use config::Config;
use config::job::Job;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::time::Instant;

use crate::database::Database;
use crate::source::Halt;
use crate::source::ledger::{Demand, Grant, Ledger, Permission, Refusal, TakenToken};

/// Keeps to the source's rate by itself, since asking the database for request slots would write to it.
pub struct OwnLedger<'a> {
    database: &'a Database,
    spacing: Duration,
    next_request_at: Cell<Instant>,
}

impl<'a> OwnLedger<'a> {
    pub async fn new(config: &Config, job: &Job, database: &'a Database) -> Result<Self, Halt> {
        if let Some(reason) = database.block_on(&job.source_name()).await? {
            return Err(Halt::Refused(reason));
        }
        let spacing = database.spacing(config.source(job)).await;
        let spacing =
            spacing.map_err(|error| Halt::Fatal(error.blame(|message| config.refused_source(job, message))))?;
        Ok(Self { database, spacing, next_request_at: Instant::now().into() })
    }
}

impl Ledger for OwnLedger<'_> {
    fn request_slots<'a>(&'a self, _: &'a str, _: &'a str, _: Demand) -> LocalBoxFuture<'a, Result<Permission>> {
        async {
            tokio::time::sleep_until(self.next_request_at.get()).await;
            self.next_request_at.set(Instant::now() + self.spacing);
            Ok(Permission::Now(Grant::ONE))
        }
        .boxed_local()
    }

    fn record_refusal<'a>(&'a self, _: &'a str, refusal: Refusal) -> LocalBoxFuture<'a, Result<Permission>> {
        async { Ok(Permission::Denied(refusal.detail)) }.boxed_local()
    }

    /// A new refresh token is the one thing that a preview writes, since getting it spends the old one.
    fn take_token<'a>(&'a self, source: &'a str, key_id: &'a str) -> LocalBoxFuture<'a, Result<Box<dyn TakenToken>>> {
        self.database.take_token(source, key_id)
    }
}
