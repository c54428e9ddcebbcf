//! Takes the records through their batches: retries a timeout, and narrows a data error down to
//! its record.
//!
//! A step is one or more batches in a subtransaction. Past 64 subtransaction ids, every other
//! session's reads slow down, so steps grow until the whole call fits the ids that are spare.

mod batch;
pub mod batch_size;

use std::collections::HashMap;
use std::ops::Range;
use std::time::Instant;

use pgrx::pg_sys;

use crate::base::error::{Error, Result, SqlState};
use crate::pg::Value;
use crate::pg::catch::{Ending, snapshot_is_fixed, subtransaction, subtransaction_ids};
use crate::pg::spi::Access;
use crate::upsert::bad_record::{BadRecord, is_data_error};
use crate::upsert::compare::duplicates::Distinct;
use crate::upsert::page::Page;
use crate::upsert::write::batch_size::BatchSize;

/// Leaves some of the 64 to the caller's later statements.
const SUBTRANSACTION_IDS: usize = 40;
const MOST_RACES: usize = 100;
/// Tries for a record whose key clashes with a row that cannot be found.
const MOST_DOUBTS: usize = 4;

#[derive(Clone, Default)]
pub struct Tally {
    pub written: Vec<usize>,
    pub inserted: usize,
    pub updated: usize,
    pub unchanged: usize,
    pub batches: usize,
    touched: bool,
}

impl Tally {
    fn add(&mut self, other: Self) {
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.unchanged += other.unchanged;
        self.batches += other.batches;
        self.touched |= other.touched;
        self.written.extend(other.written);
    }
}

/// What a rollback must take back.
#[derive(Clone, Default)]
pub struct Progress {
    records: Vec<usize>,
    next: usize,
    pub tally: Tally,
    pub rejects: Vec<BadRecord>,
}

pub struct Writer<'a> {
    page: &'a Page<'a>,
    overridden: HashMap<usize, usize>,
    size: &'a mut BatchSize,
    pub progress: Progress,
    pub timeouts: usize,
    /// The batch being written, or the one that failed.
    batch: Range<usize>,
    /// The most records for a step, while closing in on a failure or leaving one behind.
    narrowed: usize,
    timeouts_in_a_row: usize,
    timed_out_at: usize,
    races: usize,
    after_reject: bool,
}

impl<'a> Writer<'a> {
    pub fn new(page: &'a Page<'a>, distinct: Distinct, size: &'a mut BatchSize) -> Self {
        Self {
            page,
            overridden: distinct.overridden,
            size,
            progress: Progress { records: distinct.records, ..Progress::default() },
            timeouts: 0,
            batch: 0..0,
            narrowed: usize::MAX,
            timeouts_in_a_row: 0,
            timed_out_at: 0,
            races: 0,
            after_reject: false,
        }
    }

    fn remaining(&self) -> usize {
        self.progress.records.len() - self.progress.next
    }

    pub fn write(&mut self) -> Result<()> {
        let mut spare = SUBTRANSACTION_IDS.saturating_sub(subtransaction_ids()).max(1);
        while self.remaining() > 0 && spare > 0 {
            let step = self.next_step(self.remaining().div_ceil(spare));
            match subtransaction(Ending::Keep, || self.write_step(step.clone())) {
                Ok(tally) => {
                    spare -= usize::from(tally.touched);
                    self.advance(step, tally);
                }
                Err(error) => self.recover(error)?,
            }
        }
        self.write_rehearsed()
    }

    /// Failures have used up the ids. The rest shares one, and since a failure there would undo all
    /// of it, each step is first tried in a subtransaction that is rolled back and so keeps no id.
    fn write_rehearsed(&mut self) -> Result<()> {
        let mut restarts = 0;
        while self.remaining() > 0 {
            let before = self.progress.clone();
            let mut is_final = false;
            let outcome = subtransaction(Ending::Keep, || {
                while self.remaining() > 0 {
                    let step = self.next_step(0);
                    match subtransaction(Ending::Undo, || self.write_step(step.clone())) {
                        Ok(_) => self.write_step(step.clone()).map(|tally| self.advance(step, tally))?,
                        Err(error) => self.recover(error).inspect_err(|_| is_final = true)?,
                    }
                }
                Ok(())
            });
            let Err(error) = outcome else { break };
            self.progress = before;
            restarts += 1;
            if self.page.watchdog.take_timeout() {
                self.count_timeout()?;
            } else if is_final || !is_data_error(&error) {
                return Err(error);
            }
            if restarts > MOST_RACES {
                return Err(self.lost_race());
            }
        }
        Ok(())
    }

    fn next_step(&self, at_least: usize) -> Range<usize> {
        let length = self.size.get().max(at_least).min(self.narrowed).min(self.remaining());
        self.progress.next..self.progress.next + length
    }

    fn write_step(&mut self, step: Range<usize>) -> Result<Tally> {
        let mut tally = Tally::default();
        self.batch = step.start..step.start;
        while self.batch.end < step.end {
            self.batch = self.batch.end..step.end.min(self.batch.end + self.size.get());
            let records = &self.progress.records[self.batch.clone()];
            let started = Instant::now();
            let written = self
                .page
                .watchdog
                .watch(Some(self.page.settings.batching.timeout), || self.page.write_batch(records))?;
            let (inserted, updated) = (written.inserted, written.updated);
            self.size.observe(records.len(), inserted + updated, started.elapsed());
            tally.add(Tally {
                inserted,
                updated,
                unchanged: records.len() - inserted - updated,
                batches: 1,
                touched: written.touched,
                written: written.records,
            });
        }
        Ok(tally)
    }

    fn advance(&mut self, step: Range<usize>, tally: Tally) {
        self.progress.tally.add(tally);
        self.progress.next = step.end;
        self.narrowed = self.narrowed.saturating_mul(2);
        (self.races, self.after_reject) = (0, false);
        if step.end > self.timed_out_at {
            self.timeouts_in_a_row = 0;
        }
    }

    /// Decides how to go on after a step was rolled back, or that the call fails.
    fn recover(&mut self, error: Error) -> Result<()> {
        let timed_out = self.page.watchdog.take_timeout();
        if timed_out {
            self.count_timeout()?;
        } else if !is_data_error(&error) {
            return Err(error);
        }
        if self.batch.start > self.progress.next {
            self.narrowed = self.batch.start - self.progress.next;
        } else if !timed_out && self.batch.len() > 1 {
            self.narrowed = self.batch.len() / 2;
        } else if !timed_out {
            self.judge_record(error)?;
        }
        Ok(())
    }

    fn count_timeout(&mut self) -> Result<()> {
        self.timeouts += 1;
        self.timeouts_in_a_row += 1;
        self.timed_out_at = self.batch.start;
        self.size.halve(self.batch.len());
        let limits = self.page.settings.batching;
        if self.timeouts_in_a_row <= limits.retries {
            return Ok(());
        }
        let timeout = humantime::format_duration(limits.timeout);
        Err(Error::new(
            SqlState::QUERY_CANCELED,
            format!("a batch for table {} ran past batch_timeout ({timeout})", self.page.target.table.name),
        )
        .detail(format!("It was tried {} times, last with {} records.", self.timeouts_in_a_row, self.batch.len()))
        .hint("Look for slow triggers or indexes on the table, lower batch_min or raise batch_timeout."))
    }

    /// One record failed on its own: it is bad, unless it only lost a race for its key.
    fn judge_record(&mut self, cause: Error) -> Result<()> {
        let record = self.progress.records[self.progress.next];
        let columns = self.columns_behind(&cause);
        if self.is_race(record, &cause, &columns)? {
            self.races += 1;
            return if snapshot_is_fixed() || self.races > MOST_RACES { Err(self.lost_race()) } else { Ok(()) };
        }
        self.blame(record, cause, &columns).set_aside(self.page.settings.on_bad_record, &mut self.progress.rejects)?;
        match self.overridden.get(&record) {
            Some(&earlier) => self.progress.records[self.progress.next] = earlier,
            None => self.progress.next += 1,
        }
        // Bad records come alone or in runs.
        self.narrowed = if self.after_reject { 1 } else { usize::MAX };
        (self.races, self.after_reject) = (0, true);
        Ok(())
    }

    fn is_race(&self, record: usize, cause: &Error, columns: &[String]) -> Result<bool> {
        const EXCLUSION_VIOLATION: SqlState = SqlState(*b"23P01");
        let Page { target, watchdog, reached_insert, .. } = self.page;
        if !(reached_insert.get() && matches!(cause.code, SqlState::UNIQUE_VIOLATION | EXCLUSION_VIOLATION)) {
            return Ok(false);
        }
        // The winner's row may be gone again by now. With no policy to hide a row and no trigger to
        // change the key, nothing else can violate the key's index. Elsewhere only trying can tell.
        let is_plain = !target.table.has_row_security && !target.table.has_triggers;
        let covers_key =
            target.key.parts.iter().all(|part| columns.iter().any(|name| name == target.name(part.column)));
        Ok(is_plain && cause.fields.constraint.as_ref() == Some(&target.key.index_name)
            || covers_key && self.races < MOST_DOUBTS && !snapshot_is_fixed()
            || watchdog.watch(None, || Ok(self.page.exists_now(record)))?)
    }

    fn lost_race(&self) -> Error {
        Error::new(
            SqlState::SERIALIZATION_FAILURE,
            format!("could not write to table {} due to concurrent changes", self.page.target.table.name),
        )
        .hint("The transaction might succeed if retried.")
    }

    /// The columns that the failed constraint covers.
    fn columns_behind(&self, cause: &Error) -> Vec<String> {
        let (spi, fields) = (self.page.spi, &cause.fields);
        let mut names: Vec<String> = fields.column.iter().cloned().collect();
        if names.is_empty() {
            let arguments =
                [&fields.schema, &fields.table, &fields.constraint].map(|name| name.as_deref().map(Value::text));
            spi.prepare(
                "SELECT * FROM intake._constraint_columns($1, $2, $3)".into(),
                &[pg_sys::TEXTOID; 3],
                Access::Any,
            )
            .query(&arguments, |row| names.extend(row[0].map(|name| name.as_str(&row).to_owned())));
        }
        names
    }

    fn blame(&self, record: usize, cause: Error, names: &[String]) -> BadRecord {
        let Page { target, inputs, .. } = self.page;
        let quote = |name: &String| {
            inputs.quote(record, (0..target.columns.len()).find(|&column| target.name(column) == name)?)
        };
        let values: Vec<_> = names.iter().map(|name| quote(name).unwrap_or("null".into())).collect();
        let joined = |parts: &[String]| (!parts.is_empty()).then(|| parts.join(", "));
        BadRecord { record, column: joined(names), value: joined(&values), cause }
    }
}
