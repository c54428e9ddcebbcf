//! Deletes, or marks, rows that were found to be unlisted.

use std::time::Instant;

use super::compared::{Compared, Spelled};
use crate::jobs::children::cascade::Children;
use crate::jobs::ledger::Ledger;
use crate::jobs::output::Output;
use crate::jobs::passes::step::Evidence;
use crate::jobs::{batch_sizes, changes};
use crate::pg::catch::{Ending, subtransaction};
use crate::pg::clock::Moment;
use crate::pg::convert::Jsonb;
use crate::pg::error::Result;
use crate::pg::row::sql_row;
use crate::pg::{reserve, roles, routine};
use crate::upsert::settings::Batching;
use crate::upsert::write::batch_size::BatchSize;
use crate::upsert::write::places::Places;
use crate::upsert::write::removal::{Removed, Remover};

sql_row! {
    /// Rows of one table that are to be deleted.
    struct Pending {
        output: String,
        shape: String,
        rows: Jsonb<Vec<Spelled>>,
        /// They are all of that table's, and go in one statement.
        is_whole: bool,
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Amount {
    OneBatch,
    All,
}

struct Deleter<'a> {
    remover: Remover<'a>,
    compared: Compared<'a>,
}

#[derive(Default)]
struct Done {
    /// How many of the given rows were dealt with. Some may have gone, or left the scope, since they were found.
    taken: usize,
    removed: Removed,
    timeouts: usize,
}

/// Deletes what is pending for a claim, and completes a pass that then has nothing left.
pub fn delete_pending(ledger: &mut Ledger, claim: usize, amount: Amount) -> Result<()> {
    let (partition, job) = (ledger.claims[claim].pass.id, &ledger.run.job);
    let mut has_more = true;
    while has_more {
        let next =
            routine::call("_next_deletions", &[("partition_id", &partition), ("at_once", &(amount == Amount::All))]);
        let Some(pending): Option<Pending> = next else { break };
        let output = job.definition.output(&pending.output)?;
        let delete = |_| delete(output, &pending, job.table(output).batch_size, ledger.now);
        let done = reserve::during(|| roles::as_invoker(delete))?;
        ledger.count_removed(&output.name, &done.removed).timeouts += done.timeouts as u64;
        has_more = routine::call("_forget_deletions", &[("partition_id", &partition), ("taken", &done.taken)]);
        if has_more && amount == Amount::OneBatch {
            return Ok(());
        }
    }
    ledger.step(claim, Evidence::Deleted);
    Ok(())
}

fn delete(output: &Output, pending: &Pending, batch_size: Option<i32>, now: Moment) -> Result<Done> {
    let (settings, rows, now) = (&output.settings, &pending.rows.0, now.0 - Moment::YEAR_2000.0);
    output.request("[]").describe(|_, watchdog, target| {
        let compared = settings.replace.as_ref().map(|replace| Compared::new(target, &replace.scope)).transpose()?;
        // These rows were named by columns that have changed since. The next pass will find them again.
        let Some(compared) = compared.filter(|compared| pending.shape == compared.shape()) else {
            return Ok(Done { taken: rows.len(), ..Done::default() });
        };
        let (events, children) = (&changes::all(target, settings.emit_changes.as_deref()), Children::of(output));
        let remover = Remover { watchdog, target, events, dependants: Some(&children), now };
        let (deleter, limits) = (Deleter { remover, compared }, settings.upsert.batching);
        if pending.is_whole {
            let removed = watchdog.watch(None, || deleter.delete(rows))?;
            return Ok(Done { taken: rows.len(), removed, timeouts: 0 });
        }
        batch_sizes::learning(output.target, limits, batch_size, |size| deleter.one_batch(limits, size, rows))
    })
}

impl Deleter<'_> {
    fn one_batch(&self, limits: Batching, size: &mut BatchSize, rows: &[Spelled]) -> Result<Done> {
        let (watchdog, mut timeouts) = (self.remover.watchdog, 0);
        loop {
            let (batch, started) = (&rows[..rows.len().min(size.get())], Instant::now());
            match subtransaction(Ending::Keep, || watchdog.watch(Some(limits.timeout), || self.delete(batch))) {
                Ok(removed) => {
                    size.observe(batch.len(), removed.own, started.elapsed());
                    return Ok(Done { taken: batch.len(), removed, timeouts });
                }
                Err(error) if watchdog.take_timeout() => {
                    size.halve(batch.len());
                    timeouts += 1;
                    if timeouts > limits.retries {
                        return Err(error.hint("Look for slow triggers or foreign keys on the table, lower batch_min or raise batch_timeout."));
                    }
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn delete(&self, rows: &[Spelled]) -> Result<Removed> {
        let (target, columns) = (self.remover.target, self.compared.key_and_scope());
        let mut places = Places::new(target);
        for alike in self.compared.read(&columns, rows.iter()) {
            self.remover.lock(&alike.search(&columns, target.key_index()), &mut places);
        }
        self.remover.remove(&places)
    }
}
