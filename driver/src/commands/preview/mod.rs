//! `pg-intake preview`: a few pages, and what would become of them.

mod describe;
mod sample;
mod tables;

use std::cell::RefCell;
use std::num::NonZero;

use anyhow::{Result, bail};
use config::BadConfig;
use config::Config;
use config::amendment::Amendment;
use config::children::Child;
use config::job::Job;
use replies::suggestions::{self, Suggestions};
use secrets::scrub;
use serde_json::json;

use self::sample::{Sample, Sampler};
use self::tables::Printed;
use super::preparation::Ready;
use crate::base::console::{self, Console};
use crate::base::exit::Exit;
use crate::base::stop::Stop;
use crate::database::{self, Database};
use crate::source::Halt;

/// One page says too little of types and keys.
const PAGES_TO_PROPOSE: u16 = 3;

#[derive(clap::Args)]
pub struct Options {
    /// The jobs [default: all], or one URL to propose a job for
    #[arg(value_name = "JOB")]
    jobs: Vec<String>,
    /// How many pages to read [default: 3 to propose a table, and else 1]
    #[arg(long, value_name = "N")]
    pages: Option<NonZero<u16>>,
    /// Print only the CREATE TABLE and ALTER TABLE ... ADD COLUMN that the tables need
    #[arg(long)]
    sql: bool,
}

impl Options {
    pub fn is_url(&self) -> bool {
        matches!(&self.jobs[..], [only] if ["http://", "https://"].iter().any(|scheme| only.starts_with(scheme)))
    }
}

pub async fn command(config: &Config, options: &Options, console: Console) -> Result<Exit> {
    let (names, new_job) = match options.is_url() {
        true => suggestions::job_for(config, &options.jobs[0]).map(|(name, keys)| (vec![name], keys))?,
        false => (options.jobs.clone(), Amendment::default()),
    };
    let amended = options.is_url().then(|| config.amended(&names[0], &new_job)).transpose()?;
    let config = amended.as_ref().unwrap_or(config);
    let mut jobs = config.select(&names)?;
    if let Some(job) = jobs.iter().find(|job| job.table.is_none() && !names.is_empty()) {
        bail!(config.refused(job, "it only follows other jobs, and has no page to preview"));
    }
    jobs.retain(|job| job.table.is_some());
    let Ready { jobs, mut exit, .. } = Ready::in_environment(config, jobs);
    if jobs.is_empty() {
        return Ok(exit);
    }
    let (database, stop, printed) = (Database::connect(config).await?, Stop::default(), RefCell::default());
    let all = async {
        for &job in &jobs {
            let result = async {
                let partitions = database.first_partitions(config, job).await?;
                anyhow::ensure!(!partitions.is_empty(), "the job has no partition yet");
                let (sampler, new_job) = (Sampler::new(config, job, &database, partitions).await?, &new_job);
                let mut preview =
                    Preview { config, job, database: &database, sampler, new_job, options, console, printed: &printed };
                match preview.show().await {
                    Ok(exit) => Ok(exit),
                    Err(Halt::Failed(failure)) => bail!(failure.detail),
                    Err(Halt::Fatal(error)) => Err(error),
                    Err(Halt::Stopped) => Ok(Exit::TryLater),
                    Err(Halt::Refused(reason)) => {
                        console::warn(&format!("error: {reason}"));
                        Ok(Exit::TryLater)
                    }
                }
            };
            let named = |error: anyhow::Error| match jobs.len() > 1 && !error.is::<BadConfig>() {
                true => error.context(format!("job \"{}\"", job.name)),
                false => error,
            };
            exit = exit.max(result.await.unwrap_or_else(|error| Exit::of_error(&named(error))));
        }
        exit
    };
    stop.on_signal(async { Ok(stop.unless(all).await.unwrap_or(Exit::TryLater)) }).await
}

struct Preview<'a> {
    config: &'a Config,
    job: &'a Job,
    database: &'a Database,
    sampler: Sampler<'a>,
    /// The keys of a job that was made from a URL.
    new_job: &'a Amendment,
    options: &'a Options,
    console: Console,
    printed: &'a RefCell<Printed>,
}

impl Preview<'_> {
    async fn show(&mut self) -> Result<Exit, Halt> {
        if let Some(reason) = self.database.block_on(&self.job.source_name()).await? {
            return Err(Halt::Refused(reason));
        }
        let mut proposes = self.options.sql;
        for output in self.job.outputs().chain(self.job.children.iter().map(Child::output)) {
            proposes |= !self.database.has_table(output.table.unwrap_or_default()).await?;
        }
        let pages = self.options.pages.map_or(if proposes { PAGES_TO_PROPOSE } else { 1 }, NonZero::get);
        let (own, suggestions) = loop {
            let (own, suggestions) = self.sampler.read(self.config, self.job, pages, Suggestions::of).await?;
            let is_empty = own.as_ref().is_ok_and(|sample| sample.page.records.count == 0);
            if !(proposes && is_empty && self.sampler.pass_over_partition()) {
                break (own, suggestions);
            }
        };
        let Some((amendment, sample)) = self.try_out(&suggestions, pages).await? else {
            return self.print(own?, &Amendment::default(), proposes).await.map(|()| Exit::Completed);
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
        self.print(sample, &amendment, proposes).await?;
        Ok(if is_wrong { Exit::Failed } else { Exit::Completed })
    }

    /// The first of the suggestions under which the source can be read.
    async fn try_out(&self, suggestions: &Suggestions, pages: u16) -> Result<Option<(Amendment, Sample)>, Halt> {
        for guess in suggestions.guesses() {
            let Ok(config) = self.config.amended(&self.job.name, &guess.amendment) else { continue };
            let job = config.job(&self.job.name).expect("just amended");
            let pages = if guess.must_turn_page { pages.max(2) } else { pages };
            match self.sampler.read(&config, job, pages, |_, _| ()).await {
                Ok((Ok(sample), ())) if sample.bears_out(&guess) => return Ok(Some((guess.amendment, sample))),
                Ok(_) | Err(Halt::Failed(_)) => {}
                Err(halt) => return Err(halt),
            }
        }
        Ok(None)
    }

    async fn print(&self, mut sample: Sample, amendment: &Amendment, proposes: bool) -> Result<(), Halt> {
        let amended = self.config.amended(&self.job.name, amendment).map_err(|error| Halt::Fatal(error.into()))?;
        let job = amended.job(&self.job.name).expect("just amended");
        if proposes {
            self.sampler.add_files(&amended, job, &mut sample).await?;
        }
        let refused = |error: database::Error| Halt::Fatal(self.config.refused(self.job, &error.to_string()).into());
        let heading = (!self.new_job.is_empty()).then(|| format!("[jobs.{}]", job.name));
        let lines = self.new_job.clone().and(amendment).lines();
        let suggested: Vec<_> = heading.iter().chain(&lines).map(|line| scrub(line)).collect();
        let hide = |text: &str| sample.mask.hide(text).0;
        let (lists, mut all) = (sample.page.lists(), Vec::new());
        for (place, (output, records)) in job.outputs().zip(lists).enumerate() {
            let children = job.children_below(place.checked_sub(1).map(|also| job.also[also].name()));
            let tables = tables::suggest(self.database, job, &output, &children, records, &sample, place)
                .await
                .map_err(refused)?;
            if !self.options.sql {
                let mut result = match tables[0].present {
                    true => self.database.preview(&output, &records.text, &sample.variables).await.map_err(refused)?,
                    false => json!({"received": records.count, "create_table": tables::creation(&tables)}),
                };
                (result["table"], result["pages"]) = (output.table.into(), sample.pages.into());
                result["total"] = sample.total.filter(|_| place == 0).into();
                result["replace"] = output.settings["replace"].clone();
                result["suggested"] = if place == 0 { json!(suggested) } else { json!([]) };
                result["children"] = json!(tables[1..]);
                tables::leave_out_lists(&mut result["unknown_fields"], &children);
                self.console.show_hiding(&hide, &result, || describe::describe(&result));
                console::rows(&result["warnings"]).iter().for_each(|warning| warn(&config::values::plain(warning)));
            }
            all.extend(tables);
        }
        if self.options.sql {
            if !suggested.is_empty() {
                warn(&format!("job \"{}\" was read with keys that it needs:\n  {}", job.name, suggested.join("\n  ")));
            }
            tables::warn_of_unseen_fields(self.database, job, &all).await?;
            for table in all.into_iter().filter_map(|table| self.printed.borrow_mut().without_repeats(table)) {
                self.console.show_hiding(&hide, &json!(table), || table.sql.clone());
            }
        }
        sample.warnings().for_each(|warning| warn(&warning));
        Ok(())
    }
}

fn warn(warning: &str) {
    console::warn(&format!("warning: {warning}"));
}
