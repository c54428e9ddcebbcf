//! `pg-intake retry`: writes rejected records again. It asks no source.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;

use super::preparation::Ready;
use crate::base::console::{Console, plain};
use crate::base::exit::Exit;
use crate::base::stop::{Stop, backoff};
use crate::config::Config;
use crate::config::job::Job;
use crate::database::{Database, LOCK_RETRIES, Retried};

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
                Ok(Exit::Completed) if total.rejected > 0 => Exit::Failed,
                Ok(exit) => exit,
                Err(error) => Exit::of_error(&error.context(format!("job \"{}\" did not finish", job.name))),
            });
        }
        Ok(exit)
    };
    stop.on_signal(work).await
}

async fn retry(job: &Job, database: &Database, stop: &Stop, total: &mut Retried) -> Result<Exit> {
    let permit = job.settings.get("permit").map_or("default".into(), |permit| plain(&permit.0));
    let (mut retries, mut waits_since) = (0, Instant::now());
    while stop.reason().is_none() && waits_since.elapsed() < PERMIT_WAIT {
        if !database.acquire_permit(&permit).await? {
            stop.sleep(Duration::from_millis(50)).await;
            continue;
        }
        let part = database.retry_rejects(&job.name, total.last_id, AT_ONCE, stop).await;
        database.release_permit(&permit).await?;
        match part {
            Ok(part) if part.last_id.is_none() => return Ok(Exit::Completed),
            Ok(part) => {
                total.retried += part.retried;
                total.written += part.written;
                total.outdated += part.outdated;
                total.rejected += part.rejected;
                (total.last_id, retries) = (part.last_id, 0);
            }
            Err(error) if error.is_cancel() && stop.reason().is_some() => {}
            Err(error) if error.is_contention() && retries < LOCK_RETRIES => {
                stop.sleep(backoff(Duration::from_millis(200), retries)).await;
                retries += 1;
            }
            Err(error) => return Err(error.into()),
        }
        waits_since = Instant::now();
    }
    database.release_permit(&permit).await?;
    let reason = stop.reason().map_or(format!("permit \"{permit}\" stayed taken"), String::from);
    crate::base::console::warn(&format!("job \"{}\" has rejects left to try: {reason}", job.name));
    Ok(Exit::TryLater)
}
