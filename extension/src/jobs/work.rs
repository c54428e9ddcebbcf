//! What one call adds to its run, to its job, and to the log of pages.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;
use std::time::Duration;

use super::counts::Counts;
use super::replace::brake::Weight;
use super::warnings::{MOST_SUBJECTS, Warnings};
use crate::pg::clock::Moment;
use crate::pg::convert::{Jsonb, Named, ToSql};
use crate::pg::own_table::{self, IfLocked, OwnTable, Purpose};
use crate::pg::routine;
use crate::pg::row::Row;

const MOST_UNKNOWN_FIELDS: usize = 1000;
/// The view `intake.pages` has the same figure.
const PAGES_KEPT: u64 = 1000;
const PAGES_FORGOTTEN_AT_ONCE: u64 = 100;

#[derive(Clone, Default)]
pub struct Work {
    pub counts: Counts,
    pub pages: u64,
    pub masked: u64,
    pub pending: u64,
    pub completed: u64,
    pub(super) failed: u64,
    pub(super) outages_in_a_row: i32,
    pub unknown_fields: Vec<String>,
    /// The first reason stands.
    pub reason: Option<String>,
    /// All of the run's, if this call has added to them.
    pub(super) weights: Option<BTreeMap<String, Weight>>,
    /// The places at which the job has found something for the first time.
    pub found: BTreeSet<String>,
    /// By subject, why the run is incomplete unless the job has found something there by its end.
    pub unproven: Warnings,
    pub has_begun: bool,
    pub has_worked: bool,
}

/// The rest of a row of `intake.pages`.
pub struct Timing<'a> {
    pub partition: &'a str,
    pub batch_size: i32,
    pub took: Duration,
    pub pause: Option<(Duration, &'static str)>,
    pub applied_at: Moment,
}

fn with_locked<T>(name: &CStr, index: &CStr, id: &dyn ToSql, work: impl FnOnce(&OwnTable, &Row) -> T) -> Option<T> {
    own_table::open(name, Purpose::Write, |table| {
        Some(work(table, &table.lock(&table.rows(index, &[id], 1).pop()?, IfLocked::Wait)?))
    })
}

/// Adds to the counters of a locked row, and sets the other columns.
fn add_to(table: &OwnTable, locked: &Row, counters: &[(&str, u64)], others: &Named) {
    let sums = Vec::from_iter(counters.iter().map(|&(name, more)| (name, locked.get::<u64>(name) + more)));
    let sums = sums.iter().map(|(name, sum)| (*name, sum as &dyn ToSql));
    table.update(locked, &Vec::from_iter(sums.chain(others.iter().copied())));
}

impl Work {
    /// Gives how many pages the run then has.
    pub(super) fn store(&self, run: i64, warnings: Warnings, now: Moment) -> u64 {
        let add_to_run = |runs: &OwnTable, run: &Row| {
            self.add_to_run(runs, run, warnings, now);
            (run.get::<i32>("job_id"), run.get::<u64>("pages") + self.pages)
        };
        let (job, pages) = with_locked(c"_run", c"_run_pkey", &run, add_to_run).unwrap_or_default();
        let has_changed = self.counts.changed() > 0;
        if has_changed || self.completed > 0 || !self.found.is_empty() {
            with_locked(c"_job", c"_job_pkey", &job, |jobs, job| {
                let changed_at = if has_changed { Some(now) } else { job.get("changed_at") };
                let counters = [("completions", self.completed), ("changes", has_changed.into())];
                let found = job.get::<Vec<String>>("found").into_iter().chain(self.found.iter().cloned());
                let found = Vec::from_iter(BTreeSet::from_iter(found.take(MOST_SUBJECTS)));
                add_to(jobs, job, &counters, &[("changed_at", &changed_at), ("found", &found)]);
            });
        }
        pages
    }

    fn add_to_run(&self, runs: &OwnTable, run: &Row, warnings: Warnings, now: Moment) {
        let Counts {
            inserted, updated, unchanged, outdated, duplicates, rejected, skipped, deleted, tombstones, ..
        } = self.counts;
        let counters = [
            ("pages", self.pages),
            ("inserted", inserted),
            ("updated", updated),
            ("unchanged", unchanged),
            ("outdated", outdated),
            ("duplicates", duplicates),
            ("rejected", rejected),
            ("skipped", skipped),
            ("deleted", deleted),
            ("tombstones", tombstones),
            ("masked", self.masked),
            ("pending", self.pending),
            ("partitions_completed", self.completed),
            ("partitions_failed", self.failed),
        ];
        // These two can be large, and most pages bring nothing new.
        let known = BTreeSet::from_iter(run.get::<Vec<String>>("unknown_fields"));
        let fields = &known | &self.unknown_fields.iter().map(|field| field.chars().take(200).collect()).collect();
        let fields = Vec::from_iter(fields.into_iter().take(MOST_UNKNOWN_FIELDS));
        let warnings = warnings.added_to(Warnings(run.get::<Jsonb<_>>("doubts").0)).map(|all| Jsonb(all.0));
        let known_unproven = || Warnings(run.get::<Option<Jsonb<_>>>("unproven").map(|it| it.0).unwrap_or_default());
        let unproven = (!self.unproven.0.is_empty()).then(|| self.unproven.clone().added_to(known_unproven()));
        let (unproven, weights) = (unproven.flatten().map(|all| Jsonb(all.0)), self.weights.as_ref().map(Jsonb));
        let news = [
            unproven.as_ref().map(|unproven| ("unproven", unproven as _)),
            weights.as_ref().map(|weights| ("weights", weights as _)),
            known.iter().ne(&fields).then_some(("unknown_fields", &fields as &dyn ToSql)),
            warnings.as_ref().map(|warnings| ("doubts", warnings as _)),
        ];
        let others: &Named = &[
            ("outages_in_a_row", &self.outages_in_a_row),
            ("reason", &run.get::<Option<String>>("reason").or(self.reason.clone())),
            ("has_begun", &(self.has_begun || run.get("has_begun"))),
            ("seen_at", &now),
            ("worked_at", &if self.has_worked { Some(now) } else { run.get("worked_at") }),
        ];
        add_to(runs, run, &counters, &Vec::from_iter(others.iter().copied().chain(news.into_iter().flatten())));
    }

    /// Pages that were written together have one row, with the number of the last.
    pub fn log(&self, run: i64, number: u64, timing: Timing) {
        let (pause, reason) = timing.pause.unzip();
        let page: &Named = &[
            ("run_id", &run),
            ("number", &number),
            ("partition", &timing.partition),
            ("received", &self.counts.received()),
            ("written", &self.counts.changed()),
            ("batch_size", &timing.batch_size),
            ("timeouts", &self.counts.timeouts),
            ("took", &timing.took),
            ("pause", &pause.unwrap_or_default()),
            ("pause_reason", &reason),
            ("applied_at", &timing.applied_at),
        ];
        own_table::open(c"_page", Purpose::Write, |pages| pages.insert(page));
        if number > PAGES_KEPT && number % PAGES_FORGOTTEN_AT_ONCE < self.pages {
            let last = number - PAGES_KEPT;
            let first = last.saturating_sub(self.pages + PAGES_FORGOTTEN_AT_ONCE);
            routine::run("_forget_pages", &[("run", &run), ("first", &first), ("last", &last)]);
        }
    }
}
