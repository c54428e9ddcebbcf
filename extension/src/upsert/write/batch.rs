//! One batch: lock what differs, and write it.

use std::collections::HashSet;

use pgrx::pg_sys;

use super::removal::Removed;
use crate::base::sql_text::locking;
use crate::pg::error::{Error, Result, SqlState};
use crate::pg::memory::scratch;
use crate::pg::roles::Privilege;
use crate::pg::value::Address;
use crate::pg::{Memory, Value};
use crate::upsert::compare::finding::{Change, Finding};
use crate::upsert::convert::rows::Fate;
use crate::upsert::events::Emitter;
use crate::upsert::history::Effect;
use crate::upsert::page::Page;
use crate::upsert::search::{Match, Place};
use crate::upsert::spread::groups::{Given, Joining};

pub struct Written {
    pub records: Vec<usize>,
    pub outdated: Vec<usize>,
    pub inserted: usize,
    pub updated: usize,
    pub removed: Removed,
    /// It locked or tried to write a row, which takes a transaction id.
    pub touched: bool,
}

fn address(change: &Change) -> Address {
    change.place.expect("the table is not spread").address
}

impl Page<'_> {
    pub fn write_batch(&self, records: &[usize]) -> Result<Written> {
        self.reached_insert.set(false);
        let (tombstones, records): (Vec<_>, Vec<_>) =
            records.iter().partition(|&&record| self.rows.fates[record] == Fate::Delete);
        let is_outdated =
            |record, changed: &[u8]| self.arbiter.as_ref().is_some_and(|it| it.is_outdated(self, record, changed));
        let (mut outdated, tombstones): (Vec<_>, Vec<_>) = tombstones.iter().partition(|&&it| is_outdated(it, &[]));
        let mut removed = self.remove_rows(if self.settings.only_inserts { &[] } else { &tombstones })?;
        removed.own = removed.own.min(tombstones.len());
        if removed.own > 0 && self.settings.merges_repeats {
            // A later record may have the key of a row that has just gone.
            self.foreseen.borrow_mut().clear();
        }
        let mut unlockable = HashSet::new();
        let comparison = loop {
            let mut comparison = self.compare(&records);
            comparison.changes.retain(|_| !self.settings.only_inserts);
            let older = Vec::from_iter(comparison.changes.extract_if(.., |it| is_outdated(it.record, &it.changed)));
            let missed = self.lock_changes(&comparison.changes);
            if missed.is_empty() {
                outdated.extend(older.iter().map(|change| change.record));
                break comparison;
            }
            // Another session got to a row first, so compare again. If the same row version is missed twice, a
            // row-level security policy must be forbidding the lock.
            if !missed.iter().all(|change| unlockable.insert((change.record, change.place)))
                && (self.target.spread.is_none() || self.target.table.hides_rows)
            {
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
            outdated,
            updated,
            inserted: self.insert_new(&comparison.new).min(comparison.new.len()),
            touched: removed.own > 0
                || !(comparison.changes.is_empty() && comparison.new.is_empty() && unlockable.is_empty()),
            removed,
        })
    }

    fn places<'m>(memory: &'m Memory, changes: &[&Change]) -> [Option<Value<'m>>; 2] {
        Place::arrays(memory, changes.iter().filter_map(|change| change.place.as_ref()))
    }

    /// Takes the very lock that each UPDATE needs, so that it has none to queue for. Returns the
    /// changes whose row is no longer the version that was compared.
    fn lock_changes<'c>(&self, changes: &'c [Change]) -> Vec<&'c Change> {
        let referable: Vec<_> =
            self.slots().filter(|&slot| self.target.table.referable.contains(&self.attribute(slot).index)).collect();
        let (strong, weak): (Vec<_>, Vec<_>) =
            changes.iter().partition(|change| referable.iter().any(|&slot| change.changed[slot] == 1));
        [self.lock_alike(strong, true), self.lock_alike(weak, false)].concat()
    }

    fn lock_alike<'c>(&self, changes: Vec<&'c Change>, is_strong: bool) -> Vec<&'c Change> {
        if changes.is_empty() {
            return changes;
        }
        let (mut is_locked, bare) = (vec![false; changes.len()], self.target.bare(Privilege::Update));
        let clause = |waits| locking(if is_strong { "UPDATE" } else { "NO KEY UPDATE" }, waits);
        let mut lock = |waits| match (&bare, self.target.spread) {
            (Some(table), _) => is_locked = table.lock(changes.iter().map(|it| address(it)), is_strong, waits),
            (None, Some(_)) => self.lock_by_key(&changes, &clause(waits), &mut is_locked),
            (None, None) => self.lock_at(&changes, &clause(waits), &mut is_locked),
        };
        if self.settings.waits_for_rows {
            self.watchdog.avoiding_deadlock(lock)
        } else {
            lock(false)
        }
        changes.into_iter().zip(is_locked).filter(|(_, is_locked)| !is_locked).map(|(change, _)| change).collect()
    }

    fn lock_at(&self, changes: &[&Change], locking: &str, is_locked: &mut [bool]) {
        let each = |row: &[Option<Value>]| {
            let Match { given, place, .. } = Match::placed(row);
            is_locked[given] = place == changes[given].place;
        };
        scratch(|memory| {
            let [addresses, holders] = Self::places(memory, changes);
            let keys = changes.iter().map(|change| self.row(memory, change.record, self.key_slots()));
            let keys = self.target.table.is_partitioned.then(|| self.row_array(memory, keys));
            self.lock(locking).query(&[keys, addresses, holders], each)
        });
    }

    /// A spread table has no address to tell a row's version by, so each row is compared again as it is locked.
    fn lock_by_key(&self, changes: &[&Change], locking: &str, is_locked: &mut [bool]) {
        let findings = self.find(&Vec::from_iter(changes.iter().map(|change| change.record)), locking);
        for (change, is_locked) in changes.iter().zip(is_locked) {
            *is_locked = matches!(&findings[&change.record], Finding::Changed(now) if now.changed == change.changed);
        }
    }

    fn update_changes(&self, changes: &[Change]) -> usize {
        let slots: Vec<_> =
            self.slots().filter(|&slot| changes.iter().any(|change| change.changed[slot] == 1)).collect();
        if slots.is_empty() {
            return 0;
        }
        self.target.note_first_versions(|each| {
            let records = Vec::from_iter(changes.iter().map(|change| change.record));
            self.read_stored(&records, ", t.*", |stored| each(stored.values));
        });
        Emitter::around(self.target, self.events.update.as_deref(), Effect::Writes, |returning, emitter| {
            if let Some(table) = returning.is_empty().then(|| self.target.bare(Privilege::Update)).flatten() {
                table.update(changes.iter().map(|change| {
                    let changed = slots.iter().filter(|&&slot| change.changed[slot] == 1);
                    let value = |&slot: &usize| (self.attribute(slot).index, self.cell(change.record, slot).value());
                    (address(change), changed.map(value))
                }));
                return changes.len();
            }
            let Some(spread) = self.target.spread else {
                return scratch(|memory| {
                    let changes = Vec::from_iter(changes);
                    let (rows, changed) = self.changed_values(memory, &changes, &slots);
                    let [addresses, holders] = Self::places(memory, &changes);
                    self.update_at(&slots, returning)
                        .query(&[Some(rows), addresses, holders, Some(changed)], |row| emitter.note(row))
                });
            };
            let (matched, mut count) = (&self.inputs.fed[self.key_slots()], 0);
            let carried = &Vec::from_iter(slots.iter().map(|&slot| self.inputs.fed[slot]));
            for (nulls, alike) in self.by_null_key_parts(changes, |change| change.record) {
                let sql = |Joining { source, narrowing, .. }: &Joining| {
                    self.update(&slots, source, &format!("{} AND {narrowing}", self.target.same_key(&nulls)), returning)
                };
                scratch(|memory| {
                    let (rows, changed) = self.changed_values(memory, &alike, &slots);
                    let given = Given { carried, changed: Some(changed), ..Given::keys(rows, matched) };
                    spread.each_group(self.target, given, &[], sql, |statement, arguments| {
                        count += statement.query(arguments, |row| emitter.note(row))
                    });
                });
            }
            count
        })
    }

    /// Two arrays: rows that hold each change's key and new values, and each change's `changed` bytes.
    fn changed_values<'m>(&self, memory: &'m Memory, changes: &[&Change], slots: &[usize]) -> (Value<'m>, Value<'m>) {
        let row = |change: &&Change| {
            let changed = slots.iter().copied().filter(|&slot| change.changed[slot] == 1);
            self.row(memory, change.record, self.key_slots().chain(changed))
        };
        let changed = memory.array(pg_sys::BYTEAOID, changes.iter().map(|change| memory.bytea(&change.changed)));
        (self.row_array(memory, changes.iter().map(row)), changed)
    }
}
