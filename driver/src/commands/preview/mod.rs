//! `pg-intake preview`: a few pages, and what would become of them.

mod describe;
mod tables;

use std::cell::RefCell;
use std::num::NonZero;

use anyhow::{Result, bail};
use config::BadConfig;
use config::Config;
use config::amendment::Amendment;
use config::children::Child;
use config::job::Job;
use config::new_job::Address;
use replies::suggestions::Suggestions;
use secrets::scrub;
use serde_json::json;

use self::tables::Printed;
use super::own_ledger::OwnLedger;
use super::preparation::Ready;
use super::sample::{PAGES_TO_PROPOSE, Sample, Sampler, as_error};
use crate::base::console::{self, Console};
use crate::base::exit::Exit;
use crate::base::stop::Stop;
use crate::database::{self, Database};
use crate::source::Halt;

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

/// The name and the keys of a job that the file does not have.
fn job_for(config: &Config, address: &Address) -> Result<(String, Amendment)> {
    let table = address.name()?;
    let mut names = std::iter::successors(Some(table.clone()), |name| Some(format!("{name}_new")));
    let name = names.find(|name| config.job(name).is_err()).expect("the file has only so many jobs");
    Ok((name, address.keys(&table, config.directory())?))
}

pub async fn command(config: &Config, options: &Options, console: Console) -> Result<Exit> {
    let (names, new_job) = match options.is_url() {
        true => job_for(config, &Address::Url(&options.jobs[0])).map(|(name, keys)| (vec![name], keys))?,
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
                let ledger = OwnLedger::new(config, job, &database).await?;
                let (sampler, new_job) = (Sampler::new(config, job, &database, &ledger).await?, &new_job);
                Preview { config, job, database: &database, sampler, new_job, options, console, printed: &printed }
                    .show()
                    .await
            };
            let named = |error: anyhow::Error| match jobs.len() > 1 && !error.is::<BadConfig>() {
                true => error.context(format!("job \"{}\"", job.name)),
                false => error,
            };
            exit = exit.max(result.await.unwrap_or_else(|error| Exit::of_error(&named(as_error(error)))));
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
    async fn show(&self) -> Result<Exit, Halt> {
        let mut proposes = self.options.sql;
        for output in self.job.outputs().chain(self.job.children.iter().map(Child::output)) {
            proposes |= !self.database.has_table(output.table.unwrap_or_default()).await?;
        }
        let pages = self.options.pages.map_or(if proposes { PAGES_TO_PROPOSE } else { 1 }, NonZero::get);
        let (own, suggestions) = match proposes {
            true => self.sampler.find_records(self.config, self.job, pages, Suggestions::of).await?,
            false => self.sampler.read(self.config, self.job, pages, Suggestions::of).await?,
        };
        let Some((amendment, sample)) = self.sampler.try_out(self.config, self.job, &suggestions, pages).await? else {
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

    async fn print(&self, mut sample: Sample, amendment: &Amendment, proposes: bool) -> Result<(), Halt> {
        let amended = self.config.amended(&self.job.name, amendment).map_err(|error| Halt::Fatal(error.into()))?;
        let job = amended.job(&self.job.name).expect("just amended");
        if proposes {
            self.sampler.add_files(&amended, job, &mut sample).await?;
        }
        let refused = |error: database::Error| Halt::Fatal(self.config.refused(self.job, &error.to_string()).into());
        let lines = if self.new_job.is_empty() {
            amendment.lines()
        } else {
            self.new_job.clone().and(amendment).section(&job.name)
        };
        let suggested = Vec::from_iter(lines.iter().map(|line| scrub(line)));
        let hide = |text: &str| sample.mask.hide(text).0;
        let (lists, mut all) = (sample.page.lists(), Vec::new());
        for (place, (output, records)) in job.outputs().zip(lists).enumerate() {
            let children = job.children_of_output(place);
            let tables = tables::suggest(self.database, &amended, job, place, &sample).await.map_err(refused)?;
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
