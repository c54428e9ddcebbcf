//! A run of the caller's that is still going, as one call finds it.

use super::job::Job;
use super::settings::RunSettings;
use super::warnings::Warnings;
use crate::pg::clock::Moment;
use crate::pg::convert::{FromSql, Jsonb};
use crate::pg::error::{Error, Result};
use crate::pg::row::Row;
use crate::pg::{Memory, Value, routine};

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
    pub warnings: Warnings,
}

impl FromSql for Run {
    fn from_sql(value: Value, memory: &Memory) -> Self {
        let row = Row::of(value, memory);
        Self {
            id: row.get("id"),
            job: row.get("job"),
            is_repair: row.get("is_repair"),
            has_begun: row.get("has_begun"),
            round_start: row.get("round_start"),
            tick_at: row.get("tick_at"),
            deferral: row.get("deferral"),
            stop_reason: row.get("stop_reason"),
            outages_in_a_row: row.get("outages_in_a_row"),
            warnings: Warnings(row.get::<Jsonb<_>>("warnings").0),
        }
    }
}

impl Run {
    /// `None` if it is over.
    pub fn find(id: i64) -> Option<Self> {
        routine::call("_run_state", &[("run", &id), ("is_required", &false)])
    }

    pub fn require(id: Option<i64>) -> Self {
        routine::call("_run_state", &[("run", &id), ("is_required", &true)])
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
