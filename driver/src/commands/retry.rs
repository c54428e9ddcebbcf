//! `pg-intake retry`: writes rejected records again. It asks no source.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use config::Config;
use config::job::Job;
use config::values::plain;
use futures_util::future::join;
use serde_json::json;
use tokio::time::sleep;

use super::preparation::Ready;
use crate::base::console::Console;
use crate::base::exit::{Deferred, Exit};
use crate::base::stop::Stop;
use crate::database::{Database, Retried};

/// The rejects of one transaction.
const AT_ONCE: i32 = 500;
const PERMIT_WAIT: Duration = Duration::from_mins(10);

pub async fn command(config: &Config, names: &[String], console: Console) -> Result<Exit> {
    let mut ready = Ready::of(config.select(names)?);
    ready.jobs.retain(|job| job.table.is_some() && !job.is_only_audited());
    let ((database, _), stop) = (Database::connect_pair(config).await?, Stop::default());
    let work = async {
        // A mended rule is the usual reason to try again.
        ready.define(config, &database, &stop).await;
        let mut exit = ready.exit;
        for job in &ready.jobs {
            let mut total = Retried::default();
            let ending = retry(job, &database, &stop, &mut total).await;
            let mut row = json!(total);
            row["job"] = json!(job.name);
            console.show(&row, || {
                let Retried { retried, written, outdated, rejected, .. } = total;
                format!(
                    "{}: {retried} retried, {written} written, {outdated} outdated, {rejected} rejected again",
                    job.name
                )
            });
            exit = exit.max(match ending {
                Ok(()) if total.rejected > 0 => Exit::Failed,
                Ok(()) => Exit::Completed,
                Err(error) => Exit::of_error(&error.context(format!("job \"{}\" has rejects left to try", job.name))),
            });
        }
        Ok(exit)
    };
    stop.on_signal(work).await
}

async fn retry(job: &Job, database: &Database, stop: &Stop, total: &mut Retried) -> Result<()> {
    let permit = job.settings.get("permit").map_or("default".into(), |permit| plain(&permit.0));
    loop {
        let attempt = async || {
            let waits_since = Instant::now();
            while !database.acquire_permit(&permit).await? {
                if stop.unless(sleep(Duration::from_millis(50))).await.is_none() || waits_since.elapsed() > PERMIT_WAIT
                {
                    database.release_permit(&permit).await?;
                    bail!(Deferred(stop.reason().map_or(format!("permit \"{permit}\" stayed taken"), String::from)));
                }
            }
            let part = database.retry_rejects(&job.name, total.last_id, AT_ONCE);
            let (part, released) = join(part, database.release_permit(&permit)).await;
            Ok(released.and(part)?)
        };
        let part = database.persisting(stop, attempt).await?;
        if part.last_id.is_none() {
            return Ok(());
        }
        total.retried += part.retried;
        total.written += part.written;
        total.outdated += part.outdated;
        total.rejected += part.rejected;
        total.last_id = part.last_id;
    }
}
