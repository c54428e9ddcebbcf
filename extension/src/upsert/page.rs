//! The converted records of one call, with all that is needed to write them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use super::compare::finding::Foreseen;
use super::events::Events;
use super::settings::Settings;
use super::target::Target;
use super::write::removal::Dependants;
use crate::pg::shape::Attribute;
use crate::pg::spi::Spi;
use crate::pg::watchdog::Watchdog;
use crate::pg::{self, Memory, Value};
use crate::upsert::convert::rows::{self, Rows};
use crate::upsert::read::inputs::Inputs;

pub struct Page<'a> {
    pub spi: &'a Spi,
    pub watchdog: &'a Watchdog,
    pub settings: &'a Settings,
    pub target: &'a Target<'a>,
    pub inputs: &'a Inputs<'a>,
    pub rows: &'a Rows<'a>,
    /// The latest batch got as far as its INSERT, where a unique violation may be a lost race.
    pub reached_insert: Cell<bool>,
    /// Citus has refused some new rows, and has not said why.
    pub had_failed_copy: Cell<bool>,
    /// For each slot, what is written where a record lacks the field, if anything.
    pub blanks: Vec<Option<rows::Cell<'a>>>,
    pub keepers: Vec<Rc<dyn Keeper + 'a>>,
    pub arbiter: Option<Rc<dyn Arbiter + 'a>>,
    pub lookout: Option<Lookout<'a>>,
    pub events: Events,
    pub foreseen: RefCell<Foreseen>,
    pub dependants: Option<Rc<dyn Dependants>>,
}

/// Notes the records whose stored row has one of `values` in `attribute`. The records need not supply that column.
pub struct Lookout<'a> {
    pub attribute: &'a Attribute,
    pub values: Vec<Value<'a>>,
    pub found: RefCell<BTreeSet<usize>>,
}

impl Lookout<'_> {
    pub fn wants(&self, value: Option<Value>) -> bool {
        value.is_some_and(|value| self.values.iter().any(|&wanted| value.is_identical(wanted)))
    }

    pub fn see(&self, record: usize, stored: Option<Value>) {
        if self.wants(stored) {
            self.found.borrow_mut().insert(record);
        }
    }
}

/// Keeps a stored value that a record would change.
pub trait Keeper {
    fn slot(&self) -> usize;

    /// `stored` gives the row's value in each slot past the key.
    fn keeps<'v>(&self, record: usize, cells: &[rows::Cell], stored: &dyn Fn(usize) -> Option<Value<'v>>) -> bool;
}

/// Says which record of a key is the newer, where that is not simply the one that came last.
pub trait Arbiter {
    /// Puts the newest of a page's records with one key last.
    fn sort(&self, page: &Page, repeats: &mut [usize]);

    /// Sees the row that a record differs from. `stored` is as for a `Keeper`.
    fn see<'v>(&self, page: &Page, record: usize, stored: &dyn Fn(usize) -> Option<Value<'v>>);

    /// Whether the row stays as it is. `changed` is as in `Change`, and empty for a record that deletes.
    fn is_outdated(&self, page: &Page, record: usize, changed: &[u8]) -> bool;
}

/// A flag that is NULL is clear already, and not worth a write.
pub struct NullFlag(pub usize);

impl Keeper for NullFlag {
    fn slot(&self) -> usize {
        self.0
    }

    fn keeps<'v>(&self, _: usize, _: &[rows::Cell], stored: &dyn Fn(usize) -> Option<Value<'v>>) -> bool {
        stored(self.0).is_none()
    }
}

impl<'a> Page<'a> {
    /// The record's cell as it is written over a stored value.
    pub fn cell(&self, record: usize, slot: usize) -> rows::Cell<'a> {
        let cell = self.rows.cells(record)[slot];
        if cell.is_absent() { self.blanks[slot].unwrap_or(cell) } else { cell }
    }

    pub fn slots(&self) -> std::ops::Range<usize> {
        0..self.inputs.fed.len()
    }

    pub fn key_slots(&self) -> std::ops::Range<usize> {
        0..self.target.key.parts.len()
    }

    pub fn key_part(&self, record: usize, slot: usize) -> Option<Value<'_>> {
        self.rows.cells(record)[slot].value()
    }

    /// The slot (position in `Inputs::fed`) of a column, unless it is in the key or no record supplies it.
    pub fn slot_of(&self, name: &str) -> Option<usize> {
        self.slots().skip(self.target.key.parts.len()).find(|&slot| self.attribute(slot).name == name)
    }

    pub fn attribute(&self, slot: usize) -> &Attribute {
        self.target.columns[self.inputs.fed[slot]].attribute
    }

    /// A value of the table's row type that holds the record's cells in `slots`.
    pub fn row<'m>(&self, memory: &'m Memory, record: usize, slots: impl Iterator<Item = usize>) -> Value<'m> {
        pg::safe_point();
        let value = |slot: usize| self.cell(record, slot).value();
        self.target.table.shape.row(memory, slots.map(|slot| (self.attribute(slot).index, value(slot))))
    }

    pub fn row_array<'m>(&self, memory: &'m Memory, rows: impl Iterator<Item = Value<'m>>) -> Value<'m> {
        memory.array(self.target.table.shape.oid(), rows)
    }
}
