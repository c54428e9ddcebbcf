//! `pg-intake audit`.

use anyhow::{Result, bail};
use config::BadConfig;
use config::Config;
use config::job::Job;
use config::reply::Class;
use config::values::plain;
use futures_util::{StreamExt, stream};
use replies::Page;
use replies::paging::Step;
use replies::{Failure, Kind};
use serde_json::{Value, json};

use super::guard::Prober;
use super::preparation::Ready;
use crate::base::console::Console;
use crate::base::exit::Exit;
use crate::base::stop::Stop;
use crate::database::{Auditable, Database};
use crate::source::pages::Pages;
use crate::source::{Fetcher, Halt};

pub async fn command(config: &Config, names: &[String], console: Console) -> Result<Exit> {
    let mut jobs = config.select(names)?;
    jobs.retain(|job| job.audit.is_some() || !names.is_empty());
    if jobs.is_empty() {
        bail!(BadConfig("no job has a [jobs.NAME.audit]; add one, or name a job to audit its whole list".into()));
    } else if let Some(job) = jobs.iter().find(|job| job.table.is_none() || job.each_case.is_some()) {
        bail!(config.refused(job, "it has no list to audit"));
    }
    config.prepare_guard()?;
    let Ready { jobs, mut exit, .. } = Ready::in_environment(config, jobs);
    if jobs.is_empty() {
        return Ok(exit);
    }
    let (database, stop) = (Database::connect(config).await?, Stop::default());
    let prober = Prober::new(&config.guard, &database, None, &stop)?;
    let audit_all = async {
        for job in jobs {
            exit = exit
                .max(audit_job(config, job, &database, console).await.unwrap_or_else(|error| Exit::of_error(&error)));
        }
        Ok(exit)
    };
    let guarded = async {
        stop.unless(prober.preflight()).await.transpose()?;
        let exit = tokio::select! {
            exit = stop.unless(audit_all) => exit,
            error = prober.watch() => return Err(error.into()),
        };
        exit.unwrap_or_else(|| {
            let row = json!({"audited": false, "reason": stop.reason()});
            console.show(&row, || format!("deferred: {}", plain(&row["reason"])));
            Ok(Exit::TryLater)
        })
    };
    stop.on_signal(guarded).await
}

async fn audit_job(config: &Config, job: &Job, database: &Database, console: Console) -> Result<Exit> {
    let define = async || {
        for defined in config.jobs().filter(|other| job.needs(other)).chain([job]) {
            database.define_job(config, defined).await?;
        }
        database.define_partitions(config, job, false).await
    };
    database.persisting(&Stop::default(), define).await?;
    database
        .rehearse(database.try_audit(job))
        .await?
        .map_err(|error| error.blame(|message| config.refused(job, message)))?;
    let (fetcher, partitions) = (
        Fetcher::new(config, job, database, database.shapes(job).await?)?,
        database.partitions_to_audit(&job.name).await?,
    );
    let audit = async |auditable: &Auditable| {
        let mut result = audit_partition(job, &fetcher, database, auditable).await;
        if let Err(Halt::Failed(failure)) = &result
            && let Err(error) = database.record_audit_failure(&job.name, &auditable.partition, failure).await
        {
            result = Err(Halt::Fatal(error.into()));
        }
        (auditable.partition.clone(), result)
    };
    let (mut audits, mut exit) =
        (stream::iter(&partitions).map(&audit).buffer_unordered(config.concurrency(job)), Exit::Completed);
    while let Some((partition, result)) = audits.next().await {
        let (mut row, ending) = match result {
            Ok(counts) if counts["unlisted"] == 0 => (counts, Exit::Completed),
            Ok(counts) => (counts, Exit::Failed),
            Err(Halt::Failed(failure)) => (json!({"reason": failure.detail}), Exit::Failed),
            Err(Halt::Refused(reason)) => (json!({"reason": reason}), Exit::TryLater),
            Err(Halt::Stopped) => return Ok(Exit::TryLater),
            Err(Halt::Fatal(error)) => return Err(error),
        };
        (row["job"], row["partition"], row["audited"]) =
            (json!(job.name), json!(partition), json!(ending == Exit::Completed));
        console.show(&row, || describe(&row));
        exit = exit.max(ending);
        if ending == Exit::TryLater {
            break;
        }
    }
    Ok(exit)
}

async fn audit_partition(
    job: &Job,
    fetcher: &Fetcher<'_>,
    database: &Database,
    auditable: &Auditable,
) -> Result<Value, Halt> {
    let record = async |listed: &Page, depth| {
        database.record_audit(&job.name, &auditable.partition, listed, depth).await.map_err(|error| {
            if error.is_refusal() { Failure::new(Kind::Reply, error.to_string()).into() } else { Halt::from(error) }
        })
    };
    let (first, depth) = list(job, fetcher, auditable, &[Step::More]).await?;
    let counts = record(&first, depth).await?;
    if counts["unlisted"].as_u64().is_none_or(|unlisted| unlisted == 0) {
        return Ok(counts);
    }
    // Keys that one listing missed may be in another, or past the total.
    let (mut pooled, depth) = list(job, fetcher, auditable, &[Step::More, Step::AtTotal]).await?;
    pooled.records.append(&first.records);
    record(&pooled, depth).await
}

/// Reads on while the step is one of `onward`. The page has all the records, and a total if it is the whole list.
async fn list(job: &Job, fetcher: &Fetcher<'_>, auditable: &Auditable, onward: &[Step]) -> Result<(Page, i32), Halt> {
    let wanted = job.audit.as_ref().and_then(|audit| audit.pages).map_or(i32::MAX, |pages| pages.get().into());
    let mut pages = Pages::start(job, fetcher, auditable.variables.clone());
    let (mut listed, mut depth) = (pages.next().await?, 1);
    if listed.class == Class::Absent {
        return Err(Failure::new(Kind::Reply, listed.description).into());
    }
    while onward.contains(&listed.step) && depth < wanted {
        let is_past_total = pages.reader.pager.is_past_total();
        let page = pages.next_or_end().await?;
        // The keys that the source counts and has not listed may be on the page that was not answered.
        if is_past_total && !page.records.is_list {
            return Err(Failure::new(Kind::Network, page.description).into());
        }
        listed.append(page, job.reply.max_size())?;
        depth += 1;
    }
    if let Step::Broken(problem) = &listed.step {
        return Err(Failure::new(Kind::Paging, problem).into());
    }
    listed.total = listed.total.filter(|_| listed.step != Step::More);
    Ok((listed, depth))
}

fn describe(row: &Value) -> String {
    let counts = ["listed", "missing", "unpublished", "unreadable", "unlisted"]
        .into_iter()
        .filter(|&name| !["unreadable", "unlisted"].contains(&name) || row[name] != 0);
    let counts: Vec<_> = counts.map(|name| format!("{} {name}", row[name])).collect();
    let result = row["reason"].as_str().map_or(counts.join(", "), |reason| format!("no audit: {reason}"));
    format!("{} {}: {result}", plain(&row["job"]), plain(&row["partition"]))
}
