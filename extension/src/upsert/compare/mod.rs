//! Finds what differs between the records and their stored rows. It locks nothing, so an unchanged row is left exactly as it is.

pub mod duplicates;
pub mod stored;

use std::collections::BTreeSet;

use self::stored::Stored;
use crate::pg::value::Address;
use crate::pg::{Oid, Value};
use crate::upsert::page::Page;
use crate::upsert::statements::{list, quoted};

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
        let (attributes, mut comparison) =
            (Vec::from_iter(self.slots().map(|slot| self.attribute(slot).index)), Comparison::default());
        let was_looked_up = !self.target.table.hides_rows
            && self.look_up(records, |record, row| {
                let Some(row) = row else { return comparison.new.push(record) };
                if let Some(lookout) = &self.lookout {
                    lookout.see(record, row.value(lookout.attribute.index));
                }
                let changed = self.differences(record, |slot| row.value(attributes[slot]));
                let (address, holder) = (row.address(), self.target.table.oid);
                comparison.changes.extend(changed.map(|changed| Change { record, address, holder, changed }));
            });
        if was_looked_up { comparison } else { self.compare_by_statement(records) }
    }

    /// `None` if the stored row, whose value in each slot past the key `stored` gives, would stay as it is.
    fn differences<'v>(&self, record: usize, stored: impl Fn(usize) -> Option<Value<'v>>) -> Option<Vec<u8>> {
        let cells = self.rows.cells(record);
        let is_kept =
            |slot: usize| self.keepers.iter().any(|keeper| keeper.slot() == slot && keeper.keeps(cells, &stored));
        let differs = |slot: usize| !cells[slot].keeps(stored(slot)) && !is_kept(slot);
        let first = self.slots().skip(self.target.key.parts.len()).find(|&slot| differs(slot))?;
        Some(self.slots().map(|slot| u8::from(slot == first || slot > first && differs(slot))).collect())
    }

    fn compare_by_statement(&self, records: &[usize]) -> Comparison {
        let (key_width, mut changes, mut new) = (self.target.key.parts.len(), Vec::new(), BTreeSet::from_iter(records));
        let fed = self.slots().skip(key_width).map(|slot| self.attribute(slot));
        let read = fed.chain(self.lookout.as_ref().map(|lookout| lookout.attribute));
        let columns = list(read.map(|attribute| format!(", t.{}", quoted(&attribute.name))), "");
        self.read_stored(records, &columns, |Stored { record, address, holder, values }| {
            new.remove(&record);
            if let Some(lookout) = &self.lookout {
                lookout.see(record, values[values.len() - 1]);
            }
            let changed = self.differences(record, |slot| values[slot - key_width]);
            changes.extend(changed.map(|changed| Change { record, address, holder, changed }));
        });
        changes.sort_unstable_by_key(|change| change.record);
        Comparison { new: new.into_iter().copied().collect(), changes }
    }
}
