//! `pg-intake preview`: a few pages, and what would become of them.

mod describe;
mod paging;
mod relay;
mod sample;
mod suggest;

use std::num::NonZero;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use self::sample::{Sample, Sampler};
use self::suggest::Suggestions;
use crate::base::console::{self, Console};
use crate::base::exit::Exit;
use crate::base::secrets::scrub;
use crate::config::Config;
use crate::config::amendment::Amendment;
use crate::config::job::{Job, Output};
use crate::config::template::Variables;
use crate::database::Database;
use crate::source::Halt;
use crate::source::reply::Records;

/// One page says too little of types and keys.
const PAGES_TO_PROPOSE: u16 = 3;

#[derive(clap::Args)]
pub struct Options {
    /// A job, or a URL to propose one for
    job: String,
    /// How many pages to read [default: 3 to propose a table, and else 1]
    #[arg(long, value_name = "N")]
    pages: Option<NonZero<u16>>,
}

impl Options {
    pub fn is_url(&self) -> bool {
        ["http://", "https://"].iter().any(|scheme| self.job.starts_with(scheme))
    }
}

pub async fn command(config: &Config, options: &Options, console: Console) -> Result<Exit> {
    let (name, new_job) = match options.is_url() {
        true => suggest::job_for(config, &options.job)?,
        false => (options.job.clone(), Amendment::default()),
    };
    let amended = options.is_url().then(|| config.amended(&name, &new_job)).transpose()?;
    let config = amended.as_ref().unwrap_or(config);
    let job = config.job(&name)?;
    if job.table.is_none() {
        bail!(config.refused(job, "it only follows other jobs, and has no page to preview"));
    }
    config.prepare_job(job)?;
    let database = Database::connect(config).await?;
    let variables = database.first_partition(job).await.map_err(|error| config.refused(job, &error.to_string()))?;
    let sampler = Sampler::new(config, job, &database, variables.context("the job has no partition yet")?).await?;
    let preview = Preview { config, job, database: &database, sampler, new_job, console };
    match preview.show(options.pages).await {
        Ok(exit) => Ok(exit),
        Err(Halt::Failed(failure)) => bail!(failure.detail),
        Err(Halt::Fatal(error)) => Err(error),
        Err(Halt::Stopped) => Ok(Exit::TryLater),
        Err(Halt::Refused(reason)) => {
            console::warn(&format!("error: {reason}"));
            Ok(Exit::TryLater)
        }
    }
}

struct Preview<'a> {
    config: &'a Config,
    job: &'a Job,
    database: &'a Database,
    sampler: Sampler<'a>,
    /// The keys of a job that was made from a URL.
    new_job: Amendment,
    console: Console,
}

impl Preview<'_> {
    async fn show(&self, pages: Option<NonZero<u16>>) -> Result<Exit, Halt> {
        if let Some(reason) = self.database.block_on(&self.job.source_name()).await? {
            return Err(Halt::Refused(reason));
        }
        let mut has_tables = true;
        for output in self.job.outputs() {
            has_tables &= self.database.has_table(output.table.unwrap_or_default()).await?;
        }
        let pages = pages.map_or(if has_tables { 1 } else { PAGES_TO_PROPOSE }, NonZero::get);
        let (own, suggestions) = self.sampler.read(self.config, self.job, pages, Suggestions::of).await?;
        let Some((amendment, sample)) = self.try_out(&suggestions, pages).await? else {
            return self.print(&own?, &Amendment::default()).await.map(|()| Exit::Completed);
        };
        // A job that says nothing of its reply yet is not wrong, only unfinished.
        let is_wrong = own.is_err() && (self.job.reply.records.is_some() || self.job.reply.format.is_some());
        match own {
            Err(failure) if is_wrong => console::warn(&format!("error: as the job stands, {}", failure.detail)),
            Ok(own) if self.new_job.is_empty() => {
                own.warnings().for_each(|warning| warn(&format!("as the job stands, {warning}")))
            }
            _ => {}
        }
        self.print(&sample, &amendment).await?;
        Ok(if is_wrong { Exit::Failed } else { Exit::Completed })
    }

    /// The first of the suggestions under which the source can be read.
    async fn try_out(&self, suggestions: &Suggestions, pages: u16) -> Result<Option<(Amendment, Sample)>, Halt> {
        for guess in suggestions.guesses() {
            let Ok(config) = self.config.amended(&self.job.name, &guess.amendment) else { continue };
            let job = config.job(&self.job.name).expect("just amended");
            let pages = if guess.must_turn_page { pages.max(2) } else { pages };
            match self.sampler.read(&config, job, pages, |_, _| ()).await {
                Ok((Ok(sample), ())) if guess.is_borne_out(&sample) => return Ok(Some((guess.amendment, sample))),
                Ok(_) | Err(Halt::Failed(_)) => {}
                Err(halt) => return Err(halt),
            }
        }
        Ok(None)
    }

    async fn print(&self, sample: &Sample, amendment: &Amendment) -> Result<(), Halt> {
        let amended = self.config.amended(&self.job.name, amendment).map_err(|error| Halt::Fatal(error.into()))?;
        let job = amended.job(&self.job.name).expect("just amended");
        let lists = std::iter::once(&sample.page.records).chain(&sample.page.also);
        for (place, (output, records)) in job.outputs().zip(lists).enumerate() {
            let result = self.preview_or_propose(&output, records, &sample.variables).await;
            let mut result =
                result.map_err(|error| Halt::Fatal(self.config.refused(self.job, &error.to_string()).into()))?;
            (result["table"], result["pages"]) = (output.table.into(), sample.pages.into());
            result["total"] = sample.total.filter(|_| place == 0).into();
            result["replace"] = output.settings["replace"].clone();
            let lines = self.new_job.clone().and(amendment).lines();
            let heading = (!self.new_job.is_empty()).then(|| format!("[jobs.{}]", job.name));
            result["suggested"] = heading.iter().chain(&lines).filter(|_| place == 0).map(|line| scrub(line)).collect();
            self.console.show_hiding(&|text| sample.mask.hide(text).0, &result, || describe::describe(&result));
            console::rows(&result["warnings"]).iter().for_each(|warning| warn(&console::plain(warning)));
        }
        sample.warnings().for_each(|warning| warn(&warning));
        Ok(())
    }

    async fn preview_or_propose(
        &self,
        output: &Output<'_>,
        records: &Records,
        variables: &Variables,
    ) -> crate::database::Result<Value> {
        if self.database.has_table(output.table.unwrap_or_default()).await? {
            return self.database.preview(output, &records.text, variables).await;
        }
        let proposal = if records.count > 0 {
            Some(self.database.suggest_table(output, &records.text, variables).await?)
        } else {
            None
        };
        Ok(json!({"received": records.count, "create_table": proposal}))
    }
}

fn warn(warning: &str) {
    console::warn(&format!("warning: {warning}"));
}
