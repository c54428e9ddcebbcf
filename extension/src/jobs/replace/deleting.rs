//! Deletes, or marks, rows that were found to be unlisted.

use std::time::Instant;

use pgrx::pg_sys;

use super::{Compared, Spelled};
use crate::base::error::Result;
use crate::jobs::batch_sizes;
use crate::jobs::changes::{self, Change, Speller};
use crate::jobs::settings::OutputSettings;
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::catch::{Ending, subtransaction};
use crate::pg::spi::{Access, Spi};
use crate::pg::watchdog::Watchdog;
use crate::pg::{Value, roles};
use crate::upsert::marker::Kind;
use crate::upsert::read::json::Json;
use crate::upsert::settings::Batching;
use crate::upsert::statements::{EQUALS, locking, own_rows, quoted};
use crate::upsert::target::Target;
use crate::upsert::write::batch_size::BatchSize;

sql_function!("intake_delete_rows", delete_rows);

struct Deleter<'a> {
    spi: &'a Spi,
    watchdog: &'a Watchdog,
    target: &'a Target<'a>,
    compared: Compared<'a>,
    topic: Option<&'a str>,
    /// The time, as a JSON string.
    now: &'a str,
}

#[derive(Default)]
struct Done {
    /// Of the rows given. Some may have gone, or left the scope, since they were found.
    taken: usize,
    deleted: usize,
    timeouts: usize,
}

fn delete_rows(call: &Call) -> Answer<'_> {
    let done = roles::as_invoker(|_| delete_given(call))?;
    let counts = [("taken", done.taken), ("deleted", done.deleted), ("timeouts", done.timeouts)];
    Ok(Some(call.row(&counts.map(|(name, count)| (name, Some(count.into()))))))
}

fn delete_given(call: &Call) -> Result<Done> {
    let (settings, table, now) = (OutputSettings::of(call)?, call.required(0, "target")?.as_oid(), call.json(6));
    let rows: Vec<Spelled> = call.parsed(1)?;
    settings.request(call, "[]")?.describe(|spi, watchdog, target| {
        let compared = settings.replace.as_ref().map(|replace| Compared::new(target, replace)).transpose()?;
        // These rows were named by columns that have changed since. The next pass will find them again.
        let Some(compared) = compared.filter(|compared| call.text(5) == Some(&compared.shape())) else {
            return Ok(Done { taken: rows.len(), ..Done::default() });
        };
        let (topic, now) = (settings.emit_changes.as_deref(), now.as_deref().unwrap_or("null"));
        let (deleter, limits) = (Deleter { spi, watchdog, target, compared, topic, now }, settings.upsert.batching);
        if call.value(7).is_some_and(Value::as_bool) {
            return Ok(Done {
                taken: rows.len(),
                deleted: watchdog.watch(None, || deleter.delete(&rows))?,
                timeouts: 0,
            });
        }
        batch_sizes::learning(table, limits, call.value(8), |size| deleter.one_batch(limits, size, &rows))
    })
}

impl Deleter<'_> {
    fn one_batch(&self, limits: Batching, size: &mut BatchSize, rows: &[Spelled]) -> Result<Done> {
        let (watchdog, mut timeouts) = (self.watchdog, 0);
        loop {
            let (batch, started) = (&rows[..rows.len().min(size.get())], Instant::now());
            match subtransaction(Ending::Keep, || watchdog.watch(Some(limits.timeout), || self.delete(batch))) {
                Ok(deleted) => {
                    size.observe(batch.len(), deleted, started.elapsed());
                    return Ok(Done { taken: batch.len(), deleted, timeouts });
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

    /// Locks the rows by their keys, so that one that is updated meanwhile cannot slip away.
    fn delete(&self, rows: &[Spelled]) -> Result<usize> {
        let (table, mut addresses, mut holders) = (self.target.table, Vec::new(), Vec::new());
        let strength = if self.target.marker.is_some() { "NO KEY UPDATE" } else { "UPDATE" };
        for alike in self.compared.read(&self.compared.key_and_scope(), rows.iter().cloned()) {
            self.watchdog.patiently(|waits| {
                let (sql, access) = self.target.by_key("", &alike.condition, &locking(strength, waits));
                self.spi.prepare(sql, &[table.shape.array_oid()], access).query(&[Some(alike.rows)], |row| {
                    addresses.extend(row[1].map(Value::as_address));
                    holders.extend(row[2].map(|holder| Value::from(holder.as_oid())));
                })
            });
        }
        if addresses.is_empty() {
            return Ok(0);
        }
        let mut types = vec![pg_sys::TIDARRAYOID, pg_sys::OIDARRAYOID];
        let mut arguments = vec![
            Some(self.spi.memory.array(pg_sys::TIDOID, addresses.iter().map(|address| address.borrowed()))),
            Some(self.spi.memory.array(pg_sys::OIDOID, holders)),
        ];
        let (verb, change) = match self.target.marker {
            None => (format!("DELETE FROM {} t", own_rows(table)), Change::Delete),
            Some(marker) => {
                let column = &self.target.columns[marker.column];
                let mark = Json::well_formed(if marker.kind == Kind::Flag { "true" } else { self.now });
                types.push(column.attribute.oid);
                arguments.push(column.converter.convert(mark)?);
                (format!("UPDATE {} t SET {} = $3", own_rows(table), quoted(&column.attribute.name)), Change::Update)
            }
        };
        let mut sql = format!("{verb} WHERE t.ctid {EQUALS} ANY ($1)");
        if table.is_partitioned {
            sql += &format!(
                " AND (t.ctid, t.tableoid) {EQUALS} ANY (SELECT * FROM ROWS FROM (pg_catalog.unnest($1), pg_catalog.unnest($2)))"
            );
        }
        sql += &changes::returning(self.target, self.topic, change, Speller::Ours);
        let access = if table.is_partitioned { Access::ByArguments } else { Access::ByAddress };
        Ok(self.spi.prepare(sql, &types, access).run(&arguments))
    }
}
