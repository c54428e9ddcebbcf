//! Gets jobs ready. One whose table or variable is missing is reported, and keeps no other from its turn.

use config::BadConfig;
use config::Config;
use config::job::Job;

use crate::base::exit::{Deferred, Exit};
use crate::base::stop::Stop;
use crate::database::Database;

pub struct Ready<'a> {
    pub jobs: Vec<&'a Job>,
    /// The worst of what the others failed with.
    pub exit: Exit,
    failures: Vec<(&'a Job, anyhow::Error)>,
}

/// Has `status` show that the job could not start. If the database is why, it cannot be told.
pub async fn record_failure(database: &Database, job: &Job, error: &anyhow::Error) {
    let _ = database.record_failed_start(&job.name, &format!("{error:#}"), error.is::<Deferred>()).await;
}

pub fn left_out(job: &Job, error: anyhow::Error) -> anyhow::Error {
    // A mistake in the file names its job already.
    if error.is::<BadConfig>() { error } else { error.context(format!("job \"{}\" is left out", job.name)) }
}

impl<'a> Ready<'a> {
    pub fn of(jobs: Vec<&'a Job>) -> Self {
        Self { jobs, exit: Exit::Completed, failures: Vec::new() }
    }

    /// Keeps the jobs whose requests find all that they need in the environment.
    pub fn in_environment(config: &Config, mut jobs: Vec<&'a Job>) -> Self {
        let (mut exit, mut failures) = (Exit::Completed, Vec::new());
        jobs.retain(|job| match config.prepare_job(job) {
            Ok(()) => true,
            Err(error) => {
                let error = anyhow::Error::from(error).context(format!("job \"{}\" is left out", job.name));
                exit = exit.max(Exit::of_error(&error));
                failures.push((*job, error));
                false
            }
        });
        Self { jobs, exit, failures }
    }

    pub async fn record_failures(&self, database: &Database) {
        for (job, error) in &self.failures {
            record_failure(database, job, error).await;
        }
    }

    /// Defines the jobs and any that they depend on, and keeps those that the database accepts.
    pub async fn define(&mut self, config: &'a Config, database: &Database, stop: &Stop) {
        let is_own = |other: &Job| self.jobs.iter().any(|job| job.name == other.name);
        let needed = config.jobs().filter(|other| !is_own(other) && self.jobs.iter().any(|job| job.needs(other)));
        for job in self.jobs.iter().copied().chain(needed).collect::<Vec<_>>() {
            if let Err(error) = database.persisting(stop, async || database.define_job(config, job).await).await {
                let error = left_out(job, error);
                self.exit = self.exit.max(Exit::of_error(&error));
                let was_to_run = self.jobs.extract_if(.., |other| other.name == job.name).next();
                self.failures.extend(was_to_run.map(|job| (job, error)));
            }
        }
    }
}
