//! The brake on clearing, so that a renamed field or a changed page wipes no column.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use super::drift::{Standing, Watch};
use super::replace::brake::Weight;
use crate::pg::Value;
use crate::upsert::convert::rows;
use crate::upsert::page::{Keeper, Page};

/// Fewer records than this may all lack a field by chance.
const FEWEST_RECORDS: usize = 10;
const FEWEST_HELD: u64 = 100;

/// By column: the values in the rows that were read, and how many of them were emptied.
pub type Weights = BTreeMap<String, Weight>;

struct Brake {
    slot: usize,
    column: String,
    is_on: bool,
    /// What the run has had, with this page's values.
    before: Weight,
    /// A record may be compared more than once.
    emptied: RefCell<HashSet<usize>>,
    has_held: Cell<bool>,
}

impl Keeper for Brake {
    fn slot(&self) -> usize {
        self.slot
    }

    fn keeps<'v>(&self, record: usize, cells: &[rows::Cell], stored: &dyn Fn(usize) -> Option<Value<'v>>) -> bool {
        let mut emptied = self.emptied.borrow_mut();
        if !cells[self.slot].is_absent() || stored(self.slot).is_none() || emptied.contains(&record) {
            return false;
        }
        let Weight { rows, going } = self.before.and(all_of(emptied.len() + 1));
        let holds = self.is_on || going >= FEWEST_HELD && going * 2 > rows;
        self.has_held.set(self.has_held.get() || holds);
        emptied.extend((!holds).then_some(record));
        holds
    }
}

fn all_of(count: usize) -> Weight {
    Weight { rows: count as u64, going: count as u64 }
}

#[derive(Default)]
pub struct Clearing {
    weights: Weights,
    brakes: Vec<Rc<Brake>>,
}

impl Clearing {
    /// Its keepers come last, so that they see only what no other keeps. A later part of a page brings no new values.
    pub fn begin(page: &mut Page, watch: &Watch, run: &Weights, is_first_part: bool) -> Self {
        let (mut clearing, records) = (Self::default(), page.rows.whole());
        let mut values = vec![0; page.slots().len()];
        for record in records.clone().filter(|_| is_first_part) {
            let cells = values.iter_mut().zip(page.rows.cells(record));
            cells.for_each(|(count, cell)| *count += u64::from(cell.value().is_some()));
        }
        for slot in page.slots().skip(page.key_slots().len()) {
            clearing.weights.insert(page.attribute(slot).name.clone(), Weight { rows: values[slot], going: 0 });
        }
        for slot in page.clearing_slots() {
            let column = page.attribute(slot).name.clone();
            let lacking = records.clone().filter(|&record| page.rows.cells(record)[slot].is_absent()).count();
            let count = records.clone().count();
            let is_on = match watch.standing(&column) {
                Standing::Released => continue,
                // Once most records have the field again, the few that lack it mean that.
                Standing::Held => lacking * 2 >= count,
                Standing::AlwaysFed => count >= FEWEST_RECORDS && lacking == count,
                Standing::SometimesFed => false,
            };
            let before = [run, &clearing.weights]
                .iter()
                .filter_map(|it| it.get(&column))
                .copied()
                .fold(Weight::default(), Weight::and);
            let (emptied, has_held) = Default::default();
            clearing.brakes.push(Rc::new(Brake { slot, column, is_on, before, emptied, has_held }));
        }
        page.keepers.extend(clearing.brakes.iter().map(|brake| brake.clone() as Rc<dyn Keeper>));
        clearing
    }

    /// Gives what the page adds to its run, and the columns whose values it has held.
    pub fn end(mut self) -> (Weights, Vec<String>) {
        for brake in &self.brakes {
            let weight = self.weights.entry(brake.column.clone()).or_default();
            *weight = weight.and(all_of(brake.emptied.borrow().len()));
        }
        (self.weights, self.brakes.iter().filter(|it| it.has_held.get()).map(|it| it.column.clone()).collect())
    }
}

/// Of pages that are written together, those that would put the brake on if each came alone.
pub fn pages_without_a_field(page: &Page, watch: &Watch) -> Vec<usize> {
    let is_always_fed = |&slot: &usize| matches!(watch.standing(&page.attribute(slot).name), Standing::AlwaysFed);
    let mut found = Vec::new();
    for slot in page.slots().filter(|&slot| page.rows.has_absent[slot]).filter(is_always_fed) {
        let mut pages = BTreeMap::<usize, (usize, bool)>::new();
        for record in page.rows.whole() {
            let (count, has_field) = pages.entry(page.inputs.segment(record).page).or_default();
            (*count, *has_field) = (*count + 1, *has_field || !page.rows.cells(record)[slot].is_absent());
        }
        found.extend(pages.into_iter().filter(|(_, (count, has))| *count >= FEWEST_RECORDS && !has).map(|it| it.0));
    }
    found
}

pub fn objection(job: &str, table: &str, column: &str) -> String {
    let accept =
        format!("SELECT intake.accept_drift('{}', '{}');", job.replace('\'', "''"), column.replace('\'', "''"));
    format!(
        "the records no longer feed column \"{column}\" of {table}, and its values are held; mend its rule or its field, \
         set on_absent = \"keep\", or to clear them run: {accept}"
    )
}
