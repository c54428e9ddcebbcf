//! `pg-intake run`.

mod batch;
mod cases;
mod claims;
mod followup;
mod partition;
mod places;
mod progress;
mod turns;

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use config::Config;
use config::job::Job;
use config::values::plain;
use futures_util::future::try_join;
use jiff::civil::DateTime;
use readers::shapes::Shapes;
use replies::places::OWN_LIST;
use serde::Deserialize;
use serde_json::Value;

use self::batch::Batch;
use self::claims::Claims;
use self::places::Places;
use self::progress::Progress;
use self::turns::Turns;
use super::guard::Prober;
use super::preparation::{Ready, record_failure};
use crate::base::console::Console;
use crate::base::exit::Exit;
use crate::base::stop::Stop;
use crate::base::worker;
use crate::database::{self, Database, Outcome};
use crate::source::Fetcher;
use crate::source::http::Gate;

#[derive(clap::Args)]
pub struct Options {
    /// The jobs to run, one after another [default: all]
    #[arg(value_name = "JOB")]
    jobs: Vec<String>,
    /// Forget the checkpoints, and read everything again
    #[arg(long)]
    full: bool,
    /// Read again only the partitions in which an audit found loss, worst first
    #[arg(long, conflicts_with = "full")]
    repair: bool,
    /// Read again the windows from this date on, in the job's time zone
    #[arg(long, value_name = "DATE", conflicts_with = "repair")]
    from: Option<DateTime>,
    /// Read again the windows before this date
    #[arg(long, value_name = "DATE", conflicts_with = "repair")]
    until: Option<DateTime>,
}

pub async fn command(config: &Config, options: &Options, console: Console) -> Result<Exit> {
    let mut jobs = config.select(&options.jobs)?;
    let can_run = |job: &&Job| !job.is_only_audited();
    if let Some(job) =
        jobs.iter().find(|job| !can_run(job)).filter(|_| !options.jobs.is_empty() || !jobs.iter().any(can_run))
    {
        bail!(config.refused(job, "it has audit.only, so another crawler fills its table"));
    }
    jobs.retain(can_run);
    let has_times = options.from.or(options.until).is_some();
    if has_times {
        let without = Vec::from_iter(jobs.extract_if(.., |job| job.windows.is_none()));
        if let Some(job) = without.first().filter(|_| !options.jobs.is_empty() || jobs.is_empty()) {
            bail!(config.refused(job, "--from and --until choose among windows, and it has none"));
        }
    }
    config.prepare_guard()?;
    let (mut ready, started) = (Ready::in_environment(config, jobs), Instant::now());
    if ready.jobs.is_empty() {
        if let Ok(database) = Database::connect(config).await {
            ready.record_failures(&database).await;
        }
        return Ok(ready.exit);
    }
    let signal = Stop::default();
    let work = async {
        let Some(connected) = signal.unless(Database::connect_pair(config)).await else { return Ok(Exit::TryLater) };
        let (main, side) = connected?;
        ready.define(config, &main, &signal).await;
        ready.record_failures(&main).await;
        let mut exit = ready.exit;
        for job in &ready.jobs {
            if signal.reason().is_some() {
                return Ok(exit.max(Exit::TryLater));
            }
            let start = async || {
                if options.full && !has_times {
                    main.reopen(&job.name).await?;
                }
                let (partitions, shapes) =
                    try_join(main.define_partitions(config, job), async { Ok(main.shapes(job).await?) }).await?;
                if has_times {
                    let reopened = main.reopen_windows(&job.name, [options.from, options.until], options.full).await;
                    reopened.map_err(|error| error.blame(|message| config.refused(job, message)))?;
                }
                let lack = lack_of_files(job, partitions, &main).await?;
                anyhow::Ok((Run::start(config, job, shapes, options.repair, started, &main, &side).await?, lack))
            };
            let row = async {
                match main.persisting(&signal, start).await {
                    Ok((run, lack)) => run.complete(&signal, lack).await,
                    Err(error) => {
                        record_failure(&main, job, &error).await;
                        Err(error)
                    }
                }
            };
            exit = exit.max(match row.await {
                Ok(row) => conclude(&row, console)?,
                Err(error) => Exit::of_error(&error.context(format!("job \"{}\" did not finish", job.name))),
            });
        }
        Ok(exit)
    };
    signal.on_signal(work).await
}

/// A folder may be empty for a while, but a pattern that has never matched is more likely wrong.
async fn lack_of_files(job: &Job, partitions: Option<u64>, database: &Database) -> Result<Option<String>> {
    let Some(pattern) = job.request.file.as_ref().filter(|_| partitions == Some(0)).map(|it| &it.source) else {
        return Ok(None);
    };
    let is_ignored = job.paging.ignored().iter().any(|it| it == "request.file" || it == pattern);
    let mend = r#"correct it, or if it is right write paging.ignore = ["request.file"]"#;
    let is_proven = is_ignored || database.has_found(&job.name, OWN_LIST).await?;
    Ok((!is_proven).then(|| format!("request.file has never found anything at {pattern}; {mend}")))
}

fn conclude(row: &Value, console: Console) -> Result<Exit> {
    console.show(row, || {
        let counts = [
            "pages",
            "fetched",
            "inserted",
            "updated",
            "unchanged",
            "outdated",
            "duplicates",
            "rejected",
            "skipped",
            "deleted",
            "masked",
            "pending",
        ];
        let shown = counts.into_iter().enumerate().filter(|(place, name)| *place < 5 || row[name] != 0);
        let counts: Vec<_> = shown.map(|(_, name)| format!("{} {name}", row[name])).collect();
        let mut text =
            format!("{}: {} (run {}): {}", plain(&row["job"]), plain(&row["outcome"]), row["id"], counts.join(", "));
        let unknown: Vec<_> = row["unknown_fields"].as_array().into_iter().flatten().map(plain).collect();
        let followup =
            if row["followup"] == "none" { String::new() } else { plain(&row["followup"]).replace('_', " ") };
        let unknown = secrets::excerpt(&unknown.join(", "), 300);
        for (label, note) in
            [("reason", plain(&row["reason"])), ("follow-up", followup), ("fields with no column", unknown)]
        {
            if !note.is_empty() {
                text += &format!("\n  {label}: {note}");
            }
        }
        for table in crate::base::console::rows(&row["tables"]) {
            let counts = ["inserted", "updated", "unchanged", "rejected", "skipped", "deleted"].into_iter().enumerate();
            let shown = counts.filter(|(place, name)| *place < 3 || table[name] != 0);
            let counts: Vec<_> = shown.map(|(_, name)| format!("{} {name}", table[name])).collect();
            text += &format!("\n  {}: {}", plain(&table["target"]), counts.join(", "));
        }
        for warning in crate::base::console::rows(&row["warnings"]) {
            text += &format!("\n  warning: {}", plain(warning));
        }
        text
    });
    Ok(match Outcome::deserialize(&row["outcome"])? {
        Outcome::Completed => Exit::Completed,
        Outcome::Deferred | Outcome::Stopped => Exit::TryLater,
        Outcome::Incomplete | Outcome::Failed => Exit::Failed,
    })
}

struct Run<'a> {
    id: i64,
    config: &'a Config,
    job: &'a Job,
    /// Holds the run's locks and writes its pages.
    main: &'a Database,
    /// Stays free for probes and request slots while a page is written.
    side: &'a Database,
    fetcher: Fetcher<'a>,
    first_beat: Duration,
    turns: Turns,
    has_found_page_zero: Cell<bool>,
    claims: Claims,
    places: Places,
    batch: Batch,
    gate: Gate,
    stop: Stop,
    progress: Progress,
}

impl<'a> Run<'a> {
    async fn start(
        config: &'a Config,
        job: &'a Job,
        shapes: Shapes,
        repair: bool,
        driver_started: Instant,
        main: &'a Database,
        side: &'a Database,
    ) -> Result<Self> {
        let fetcher = Fetcher::new(config, job, side, shapes)?;
        let (id, first_beat) = main
            .start_run(&job.name, repair, driver_started.elapsed())
            .await
            .map_err(|error| error.blame(|message| config.refused(job, message)))?;
        Ok(Self {
            id,
            config,
            job,
            main,
            side,
            fetcher,
            first_beat,
            turns: Turns::default(),
            has_found_page_zero: false.into(),
            claims: Claims::default(),
            places: Places::new(config.concurrency(job)),
            batch: Batch::default(),
            gate: Gate::default(),
            stop: Stop::default(),
            progress: Progress::new(&job.name),
        })
    }

    /// Gives the finished run's row. `lack` is why it cannot be called completed.
    async fn complete(self, signal: &Stop, lack: Option<String>) -> Result<Value> {
        let forward_signal = async {
            self.stop.request(signal.requested().await);
            std::future::pending().await
        };
        let result = tokio::select! {
            result = self.work() => result,
            error = self.keep_lease() => Err(error.into()),
            never = forward_signal => never,
        };
        let failure = result.as_ref().err().map(|error| format!("{error:#}"));
        let stop = self.stop.reason().or(self.fetcher.refusal()).filter(|_| !matches!(result, Ok(true)));
        let ending = failure
            .as_deref()
            .map(|reason| (Outcome::Failed, reason))
            .or(stop.map(|reason| (Outcome::Stopped, reason)))
            .or(lack.as_deref().map(|reason| (Outcome::Incomplete, reason)));
        self.main.finish_run(self.job, self.id, ending).await.map_err(|error| result.err().unwrap_or(error.into()))
    }

    /// A driver that freezes stops calling, and the server then frees what it holds.
    fn keep_lease(&self) -> impl Future<Output = database::Error> {
        let (main, run, mut wait) = (self.main.clone(), self.id, self.first_beat);
        worker::run(async move {
            loop {
                tokio::time::sleep(wait).await;
                match main.heartbeat(run).await {
                    Ok(next) => wait = next,
                    Err(error) => return error,
                }
            }
        })
    }

    /// Says whether it got to the end.
    async fn work(&self) -> Result<bool> {
        if !self.await_turn(|| self.main.try_turn(self.id)).await? {
            return Ok(false);
        }
        let prober = Prober::new(&self.config.guard, self.side, Some(self.id), &self.stop)?;
        self.stop.unless(prober.preflight()).await.transpose()?;
        let mut collect = std::pin::pin!(async {
            Ok(self.collect_partitions().await? && self.retire().await? && self.follow_up().await?)
        });
        tokio::select! {
            done = &mut collect => done,
            error = prober.watch() => {
                // The run must not go on without its guard. Its current statement has to end first, so that is awaited.
                self.stop.request("the guard failed");
                collect.await.and(Err(error.into()))
            }
        }
    }
}
