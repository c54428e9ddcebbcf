//! The rows that are held until an operator has looked at them; see `sql/jobs/brake.sql`.

use super::brake::{Held, Hold, Weight};
use crate::pg::convert::Label;
use crate::pg::routine;

/// A partition's list, or that of one of its cases, in one run.
#[derive(Clone, Copy)]
pub struct Lister<'a> {
    pub run: i64,
    pub partition: i64,
    pub case_key: &'a str,
}

impl Lister<'_> {
    pub fn holds(self) -> Vec<Hold> {
        routine::call("_holds", &[("run", &self.run), ("partition_id", &self.partition), ("case_key", &self.case_key)])
    }

    /// With `adds`, the rows are added to those that the run's earlier pages held.
    pub fn hold(self, output: &str, weight: Weight, held: &Held, adds: bool) {
        routine::run(
            "_hold_deletion",
            &[
                ("partition_id", &self.partition),
                ("case_key", &self.case_key),
                ("output", &output),
                ("unlisted", &weight.going),
                ("in_scope", &weight.rows),
                ("reason", &held.reason),
                ("run", &self.run),
                ("cause", &Label(held.cause)),
                ("adds", &adds),
            ],
        );
    }

    /// Some of the rows that an earlier run held have gone.
    pub fn lessen(self, output: &str, gone: u64) {
        let Self { run, partition, case_key } = &self;
        routine::run(
            "_lessen_hold",
            &[("run", run), ("partition_id", partition), ("case_key", case_key), ("output", &output), ("gone", &gone)],
        );
    }
}
