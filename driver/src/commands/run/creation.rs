//! `run --create`: makes the tables and columns that the database proposes for a job's records.

use anyhow::{Context, Result, bail};
use config::job::Job;
use config::template::Variables;
use config::{BadConfig, Config};
use replies::Page;
use serde_json::json;

use crate::base::console::Console;
use crate::base::stop::Stop;
use crate::commands::sample::{PAGES_TO_PROPOSE, Sampler, as_error};
use crate::database::{self, Database, Pair, Suggestion};
use crate::source::Halt;

#[derive(Clone, Copy)]
pub struct Creator<'a> {
    pub config: &'a Config,
    pub job: &'a Job,
    pub pair: &'a Pair,
    pub console: Console,
}

impl Creator<'_> {
    /// Defines the job. Only if the database refuses that is the source asked for a sample, to make what is missing.
    pub async fn define(&self, stop: &Stop) -> Result<()> {
        let (Self { config, job, .. }, Pair { main, side }) = (*self, self.pair);
        let define = async |job: &Job| main.persisting(stop, async || main.define_job(config, job).await).await;
        for other in config.jobs().filter(|other| job.needs(other)) {
            define(other).await.with_context(|| format!("job \"{}\" needs job \"{}\"", job.name, other.name))?;
        }
        match (define(job).await, &job.table) {
            (Err(error), Some(table)) if error.is::<BadConfig>() => {
                if job.cases.is_some() && !main.has_table(table).await? {
                    let problem = "a table of cases is yours to make, with its status column; begin with preview --sql";
                    bail!(config.refused(job, problem));
                }
            }
            (defined, _) => return defined,
        }
        let read = async {
            let sampler = Sampler::new(config, job, main, side).await?;
            let mut sample = sampler.find_records(config, job, PAGES_TO_PROPOSE, |_, _| ()).await?.0?;
            sampler.add_files(config, job, &mut sample).await.map(|()| sample)
        };
        let sample = stop.unless(read).await.unwrap_or(Err(Halt::Stopped)).map_err(as_error)?;
        let create = async || {
            let tables = self.needed(&sample.page, &sample.variables).await;
            let tables = tables.map_err(|error| error.blame(|message| config.refused(job, message)))?;
            if let Some(objection) = tables.iter().find_map(|table| table.objection.as_ref()) {
                bail!(config.refused(job, &format!("{objection} See the proposal with: pg-intake preview --sql")));
            }
            Ok(self.make(tables, &sample.page, &sample.variables).await?)
        };
        main.persisting(stop, create).await?;
        define(job).await
    }

    /// Adds a column for each field of the page that has none, so that its first value is stored too.
    pub async fn fit(&self, page: &Page) -> database::Result<()> {
        match self.needed(page, &page.variables).await {
            // The write will say what is wrong with these records.
            Err(error) if error.is_bad_data() => Ok(()),
            tables => self.make(tables?, page, &page.variables).await,
        }
    }

    /// Without the advice on what to do instead, which comes too late.
    fn show(&self, table: &Suggestion) {
        let sql = Vec::from_iter(table.statements()).join("\n");
        self.console.show(&json!({"job": self.job.name, "table": table.target, "sql": sql}), || sql.clone());
    }

    fn database(&self) -> &Database {
        &self.pair.main
    }

    async fn needed(&self, page: &Page, variables: &Variables) -> database::Result<Vec<Suggestion>> {
        let mut tables = Vec::new();
        for (place, records) in page.lists().enumerate() {
            let schema = page.schemas.get(place);
            tables.extend(
                self.database().suggest_tables(self.config, self.job, place, &records.text, variables, schema).await?,
            );
        }
        Ok(tables)
    }

    /// Another driver, or another of the job's lists, may have made a part of it meanwhile. Then it asks anew.
    async fn make(&self, mut tables: Vec<Suggestion>, page: &Page, variables: &Variables) -> database::Result<()> {
        while let Some(next) = tables.iter().position(|table| table.statements().next().is_some()) {
            let table = tables.remove(next);
            if let Some(objection) = &table.objection {
                return Err(database::Error::refusal("54011", objection));
            }
            match self.database().carry_out(&table).await {
                Ok(()) => self.show(&table),
                Err(error) if error.is_duplicate() => {
                    tables = self.needed(page, variables).await?;
                    if tables.iter().any(|again| again.sql == table.sql) {
                        return Err(error);
                    }
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
