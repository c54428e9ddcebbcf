//! Inserts a batch's new rows.

use crate::base::sql_text::EQUALS;
use crate::pg::Value;
use crate::pg::catch::catch;
use crate::pg::error::{Error, SqlState, raise};
use crate::pg::memory::scratch;
use crate::pg::roles::Privilege;
use crate::pg::spi::Access;
use crate::upsert::events::Emitter;
use crate::upsert::history::Effect;
use crate::upsert::page::Page;
use crate::upsert::spread::Engine;

const FEWEST_TO_COPY: usize = 50;
const MOST_PARAMETERS: usize = 30_000;

impl Page<'_> {
    pub(super) fn insert_new(&self, records: &[usize]) -> usize {
        if records.is_empty() {
            return 0;
        }
        Emitter::around(self.target, self.events.insert.as_deref(), Effect::Writes, |returning, emitter| {
            if self.target.engine() != Some(Engine::Inheritance) {
                let count = self.insert_rows(records, returning, emitter);
                let may_have_made_a_child = count < records.len() && self.target.table.may_route_rows;
                return count
                    + if may_have_made_a_child { self.count_in_new_children(records, returning, emitter) } else { 0 };
            }
            // INSERT neither counts nor returns a row that is redirected to a child, so the rows are read back.
            self.insert_rows(records, "", emitter);
            let mut count = 0;
            self.read_stored(records, if returning.is_empty() { "" } else { ", t.*" }, |stored| {
                emitter.note(stored.values);
                count += 1;
            });
            count
        })
    }

    /// A trigger may make the table's first child for a row. Only children that this transaction has made are read.
    fn count_in_new_children(&self, records: &[usize], returning: &str, emitter: &mut Emitter) -> usize {
        let (name, columns, mut count) = (&self.target.table.name, if returning.is_empty() { "" } else { ", t.*" }, 0);
        let is_new = format!(
            "t.tableoid {EQUALS} ANY (ARRAY(
                SELECT i.inhrelid FROM pg_catalog.pg_inherits i
                WHERE i.inhparent {EQUALS} {} AND pg_catalog.age(i.xmin) OPERATOR(pg_catalog.<=) 0))",
            self.target.table.oid.to_u32()
        );
        self.each_search(records, &is_new, |search, _| {
            let sql =
                format!("SELECT 1{columns} FROM {} JOIN {name} t ON {}", self.target.source(&[]), search.condition);
            let statement = self.spi.prepare(sql, &[self.target.table.shape.array_oid()], Access::ByArguments);
            count += statement.query(&[Some(search.rows)], |row| emitter.note(&row[1..]));
        });
        count
    }

    /// Neighbours that leave out the same defaulted columns share a statement, which keeps the order.
    fn insert_rows(&self, records: &[usize], returning: &str, emitter: &mut Emitter) -> usize {
        let defaulted: Vec<_> =
            self.slots().filter(|&slot| self.target.columns[self.inputs.fed[slot]].has_default()).collect();
        let omits = |record: usize, slot: usize| self.rows.cells(record)[slot].is_absent();
        let insert = |records: &[usize]| {
            let slots: Vec<_> =
                self.slots().filter(|slot| !(omits(records[0], *slot) && defaulted.contains(slot))).collect();
            if self.target.engine() == Some(Engine::Citus) {
                let copies = records.len() >= FEWEST_TO_COPY && returning.is_empty() && !self.had_failed_copy.get();
                return if copies {
                    self.copy_to_shards(records, &slots)
                } else {
                    self.insert_as_values(records, &slots, returning, emitter)
                };
            }
            let attributes = Vec::from_iter(slots.iter().map(|&slot| self.attribute(slot).index));
            let values = |&record: &usize| slots.iter().map(move |&slot| self.rows.cells(record)[slot].value());
            let bare = returning.is_empty().then(|| self.target.bare(Privilege::Insert)).flatten();
            if bare.is_some_and(|table| table.insert(&attributes, records.iter().map(values))) {
                return records.len();
            }
            self.insert_selected(records, &slots, returning, |row| emitter.note(row))
        };
        records
            .chunk_by(|&left, &right| defaulted.iter().all(|&slot| omits(left, slot) == omits(right, slot)))
            .map(insert)
            .sum()
    }

    fn insert_selected(
        &self,
        records: &[usize],
        slots: &[usize],
        returning: &str,
        each: impl FnMut(&[Option<Value>]),
    ) -> usize {
        scratch(|memory| {
            let rows = self.row_array(memory, records.iter().map(|&record| self.row(memory, record, self.slots())));
            self.insert(slots, returning).query(&[Some(rows)], each)
        })
    }

    /// Citus turns INSERT … SELECT into a COPY, which is four times as fast as VALUES, and loses the SQLSTATE of an error.
    /// So that is taken for a record's fault, which has the records tried again, now as VALUES.
    fn copy_to_shards(&self, records: &[usize], slots: &[usize]) -> usize {
        catch(|| Ok(self.insert_selected(records, slots, "", |_| ()))).unwrap_or_else(|error| {
            self.had_failed_copy.set(true);
            let is_unexplained = error.code.in_class(&["XX", "08"]);
            raise(Error { code: if is_unexplained { SqlState::INVALID_TEXT } else { error.code }, ..error })
        })
    }

    fn insert_as_values(&self, records: &[usize], slots: &[usize], returning: &str, emitter: &mut Emitter) -> usize {
        let insert = |records: &[usize]| {
            let values = |&record: &usize| slots.iter().map(move |&slot| self.rows.cells(record)[slot].value());
            let arguments: Vec<_> = records.iter().flat_map(values).collect();
            self.insert_values(slots, records.len(), returning).query(&arguments, |row| emitter.note(row))
        };
        records.chunks(MOST_PARAMETERS / slots.len()).map(insert).sum()
    }
}
