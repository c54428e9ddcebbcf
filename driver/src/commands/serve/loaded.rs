//! Reading the file, at the start and again.

use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use config::job::Job;
use config::{BadConfig, Config};

use crate::commands::relay;
use crate::database::Database;

/// A file in which nothing was found that keeps it from being served.
pub struct Loaded {
    pub config: Config,
    pub url: String,
    pub socket: Option<Arc<TcpListener>>,
}

impl Loaded {
    pub async fn read(path: &Path, old: Option<&Self>) -> Result<Self> {
        let config = Config::load(path)?;
        if config.jobs().next().is_none() && config.checks.is_empty() && config.relay.is_empty() {
            bail!(BadConfig(format!("{} has no job, check or relay", path.display())));
        }
        config.prepare_guard()?;
        config.checks.values().try_for_each(|checks| config.prepare(checks.templates()))?;
        config.relay.iter().try_for_each(|(name, relay)| relay::Sink::new(&config, name, relay).map(drop))?;
        let url = config.database_url()?;
        if let Some(old) = old {
            match Database::connect_pair(&config).await {
                Ok((database, _)) => require_no_new_mistake(&config, &old.config, &database).await?,
                Err(error) if old.url != url => return Err(error),
                Err(_) => {}
            }
        }
        let socket = match (config.serve.listen, old) {
            (address, Some(old)) if address == old.config.serve.listen => old.socket.clone(),
            (None, _) => None,
            (Some(address), _) => {
                Some(TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?.into())
            }
        };
        Ok(Self { config, url, socket })
    }
}

/// A job that was wrong before does not keep the others from being changed.
async fn require_no_new_mistake(new: &Config, old: &Config, database: &Database) -> Result<()> {
    let mistake = async |config: &Config, job: &Job| {
        let define = async {
            config.prepare_job(job)?;
            database.define_job(config, job).await
        };
        database.rehearse(define).await.ok()?.err().filter(|error| error.is::<BadConfig>())
    };
    for job in new.jobs() {
        let Some(error) = mistake(new, job).await else { continue };
        match old.job(&job.name) {
            Ok(before) if mistake(old, before).await.is_some() => {}
            _ => return Err(error),
        }
    }
    Ok(())
}
