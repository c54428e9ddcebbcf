//! Finds the records' stored rows, and what differs. It locks nothing, so an unchanged row is left exactly as it is.

use std::collections::BTreeMap;

use super::page::Page;
use crate::pg::probe::Probe;
use crate::pg::table::Attribute;
use crate::pg::value::Address;
use crate::pg::{self, Oid, Value};

pub struct Change {
    pub record: usize,
    pub address: Address,
    pub holder: Oid,
    /// A byte for each slot, 1 where the value differs.
    pub changed: Vec<u8>,
}

#[derive(Default)]
pub struct Comparison {
    pub new: Vec<usize>,
    pub changes: Vec<Change>,
}

impl Page<'_> {
    fn null_key_parts(&self, record: usize) -> Vec<bool> {
        self.rows.cells(record)[self.key_slots()].iter().map(|cell| cell.value().is_none()).collect()
    }

    fn keys(&self, records: &[usize]) -> Option<Value> {
        Some(self.row_array(records.iter().map(|&record| self.row(record, self.key_slots()))))
    }

    pub fn compare(&self, records: &[usize]) -> Comparison {
        let attributes: Vec<_> = self.slots().map(|slot| self.attribute(slot)).collect();
        let has_null_keys = self.target.key.iter().any(|part| part.may_be_null);
        if !has_null_keys
            && let Some(comparison) =
                self.spi.with_scratch(|| self.compare_by_probe(records, &attributes), |found| found)
        {
            return comparison;
        }
        // No operator that matches NULLs can use an index, so each pattern has its own statement.
        let (mut comparison, mut patterns) = (Comparison::default(), BTreeMap::<_, Vec<_>>::new());
        records.iter().for_each(|&record| patterns.entry(self.null_key_parts(record)).or_default().push(record));
        patterns.values().for_each(|records| self.compare_by_statement(records, &attributes, &mut comparison));
        comparison.new.sort_unstable();
        comparison
    }

    /// `None` if the stored row, whose value in each slot past the key `stored` gives, would stay as it is.
    fn differences(
        &self,
        record: usize,
        attributes: &[&Attribute],
        stored: impl Fn(usize) -> Option<Value>,
    ) -> Option<Vec<u8>> {
        let cells = self.rows.cells(record);
        let is_protected = |slot: usize| {
            let protection = self.protection.get().filter(|protection| protection.status == slot);
            protection.is_some_and(|protection| protection.keeps(cells, &stored, attributes))
        };
        let differs = |slot: usize| !cells[slot].keeps(stored(slot), attributes[slot]) && !is_protected(slot);
        let first = self.slots().skip(self.target.key.len()).find(|&slot| differs(slot))?;
        Some(self.slots().map(|slot| u8::from(slot == first || slot > first && differs(slot))).collect())
    }

    fn compare_by_probe(&self, records: &[usize], attributes: &[&Attribute]) -> Option<Comparison> {
        let (mut probe, mut comparison) = (
            Probe::begin(self.target.table, self.target.key_index_oid, &attributes[self.key_slots()])?,
            Comparison::default(),
        );
        for &record in records {
            pg::check_for_interrupts();
            let Some(row) =
                probe.find(self.rows.cells(record)[self.key_slots()].iter().filter_map(|cell| cell.value()))
            else {
                comparison.new.push(record);
                continue;
            };
            let changed = self.differences(record, attributes, |slot| row.value(attributes[slot].index));
            comparison.changes.extend(changed.map(|changed| Change {
                record,
                address: row.address(),
                holder: self.target.table.oid,
                changed,
            }));
        }
        probe.end();
        Some(comparison)
    }

    fn compare_by_statement(&self, records: &[usize], attributes: &[&Attribute], comparison: &mut Comparison) {
        let mut is_stored = vec![false; records.len()];
        let each = |row: &[Option<Value>]| {
            let [Some(number), Some(address), Some(holder), stored @ ..] = row else {
                unreachable!("system columns are never null")
            };
            let index = number.as_i64() as usize - 1;
            let (record, address, holder) = (records[index], address.as_address(), holder.as_oid());
            is_stored[index] = true;
            let changed = self.differences(record, attributes, |slot| stored[slot - self.target.key.len()]);
            comparison.changes.extend(changed.map(|changed| Change { record, address, holder, changed }));
        };
        let find = self.find(&self.null_key_parts(records[0]));
        self.spi.with_scratch(|| [self.keys(records)], |keys| find.query(&keys, each));
        comparison
            .new
            .extend(records.iter().zip(is_stored).filter(|(_, is_stored)| !is_stored).map(|(&record, _)| record));
    }

    /// Evaluates `expressions`, each after a comma, on each record's stored row, which they call `t`.
    pub fn read_stored(&self, records: &[usize], expressions: &str, mut each: impl FnMut(usize, &[Option<Value>])) {
        let is_null = |record: usize, slot: usize| self.rows.cells(record)[slot].value().is_none();
        for alike in
            records.chunk_by(|&left, &right| self.key_slots().all(|slot| is_null(left, slot) == is_null(right, slot)))
        {
            let select = self.select(&self.null_key_parts(alike[0]), expressions);
            let each = |row: &[Option<Value>]| each(alike[row[0].map_or(0, Value::as_i64) as usize - 1], &row[3..]);
            self.spi.with_scratch(|| [self.keys(alike)], |keys| select.query(&keys, each));
        }
    }

    /// The text that `expression` gives for each record's stored row.
    pub fn stored_texts(&self, records: &[usize], expression: &str) -> Vec<String> {
        let (mut texts, column) = (Vec::new(), format!(", ({expression})::pg_catalog.text"));
        self.read_stored(records, &column, |_, row| texts.extend(row[0].map(|text| text.as_str(&row).to_owned())));
        texts
    }

    /// Whether a row with the record's key has been committed, seen by our snapshot or not.
    pub fn exists_now(&self, record: usize) -> bool {
        self.find(&self.null_key_parts(record)).count_latest(&[self.keys(&[record])]) > 0
    }
}
