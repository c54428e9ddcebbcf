//! `pg-intake run`.

pub mod attempt;
mod batch;
mod cases;
mod claims;
mod creation;
mod followup;
mod line;
mod partition;
mod places;
mod progress;
mod summary;
mod turns;

use std::cell::Cell;
use std::num::NonZero;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use config::Config;
use config::job::Job;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use jiff::civil::DateTime;
use serde_json::Value;

use self::attempt::{Attempt, Occasion};
use self::batch::Batch;
use self::claims::Claims;
use self::creation::Creator;
use self::places::Places;
use self::progress::Progress;
use self::turns::Turns;
use super::guard::Prober;
use super::order;
use super::preparation::Ready;
use crate::base::console::Console;
use crate::base::exit::Exit;
use crate::base::stop::Stop;
use crate::base::worker;
use crate::database::{self, Database, Outcome, Pair, Pairs};
use crate::source::Fetcher;
use crate::source::http::Gate;

#[derive(clap::Args)]
pub struct Options {
    /// The jobs to run [default: all]
    #[arg(value_name = "JOB")]
    jobs: Vec<String>,
    /// How many jobs run at once
    #[arg(long = "jobs", id = "at_once", value_name = "N", default_value = "1")]
    at_once: NonZero<u8>,
    /// Make the tables and columns that are missing, and print their SQL
    #[arg(long)]
    create: bool,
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

impl Options {
    fn has_times(&self) -> bool {
        self.from.or(self.until).is_some()
    }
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
    if options.has_times() {
        let without = Vec::from_iter(jobs.extract_if(.., |job| job.windows.is_none()));
        if let Some(job) = without.first().filter(|_| !options.jobs.is_empty() || jobs.is_empty()) {
            bail!(config.refused(job, "--from and --until choose among windows, and it has none"));
        }
    }
    config.prepare_guard()?;
    let (mut ready, at) = (Ready::in_environment(config, jobs), Instant::now());
    if ready.jobs.is_empty() {
        if let Ok(database) = Database::connect(config).await {
            ready.record_failures(&database).await;
        }
        return Ok(ready.exit);
    }
    let (signal, pairs) = (Stop::default(), Pairs::default());
    let work = async {
        let Some(pair) = signal.unless(pairs.take(config)).await.transpose()? else { return Ok(Exit::TryLater) };
        if !options.create {
            ready.define(config, &pair.main, &signal).await;
        }
        ready.record_failures(&pair.main).await;
        let mut awaited = order::awaited(&ready.jobs, &pair.main).await;
        for (job, others) in awaited.iter_mut().enumerate().filter(|_| !options.jobs.is_empty()) {
            // The order in which they were named stands.
            others.retain(|&other| other < job);
        }
        pairs.put_back(pair);
        let attempt =
            Attempt { config, occasion: Occasion::Asked { options, at }, pairs: &pairs, signal: &signal, console };
        Ok(ready.exit.max(run_all(&ready.jobs, &awaited, options.at_once, &attempt).await))
    };
    signal.on_signal(work).await
}

/// Gives the worst exit status.
async fn run_all(jobs: &[&Job], awaited: &[Vec<usize>], most: NonZero<u8>, attempt: &Attempt<'_>) -> Exit {
    let (mut waiting, mut has_ended) = (Vec::from_iter(0..jobs.len()), vec![false; jobs.len()]);
    let (mut going_on, mut worst) = (FuturesUnordered::new(), Exit::Completed);
    loop {
        while going_on.len() < most.get().into()
            && attempt.signal.reason().is_none()
            && let Some(next) = waiting.iter().position(|&job| awaited[job].iter().all(|&other| has_ended[other]))
        {
            let job = waiting.remove(next);
            going_on.push(async move { (job, attempt.run(jobs[job]).await) });
        }
        let Some((job, Ok(exit) | Err(exit))) = going_on.next().await else { break };
        (has_ended[job], worst) = (true, worst.max(exit));
    }
    if waiting.is_empty() { worst } else { worst.max(Exit::TryLater) }
}

struct Run<'a> {
    id: i64,
    config: &'a Config,
    job: &'a Job,
    main: &'a Database,
    side: &'a Database,
    fetcher: Fetcher<'a>,
    creator: Option<Creator<'a>>,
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
    /// Only a run that is alone draws its progress.
    fn new(
        config: &'a Config,
        job: &'a Job,
        Pair { main, side }: &'a Pair,
        fetcher: Fetcher<'a>,
        (id, first_beat): (i64, Duration),
        is_alone: bool,
        creator: Option<Creator<'a>>,
    ) -> Self {
        Self {
            id,
            config,
            job,
            main,
            side,
            fetcher,
            creator,
            first_beat,
            turns: Turns::default(),
            has_found_page_zero: false.into(),
            claims: Claims::default(),
            places: Places::new(config.concurrency(job)),
            batch: Batch::default(),
            gate: Gate::default(),
            stop: Stop::default(),
            progress: Progress::new(&job.name, is_alone),
        }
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
