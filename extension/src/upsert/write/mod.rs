//! Takes the records through their batches: retries a timeout, and narrows a data error down to
//! its record.
//!
//! A step is one or more batches in a subtransaction. Past 64 subtransaction ids, every other
//! session's reads slow down, so steps grow until the whole call fits the ids that are spare.

mod batch;
pub mod batch_size;
mod blame;
mod insertion;
pub mod places;
pub mod removal;
mod tombstones;

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use self::removal::Removed;
use crate::pg::catch::{Ending, catch, subtransaction, subtransaction_ids};
use crate::pg::error::{Error, Result, SqlState};
use crate::upsert::bad_record::{BadRecord, is_data_error};
use crate::upsert::compare::duplicates::Distinct;
use crate::upsert::convert::rows::Fate;
use crate::upsert::page::Page;
use crate::upsert::spread::Engine;
use crate::upsert::write::batch_size::BatchSize;

/// Leaves some of the 64 to the caller's later statements.
const SUBTRANSACTION_IDS: usize = 40;
/// A job's page takes no more than this for all of its tables.
const LAST_SUBTRANSACTION_ID: usize = 56;
const MOST_RACES: usize = 100;
/// How many records of a spread table are compared ahead of their batches. Each read costs a statement for every shard
/// or chunk, so one read serves many batches.
const FORESEEN_RECORDS: usize = 2000;

#[derive(Clone, Default)]
pub struct Tally {
    pub written: Vec<usize>,
    /// The records that gave way to a newer row.
    pub outdated: Vec<usize>,
    pub inserted: usize,
    pub updated: usize,
    pub unchanged: usize,
    pub removed: Removed,
    pub batches: usize,
    touched: bool,
}

impl Tally {
    fn add(&mut self, other: Self) {
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.unchanged += other.unchanged;
        self.removed.add(other.removed);
        self.batches += other.batches;
        self.touched |= other.touched;
        self.written.extend(other.written);
        self.outdated.extend(other.outdated);
    }
}

/// Which of the distinct records a call writes. The default is all of them.
#[derive(Clone, Copy, Default)]
pub struct Part {
    pub from: usize,
    pub most: Option<usize>,
    /// How long the part may take. A batch that is likely to overrun this is not begun.
    pub time: Option<Duration>,
    /// The same call writes other tables too, any number of them.
    pub is_one_of_many: bool,
}

/// What a rollback must take back.
#[derive(Clone, Default)]
pub struct Progress {
    records: Vec<usize>,
    pub next: usize,
    end: usize,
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
    /// The records that were written in vain, in steps that failed.
    wasted: usize,
    /// Positions in `Progress::records`: where this part began, and the latest bad record.
    first: usize,
    last_reject: Option<usize>,
    deadline: Option<Instant>,
    last_batch_took: Duration,
    /// The records before this position have been compared ahead of their batches.
    foreseen_to: usize,
    is_one_of_many: bool,
}

impl<'a> Writer<'a> {
    pub fn new(page: &'a Page<'a>, distinct: Distinct, part: Part, size: &'a mut BatchSize) -> Self {
        if matches!(page.target.engine(), Some(Engine::Citus | Engine::Timescale { .. })) {
            size.widen();
        }
        let next = part.from.min(distinct.records.len());
        let end = next.saturating_add(part.most.unwrap_or(usize::MAX)).min(distinct.records.len());
        Self {
            page,
            overridden: distinct.overridden,
            size,
            progress: Progress { records: distinct.records, next, end, ..Progress::default() },
            timeouts: 0,
            batch: 0..0,
            narrowed: usize::MAX,
            timeouts_in_a_row: 0,
            timed_out_at: 0,
            races: 0,
            wasted: 0,
            last_batch_took: Duration::ZERO,
            foreseen_to: next,
            is_one_of_many: part.is_one_of_many,
            first: next,
            last_reject: None,
            deadline: part.time.map(|time| Instant::now() + time),
        }
    }

    /// The records that have had their turn, whatever came of it.
    pub fn taken(&self) -> &[usize] {
        &self.progress.records[self.first..self.progress.next]
    }

    fn remaining(&self) -> usize {
        self.progress.end - self.progress.next
    }

    pub fn write(&mut self) -> Result<()> {
        if self.is_one_of_many && subtransaction_ids() >= LAST_SUBTRANSACTION_ID {
            // With no subtransaction to undo, a step that fails after its rehearsal fails the call.
            return self.rehearse_and_write()?.map_err(|it| if is_data_error(&it) { self.lost_race() } else { it });
        }
        let mut spare = SUBTRANSACTION_IDS.saturating_sub(subtransaction_ids()).max(1);
        while self.remaining() > 0 && spare > 0 {
            let step = self.next_step(self.remaining().div_ceil(spare));
            match subtransaction(Ending::Keep, || self.write_step(step)) {
                Ok(tally) => {
                    spare -= usize::from(tally.touched);
                    self.advance(tally);
                }
                Err(error) => self.recover(error)?,
            }
        }
        self.write_rehearsed()
    }

    /// Tries each step in a subtransaction that is rolled back, and so keeps no id, and then writes it with none. The
    /// inner error is that of a step which has failed only the second time.
    fn rehearse_and_write(&mut self) -> Result<Result<()>> {
        while self.remaining() > 0 {
            let step = self.next_step(0);
            match subtransaction(Ending::Undo, || self.write_step(step.clone())) {
                Ok(tally) if !tally.touched => self.advance(tally),
                Ok(_) => match catch(|| self.write_step(step)) {
                    Ok(tally) => self.advance(tally),
                    Err(error) => return Ok(Err(error)),
                },
                Err(error) => self.recover(error)?,
            }
        }
        Ok(Ok(()))
    }

    /// Writes what is left once failures have used up the subtransaction ids. It all shares one subtransaction, in
    /// which a failure would undo all of it.
    fn write_rehearsed(&mut self) -> Result<()> {
        let mut restarts = 0;
        while self.remaining() > 0 {
            let before = self.progress.clone();
            let mut is_final = false;
            let outcome =
                subtransaction(Ending::Keep, || self.rehearse_and_write().inspect_err(|_| is_final = true)?);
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
        let length = self.size.get().max(at_least).min(self.narrowed).min(self.cautious_step()).min(self.remaining());
        self.progress.next..self.progress.next + length
    }

    /// Bad records may be rare, so steps stay long until failures have cost half as much as the whole. From then on a
    /// step is a quarter of the way from one bad record to the next.
    fn cautious_step(&self) -> usize {
        let Progress { next, end, rejects, .. } = &self.progress;
        let Some(last_reject) = self.last_reject.filter(|_| self.wasted > (end - self.first) / 2) else {
            return usize::MAX;
        };
        let usual_gap = (next - self.first) / rejects.len().max(1);
        (usual_gap.max(next.saturating_sub(last_reject)) / 4).max(1)
    }

    /// Whether a batch like the last would end too late.
    fn is_out_of_time(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() + self.last_batch_took > deadline)
    }

    /// Stops early if time runs out. `self.batch.end` then says how far it got.
    fn write_step(&mut self, step: Range<usize>) -> Result<Tally> {
        let mut tally = Tally::default();
        self.batch = step.start..step.start;
        while self.batch.end < step.end && (self.batch.is_empty() || !self.is_out_of_time()) {
            self.batch = self.batch.end..step.end.min(self.batch.end + self.size.get());
            self.look_ahead()?;
            let records = &self.progress.records[self.batch.clone()];
            let started = Instant::now();
            let written = self
                .page
                .watchdog
                .watch(Some(self.page.settings.batching.timeout), || self.page.write_batch(records))?;
            let (inserted, updated) = (written.inserted, written.updated);
            let changed = inserted + updated + written.removed.own;
            self.last_batch_took = started.elapsed();
            self.size.observe(records.len(), changed, self.last_batch_took);
            tally.add(Tally {
                inserted,
                updated,
                unchanged: records.len() - changed - written.outdated.len(),
                outdated: written.outdated,
                removed: written.removed,
                batches: 1,
                touched: written.touched,
                written: written.records,
            });
        }
        Ok(tally)
    }

    fn look_ahead(&mut self) -> Result<()> {
        let page = self.page;
        if page.target.spread.is_none() || self.batch.end <= self.foreseen_to {
            return Ok(());
        }
        let from = self.foreseen_to.max(self.batch.start);
        self.foreseen_to = self.progress.end.min(from + FORESEEN_RECORDS);
        let records = self.progress.records[from..self.foreseen_to].iter().copied();
        let records: Vec<_> = records.filter(|&record| page.rows.fates[record] == Fate::Write).collect();
        let findings = page.watchdog.watch(Some(page.settings.batching.timeout), || Ok(page.find(&records, "")))?;
        page.foreseen.borrow_mut().extend(findings);
        Ok(())
    }

    fn advance(&mut self, tally: Tally) {
        self.progress.tally.add(tally);
        self.progress.next = self.batch.end;
        if self.is_out_of_time() {
            self.progress.end = self.progress.next;
        }
        self.narrowed = self.narrowed.saturating_mul(2);
        self.races = 0;
        if self.batch.end > self.timed_out_at {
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
        self.wasted += self.batch.end - self.progress.next;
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
}
