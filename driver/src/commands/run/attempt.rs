//! One attempt at a job that is defined: its partitions, its run, and what is said of that.

use std::time::{Duration, Instant};

use anyhow::Result;
use config::Config;
use config::job::Job;
use futures_util::future::try_join;
use replies::places::OWN_LIST;
use serde_json::{Value, json};

use super::creation::Creator;
use super::summary::conclude;
use super::{Options, Run};
use crate::base::console::Console;
use crate::base::exit::Exit;
use crate::base::stop::Stop;
use crate::commands::preparation::{left_out, record_failure};
use crate::database::{Database, Pair, Pairs};
use crate::source::Fetcher;

#[derive(Clone, Copy)]
pub enum Occasion<'a> {
    Asked {
        options: &'a Options,
        at: Instant,
    },
    /// The database starts the run only if it is due.
    Served {
        every: Duration,
        is_refresh: bool,
        at_once: bool,
    },
}

impl Occasion<'_> {
    fn settings(self) -> Value {
        let spell = |duration: Duration| format!("{}ms", duration.as_millis());
        match self {
            Self::Asked { options, at } => json!({"repair": options.repair, "late_by": spell(at.elapsed())}),
            Self::Served { every, is_refresh, at_once } => {
                json!({"every": spell(every), "refresh": is_refresh, "at_once": at_once})
            }
        }
    }
}

pub struct Attempt<'a> {
    pub config: &'a Config,
    pub occasion: Occasion<'a>,
    pub pairs: &'a Pairs,
    pub signal: &'a Stop,
    pub console: Console,
}

impl Attempt<'_> {
    /// Says why, if it cannot.
    pub async fn connect(&self, job: &Job) -> Result<Pair, Exit> {
        let pair = self.signal.unless(self.pairs.take(self.config)).await.ok_or(Exit::TryLater)?;
        pair.map_err(|error| Exit::of_error(&error.context(format!("job \"{}\" did not start", job.name))))
    }

    fn creator<'r>(&'r self, job: &'r Job, pair: &'r Pair) -> Option<Creator<'r>> {
        let creates = matches!(self.occasion, Occasion::Asked { options, .. } if options.create);
        creates.then_some(Creator { config: self.config, job, pair, console: self.console })
    }

    /// An error has been reported, and has left no finished run.
    pub async fn run(&self, job: &Job) -> Result<Exit, Exit> {
        let pair = self.connect(job).await?;
        // It waits for the job's turn, since the sample may need the rows of the jobs before it.
        if let Some(creator) = self.creator(job, &pair)
            && let Err(error) = creator.define(self.signal).await
        {
            record_failure(&pair.main, job, &error).await;
            return Err(Exit::of_error(&left_out(job, error)));
        }
        let row = async {
            match pair.main.persisting(self.signal, async || self.start(job, &pair).await).await {
                Ok((Some(run), lack)) => run.complete(self.signal, lack).await.map(Some),
                Ok((None, _)) => Ok(None),
                Err(error) => {
                    record_failure(&pair.main, job, &error).await;
                    Err(error)
                }
            }
        };
        let failed =
            |error: anyhow::Error| Exit::of_error(&error.context(format!("job \"{}\" did not finish", job.name)));
        let row = row.await.map_err(failed)?;
        // The user's statements may have left settings or temporary tables in the session.
        if row.as_ref().is_none_or(|row| job.after.is_none() || row["followup"] == "none") {
            self.pairs.put_back(pair);
        }
        row.map_or(Ok(Exit::Completed), |row| conclude(&row, self.console).map_err(failed))
    }

    /// Also gives why the run cannot be called completed.
    async fn start<'r>(&'r self, job: &'r Job, pair: &'r Pair) -> Result<(Option<Run<'r>>, Option<String>)> {
        let (config, Pair { main, side }) = (self.config, pair);
        let refused = |message: &str| config.refused(job, message);
        let (options, is_refresh) = match self.occasion {
            Occasion::Asked { options, .. } => (Some(options), false),
            Occasion::Served { is_refresh, .. } => (None, is_refresh),
        };
        if options.is_some_and(|options| options.full && !options.has_times()) {
            main.reopen(&job.name).await?;
        }
        let shapes = async { Ok(main.shapes(job).await?) };
        let (partitions, mut shapes) = try_join(main.define_partitions(config, job, is_refresh), shapes).await?;
        let creator = self.creator(job, pair);
        shapes.is_open |= creator.is_some();
        if let Some(Options { from, until, full, .. }) = options.filter(|options| options.has_times()) {
            main.reopen_windows(&job.name, [*from, *until], *full).await.map_err(|error| error.blame(refused))?;
        }
        let lack = lack_of_files(job, partitions, main).await?;
        let fetcher = Fetcher::keeping_session(config, job, side, shapes, is_refresh)?;
        let started =
            main.start_run(&job.name, &self.occasion.settings()).await.map_err(|error| error.blame(refused))?;
        let is_alone = options.is_some_and(|options| options.at_once.get() == 1);
        Ok((started.map(|started| Run::new(config, job, pair, fetcher, started, is_alone, creator)), lack))
    }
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
