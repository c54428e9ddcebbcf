//! Gets jobs ready. One whose table or variable is missing is reported, and keeps no other from its turn.

use crate::base::exit::Exit;
use crate::config::Config;
use crate::config::job::Job;
use crate::database::Database;

pub struct Ready<'a> {
    pub jobs: Vec<&'a Job>,
    /// The worst of what the others failed with.
    pub exit: Exit,
}

impl<'a> Ready<'a> {
    /// Keeps the jobs whose requests find all that they need in the environment.
    pub fn in_environment(config: &Config, mut jobs: Vec<&'a Job>) -> Self {
        let mut exit = Exit::Completed;
        jobs.retain(|job| match config.prepare_job(job) {
            Ok(()) => true,
            Err(error) => {
                exit = exit.max(Exit::of_error(
                    &anyhow::Error::from(error).context(format!("job \"{}\" is left out", job.name)),
                ));
                false
            }
        });
        Self { jobs, exit }
    }

    /// Defines the jobs and any that they depend on, and keeps those that the database accepts.
    pub async fn define(&mut self, config: &'a Config, database: &Database) {
        let is_own = |other: &Job| self.jobs.iter().any(|job| job.name == other.name);
        let needed = config.jobs().filter(|other| !is_own(other) && self.jobs.iter().any(|job| job.needs(other)));
        for job in self.jobs.iter().copied().chain(needed).collect::<Vec<_>>() {
            if let Err(error) = database.define_job(config, job).await {
                self.exit = self.exit.max(Exit::of_error(&error));
                self.jobs.retain(|other| other.name != job.name);
            }
        }
    }
}
