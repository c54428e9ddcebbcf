//! `pg-intake init`: adds a job to the file, with the keys that its source's first replies suggest.

use anyhow::{Result, bail};
use config::amendment::Amendment;
use config::children::Child;
use config::credentials::Credentials;
use config::job::Job;
use config::new_job::{Address, name_after};
use config::template::STAND_INS;
use config::{BadConfig, Config};
use replies::suggestions::Suggestions;
use serde_json::json;

use super::own_ledger::OwnLedger;
use super::sample::{PAGES_TO_PROPOSE, Sampler, as_error};
use crate::base::console::{Console, warn};
use crate::base::exit::Exit;
use crate::database::{Database, Suggestion};
use crate::source::Halt;

const GUESS: &str = "the key is a guess; make sure that the source never repeats it";

#[derive(clap::Args)]
pub struct Options {
    /// A URL, a file, or a pattern such as 'exports/*.csv'
    #[arg(value_name = "SOURCE")]
    source: String,
    /// The table, which may exist [default: a new one, named after the source]
    #[arg(long)]
    table: Option<String>,
    /// The job's name [default: the table's]
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// A header to send; a credential in it is written as a variable
    #[arg(long = "header", short = 'H', value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// For basic authentication; both parts are written as variables
    #[arg(long, short, value_name = "USER:PASSWORD")]
    user: Option<String>,
}

/// A table's name without its schema and quotes.
fn bare(table: &str) -> String {
    name_after(&table.replace('"', "").replace('.', "/"))
}

pub async fn command(config: &Config, options: &Options, console: Console) -> Result<Exit> {
    let table = options.table.clone().map_or_else(|| Address::of(&options.source).name(), Ok)?;
    let name = options.job.clone().unwrap_or_else(|| bare(&table));
    if config.job(&name).is_ok() {
        bail!(BadConfig(format!("the file has a job \"{name}\" already; for a second one, give --table or --job")));
    }
    let (keys, unset) = first_keys(config, options, &name, &table)?;
    let amended = config.amended(&name, &keys)?;
    let job = amended.job(&name)?;
    amended.prepare_job(job)?;
    let database = Database::connect(config).await?;
    // A name that only happens to be the same must not take over another file's job, or somebody's table.
    if options.job.is_none() && database.has_job(&name).await? {
        bail!(BadConfig(format!(
            "the database has a job \"{name}\" already; give --job with another name, or --job {name} to take its place"
        )));
    }
    let outputs = config.jobs().flat_map(|job| job.outputs().chain(job.children.iter().map(Child::output)));
    let is_filled = outputs.filter_map(|output| output.table).any(|other| bare(other) == table);
    if options.table.is_none() && (is_filled || database.has_table(&table).await?) {
        bail!(BadConfig(format!(
            "table {table} is in use; give --table with another name, or --table {table} to write into it"
        )));
    }
    let (suggested, warnings) = look(&amended, job, &database).await.map_err(as_error)?;
    let keys = keys.and(&suggested);
    config.append_job(&name, &keys)?;
    let lines = keys.section(&name);
    console.show(&json!({"job": name, "lines": lines, "unset": unset, "warnings": warnings}), || lines.join("\n"));
    warnings.iter().for_each(|warning| warn(&format!("warning: {warning}")));
    if !console.json {
        let variables = (!unset.is_empty()).then(|| format!("Set {} in the environment. ", unset.join(" and ")));
        let review = if warnings.is_empty() { "" } else { "See to the warnings. " };
        warn(&format!(
            "The job was added. {}{review}Then: pg-intake run --create {name}",
            variables.unwrap_or_default()
        ));
    }
    Ok(Exit::Completed)
}

/// Also gives the variables that the user has yet to set.
fn first_keys(config: &Config, options: &Options, name: &str, table: &str) -> Result<(Amendment, Vec<String>)> {
    let mut credentials = Credentials::new(config, name);
    let keys = match Address::of(&options.source) {
        Address::Url(url) => Address::Url(&credentials.url(url)).keys(table, config.directory())?,
        _ if options.user.is_some() || !options.headers.is_empty() => {
            bail!(BadConfig("-H and -u are for a URL, which begins with http:// or https://".into()))
        }
        file => file.keys(table, config.directory())?,
    };
    options.headers.iter().try_for_each(|header| credentials.header(header))?;
    options.user.iter().try_for_each(|pair| credentials.user(pair))?;
    let unset = STAND_INS.get_or_init(|| credentials.unset);
    Ok((keys.and(&credentials.keys), unset.iter().map(|(name, _)| name.clone()).collect()))
}

/// Gives the keys that the source suggests, and what will still stand in a run's way.
async fn look(config: &Config, job: &Job, database: &Database) -> Result<(Amendment, Vec<String>), Halt> {
    let ledger = OwnLedger::new(config, job, database).await?;
    let sampler = Sampler::new(config, job, database, &ledger).await?;
    let (own, suggestions) = sampler.find_records(config, job, PAGES_TO_PROPOSE, Suggestions::of).await?;
    let (keys, mut sample) = match sampler.try_out(config, job, &suggestions, PAGES_TO_PROPOSE).await? {
        Some(found) => found,
        None => (Amendment::default(), own?),
    };
    let config = config.amended(&job.name, &keys).map_err(|error| Halt::Fatal(error.into()))?;
    let job = config.job(&job.name).expect("just amended");
    sampler.add_files(&config, job, &mut sample).await?;
    let tables = database.suggest_tables(&config, job, 0, &sample.page.records.text, &sample.variables, None).await?;
    let (Suggestion { key, objection, .. }, warnings) = (&tables[0], sample.warnings());
    // A guess is written where the user sees it. If it is wrong, this job fails at the first records that share it.
    Ok(match objection {
        Some(_) if !key.is_empty() => (keys.with("key", key.clone()), warnings.chain([GUESS.into()]).collect()),
        _ => (keys, warnings.chain(objection.clone()).collect()),
    })
}
