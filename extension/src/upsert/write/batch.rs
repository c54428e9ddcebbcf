//! One batch: lock what differs, and write it.

use std::collections::HashSet;

use pgrx::pg_sys;

use super::removal::Removed;
use crate::base::error::{Error, Result, SqlState};
use crate::pg::memory::scratch;
use crate::pg::{Memory, Value};
use crate::upsert::compare::Change;
use crate::upsert::convert::rows::Fate;
use crate::upsert::page::Page;
use crate::upsert::statements::locking;

pub struct Written {
    pub records: Vec<usize>,
    pub inserted: usize,
    pub updated: usize,
    pub removed: Removed,
    /// It locked or tried to write a row, which takes a transaction id.
    pub touched: bool,
}

impl Page<'_> {
    pub fn write_batch(&self, records: &[usize]) -> Result<Written> {
        self.reached_insert.set(false);
        let (tombstones, records): (Vec<_>, Vec<_>) =
            records.iter().partition(|&&record| self.rows.fates[record] == Fate::Delete);
        let mut removed = self.remove_rows(if self.settings.only_inserts { &[] } else { &tombstones })?;
        removed.own = removed.own.min(tombstones.len());
        let mut unlockable = HashSet::new();
        let comparison = loop {
            let mut comparison = self.compare(&records);
            comparison.changes.retain(|_| !self.settings.only_inserts);
            let missed = self.lock_changes(&comparison.changes);
            if missed.is_empty() {
                break comparison;
            }
            // Another session got to a row first, so compare again. A version that is still there
            // and was missed before is one that a policy keeps from us.
            if !missed.iter().all(|change| unlockable.insert((change.holder, change.address))) {
                return Err(Error::new(
                    SqlState::INSUFFICIENT_PRIVILEGE,
                    format!("row-level security forbids updating a changed row of table {}", self.target.table.name),
                )
                .hint("Give the role an UPDATE policy for the rows that it collects."));
            }
        };
        // A rule can make a statement report any number of rows.
        let updated = self.update_changes(&comparison.changes).min(comparison.changes.len());
        self.reached_insert.set(true);
        Ok(Written {
            records: comparison
                .changes
                .iter()
                .map(|change| change.record)
                .chain(comparison.new.iter().copied())
                .collect(),
            updated,
            inserted: self.insert_new(&comparison.new).min(comparison.new.len()),
            touched: removed.own > 0
                || !(comparison.changes.is_empty() && comparison.new.is_empty() && unlockable.is_empty()),
            removed,
        })
    }

    fn places<'m, 'c>(memory: &'m Memory, changes: impl Iterator<Item = &'c Change> + Clone) -> [Option<Value<'m>>; 2] {
        [
            Some(memory.array(pg_sys::TIDOID, changes.clone().map(|change| change.address.borrowed()))),
            Some(memory.array(pg_sys::OIDOID, changes.map(|change| change.holder.into()))),
        ]
    }

    /// Takes the very lock that each UPDATE needs, so that it has none to queue for. Returns the
    /// changes whose row is no longer the version that was compared.
    fn lock_changes<'c>(&self, changes: &'c [Change]) -> Vec<&'c Change> {
        let referable: Vec<_> =
            self.slots().filter(|&slot| self.target.table.referable.contains(&self.attribute(slot).index)).collect();
        let (strong, weak): (Vec<_>, Vec<_>) =
            changes.iter().partition(|change| referable.iter().any(|&slot| change.changed[slot] == 1));
        [self.lock_alike(strong, "UPDATE"), self.lock_alike(weak, "NO KEY UPDATE")].concat()
    }

    fn lock_alike<'c>(&self, changes: Vec<&'c Change>, strength: &str) -> Vec<&'c Change> {
        if changes.is_empty() {
            return changes;
        }
        let mut is_locked = vec![false; changes.len()];
        let each = |row: &[Option<Value>]| {
            let [Some(number), Some(address), ..] = row else { unreachable!("system columns are never null") };
            let index = number.as_i64() as usize - 1;
            is_locked[index] = address.as_address() == changes[index].address;
        };
        scratch(|memory| {
            let [addresses, holders] = Self::places(memory, changes.iter().copied());
            let keys = changes.iter().map(|change| self.row(memory, change.record, self.key_slots()));
            let keys = self.target.table.is_partitioned.then(|| self.row_array(memory, keys));
            let lock = |waits| self.lock(&locking(strength, waits)).query(&[keys, addresses, holders], each);
            if self.settings.waits_for_rows { self.watchdog.patiently(lock) } else { lock(false) }
        });
        changes.into_iter().zip(is_locked).filter(|(_, is_locked)| !is_locked).map(|(change, _)| change).collect()
    }

    fn update_changes(&self, changes: &[Change]) -> usize {
        let slots: Vec<_> =
            self.slots().filter(|&slot| changes.iter().any(|change| change.changed[slot] == 1)).collect();
        if slots.is_empty() {
            return 0;
        }
        scratch(|memory| {
            let row = |change: &Change| {
                let changed = slots.iter().copied().filter(|&slot| change.changed[slot] == 1);
                self.row(memory, change.record, self.key_slots().chain(changed))
            };
            let [addresses, holders] = Self::places(memory, changes.iter());
            let changed = memory.array(pg_sys::BYTEAOID, changes.iter().map(|change| memory.bytea(&change.changed)));
            let rows = self.row_array(memory, changes.iter().map(row));
            self.update(&slots).run(&[Some(rows), addresses, holders, Some(changed)])
        })
    }

    /// Neighbours that leave out the same defaulted columns share a statement, which keeps the order.
    fn insert_new(&self, records: &[usize]) -> usize {
        let defaulted: Vec<_> =
            self.slots().filter(|&slot| self.target.columns[self.inputs.fed[slot]].has_default()).collect();
        let omits = |record: usize, slot: usize| self.rows.cells(record)[slot].is_absent();
        let insert = |records: &[usize]| {
            let slots: Vec<_> =
                self.slots().filter(|slot| !(omits(records[0], *slot) && defaulted.contains(slot))).collect();
            scratch(|memory| {
                let rows = self.row_array(memory, records.iter().map(|&record| self.row(memory, record, self.slots())));
                self.insert(&slots).run(&[Some(rows)])
            })
        };
        records
            .chunk_by(|&left, &right| defaulted.iter().all(|&slot| omits(left, slot) == omits(right, slot)))
            .map(insert)
            .sum()
    }
}
