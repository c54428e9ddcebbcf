//! Finds what differs between the records and their stored rows. It locks nothing, so an unchanged row is left exactly as it is.

pub mod duplicates;
mod stored;

use std::collections::BTreeMap;

use crate::pg::table::Attribute;
use crate::pg::value::Address;
use crate::pg::{Oid, Value};
use crate::upsert::page::Page;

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
    pub fn compare(&self, records: &[usize]) -> Comparison {
        let attributes: Vec<_> = self.slots().map(|slot| self.attribute(slot)).collect();
        let mut comparison = Comparison::default();
        let was_looked_up = self.look_up(records, |record, row| {
            let Some(row) = row else { return comparison.new.push(record) };
            let changed = self.differences(record, &attributes, |slot| row.value(attributes[slot].index));
            let (address, holder) = (row.address(), self.target.table.oid);
            comparison.changes.extend(changed.map(|changed| Change { record, address, holder, changed }));
        });
        if !was_looked_up {
            // No operator that matches NULLs can use an index, so each pattern has its own statement.
            let mut patterns = BTreeMap::<_, Vec<_>>::new();
            records.iter().for_each(|&record| patterns.entry(self.null_key_parts(record)).or_default().push(record));
            patterns.values().for_each(|records| self.compare_by_statement(records, &attributes, &mut comparison));
            comparison.new.sort_unstable();
        }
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
        let is_kept = |slot: usize| {
            self.keepers.iter().any(|keeper| keeper.slot() == slot && keeper.keeps(cells, &stored, attributes))
        };
        let differs = |slot: usize| !cells[slot].keeps(stored(slot), attributes[slot]) && !is_kept(slot);
        let first = self.slots().skip(self.target.key.parts.len()).find(|&slot| differs(slot))?;
        Some(self.slots().map(|slot| u8::from(slot == first || slot > first && differs(slot))).collect())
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
            let changed = self.differences(record, attributes, |slot| stored[slot - self.target.key.parts.len()]);
            comparison.changes.extend(changed.map(|changed| Change { record, address, holder, changed }));
        };
        let find = self.find(&self.null_key_parts(records[0]));
        self.spi.with_scratch(|| [Some(self.keys(records))], |keys| find.query(&keys, each));
        comparison
            .new
            .extend(records.iter().zip(is_stored).filter(|(_, is_stored)| !is_stored).map(|(&record, _)| record));
    }
}
