//! Deletes, or marks, rows that were found to be unlisted.

use std::time::Instant;

use super::{Compared, Spelled};
use crate::base::error::Result;
use crate::jobs::batch_sizes;
use crate::jobs::changes::{self, Speller};
use crate::jobs::settings::OutputSettings;
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::catch::{Ending, subtransaction};
use crate::pg::{Value, roles};
use crate::upsert::settings::Batching;
use crate::upsert::write::batch_size::BatchSize;
use crate::upsert::write::places::Places;
use crate::upsert::write::removal::{Removed, Remover};

sql_function!("intake_delete_rows", delete_rows);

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

fn delete_rows(call: &Call) -> Answer<'_> {
    let Done { taken, removed, timeouts } = roles::as_invoker(|_| delete_given(call))?;
    let counts = [("taken", taken), ("deleted", removed.own), ("timeouts", timeouts)];
    let cascaded = ("cascaded", Some(call.memory.jsonb(&serde_json::json!(removed.below))));
    Ok(Some(call.row(&[&counts.map(|(name, count)| (name, Some(count.into())))[..], &[cascaded]].concat())))
}

fn delete_given(call: &Call) -> Result<Done> {
    let (settings, table) = (OutputSettings::of(call)?, call.required(0, "target")?.as_oid());
    let (rows, now): (Vec<Spelled>, _) = (call.parsed(1)?, call.required(6, "now")?.since_2000());
    settings.request(call, "[]")?.describe(|_, watchdog, target| {
        let compared = settings.replace.as_ref().map(|replace| Compared::new(target, replace)).transpose()?;
        // These rows were named by columns that have changed since. The next pass will find them again.
        let Some(compared) = compared.filter(|compared| call.text(5) == Some(&compared.shape())) else {
            return Ok(Done { taken: rows.len(), ..Done::default() });
        };
        let events = &changes::all(target, settings.emit_changes.as_deref(), Speller::Ours);
        let remover = Remover { watchdog, target, events, dependants: Some(&*settings.context.children), now };
        let (deleter, limits) = (Deleter { remover, compared }, settings.upsert.batching);
        if call.value(7).is_some_and(Value::as_bool) {
            return Ok(Done {
                taken: rows.len(),
                removed: watchdog.watch(None, || deleter.delete(&rows))?,
                timeouts: 0,
            });
        }
        batch_sizes::learning(table, limits, call.value(8), |size| deleter.one_batch(limits, size, &rows))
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
        for alike in self.compared.read(&columns, rows.iter().cloned()) {
            self.remover.lock(&alike.search(&columns, target.key_index()), &mut places);
        }
        self.remover.remove(&places)
    }
}
