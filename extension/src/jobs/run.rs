//! A run of the caller's that is still going, as one call finds it.

use std::collections::BTreeMap;

use super::job::Job;
use super::replace::brake::Weight;
use super::settings::RunSettings;
use crate::pg::clock::Moment;
use crate::pg::convert::{Jsonb, Label};
use crate::pg::error::{Error, Result, raise};
use crate::pg::row::{FromRow, Row};
use crate::pg::{locks, own_table, roles, routine};
use crate::protection::guard;

pub struct Run {
    pub id: i64,
    pub job: Job,
    pub is_repair: bool,
    /// It has claimed a partition or begun its follow-up.
    pub has_begun: bool,
    pub round_start: Moment,
    pub tick_at: Option<Moment>,
    /// Why it may not begin at all.
    pub deferral: Option<String>,
    /// The guard's reason to stop it.
    pub stop_reason: Option<String>,
    pub outages_in_a_row: i32,
    /// What it has weighed for deletion, by output.
    pub weights: BTreeMap<String, Weight>,
}

impl Run {
    /// A run can claim a partition that it has failed at, once that is made to start over.
    pub fn has_failed_at(&self, partition: &str) -> bool {
        let is_own = |latest: &Row| latest.get::<Option<i64>>("run_id") == Some(self.id);
        own_table::read(c"_failure", c"_failure_job_id_partition_id_idx", &[&self.job.id, &partition], is_own)
            .unwrap_or(false)
    }

    /// `None` if it is over.
    pub fn find(id: i64) -> Option<Self> {
        own_table::read(c"_run", c"_run_pkey", &[&id], |row| {
            let is_live = || row.get::<i32>("pid") == locks::own_pid() || routine::call("_is_live", &[("run", &id)]);
            (row.get::<Option<Moment>>("finished_at").is_none() && is_live()).then(|| Self::read(id, row))
        })?
    }

    fn read(id: i64, row: &Row) -> Self {
        let own_job = |job: &Row| {
            roles::session_acts_for(&job.get::<Label<String>>("owner").0)
                .is_ok_and(|acts| acts)
                .then(|| Job::from_row(job))
        };
        let job = own_table::read(c"_job", c"_job_pkey", &[&row.get::<i32>("job_id")], own_job).flatten();
        Self {
            id,
            job: job.unwrap_or_else(|| refuse(Some(id))),
            is_repair: row.get("is_repair"),
            has_begun: row.get("has_begun"),
            round_start: row.get::<Option<_>>("round_started_at").unwrap_or_else(|| row.get("started_at")),
            tick_at: row.get("tick_at"),
            deferral: row.get("deferral"),
            stop_reason: guard::stop_reason(id),
            weights: row.get::<Option<Jsonb<_>>>("weights").map(|it| it.0).unwrap_or_default(),
            outages_in_a_row: row.get("outages_in_a_row"),
        }
    }

    pub fn require(id: Option<i64>) -> Self {
        id.and_then(Self::find).unwrap_or_else(|| refuse(id))
    }

    pub fn settings(&self) -> &RunSettings {
        &self.job.definition.settings
    }

    pub fn require_asking(&self) -> Result<()> {
        self.settings().each_case.as_ref().map(drop).ok_or_else(|| {
            Error::untimely(format!("job \"{}\" does not ask case by case", self.job.name))
                .hint("Give it the setting each_case.")
        })
    }
}

/// Raises the error that says why the run is not one of the caller's that is still going.
fn refuse(id: Option<i64>) -> ! {
    routine::run("_running", &[("run", &id)]);
    raise(Error::untimely("the run has only just been started, or handed over").hint("Call again."))
}
