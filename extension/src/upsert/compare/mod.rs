//! Finds what differs between the records and their stored rows. It locks nothing, so an unchanged row is left exactly as it is.

mod by_sets;
pub mod duplicates;
pub mod finding;
pub mod stored;

use std::collections::{BTreeMap, HashMap};

use self::finding::{Change, Finding};
use self::stored::Stored;
use crate::base::sql_text::{list, quoted};
use crate::pg::Value;
use crate::upsert::page::Page;
use crate::upsert::search::Place;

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
                let place = Some(Place { address: row.address(), holder: self.target.table.oid });
                comparison.changes.extend(changed.map(|changed| Change { record, place, changed }));
            });
        if was_looked_up { comparison } else { self.compare_by_statement(records) }
    }

    /// Gives `Change::changed`, or `None` if the row would stay as it is. `stored` gives the row's value in a non-key
    /// slot.
    fn differences<'v>(&self, record: usize, stored: impl Fn(usize) -> Option<Value<'v>>) -> Option<Vec<u8>> {
        let cells = self.rows.cells(record);
        let is_kept = |slot| self.keepers.iter().any(|it| it.slot() == slot && it.keeps(record, cells, &stored));
        let is_other = |slot: usize| !self.cell(record, slot).keeps(stored(slot));
        let differs = |slot: usize| is_other(slot) && !is_kept(slot);
        let first = self.slots().skip(self.target.key.parts.len()).find(|&slot| differs(slot))?;
        self.arbiter.iter().for_each(|arbiter| arbiter.see(self, record, &stored));
        // Under a position, a row that differs may be another line's, of which nothing is to stay.
        let is_left_over = |slot: usize| cells[slot].is_absent() && self.target.is_positional() && is_other(slot);
        Some(
            self.slots()
                .map(|slot| u8::from(slot == first || slot > first && differs(slot) || is_left_over(slot)))
                .collect(),
        )
    }

    fn compare_by_statement(&self, records: &[usize]) -> Comparison {
        let (mut findings, mut unknown, mut comparison) = (BTreeMap::new(), Vec::new(), Comparison::default());
        for &record in records {
            match self.foreseen.borrow_mut().remove(&record) {
                Some(finding) => drop(findings.insert(record, finding)),
                None => unknown.push(record),
            }
        }
        findings.extend(self.find(&unknown, ""));
        for (record, finding) in findings {
            match finding {
                Finding::New => comparison.new.push(record),
                Finding::Same => {}
                Finding::Changed(change) => comparison.changes.push(change),
            }
        }
        comparison
    }

    /// Compares the records with their rows by an SQL statement. `locking` is its locking clause, or empty.
    pub fn find(&self, records: &[usize], locking: &str) -> HashMap<usize, Finding> {
        let key_width = self.target.key.parts.len();
        let fed = self.slots().skip(key_width).map(|slot| self.attribute(slot));
        let read = fed.chain(self.lookout.as_ref().map(|lookout| lookout.attribute));
        let columns = list(read.map(|attribute| format!(", t.{}", quoted(&attribute.name))), "");
        let mut findings: HashMap<_, _> = records.iter().map(|&record| (record, Finding::New)).collect();
        let mut note = |Stored { record, place, values }: Stored| {
            if let Some(lookout) = &self.lookout {
                lookout.see(record, values[values.len() - 1]);
            }
            let changed = self.differences(record, |slot| values[slot - key_width]);
            let finding = findings.get_mut(&record).expect("it was asked for");
            // Children of an inherited table may each have a row with the key. A column that differs in any of those
            // rows is written to all of them.
            match (finding, changed) {
                (Finding::Changed(known), Some(changed)) => {
                    known.changed.iter_mut().zip(changed).for_each(|(known, differs)| *known |= differs)
                }
                (Finding::Changed(_), None) => {}
                (finding, Some(changed)) => *finding = Finding::Changed(Change { record, place, changed }),
                (finding, None) => *finding = Finding::Same,
            }
        };
        if !locking.is_empty() {
            self.read_by_key(records, &columns, locking, note);
        } else if !self.read_by_sets(records, &columns, &mut note) {
            self.read_stored(records, &columns, note);
        }
        findings
    }
}
