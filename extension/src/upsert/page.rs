//! The converted records of one call, with all that is needed to write them.

use std::cell::{Cell, OnceCell};

use super::inputs::Inputs;
use super::protection::Protection;
use super::rows::Rows;
use super::settings::Settings;
use super::target::Target;
use crate::pg::Value;
use crate::pg::spi::Spi;
use crate::pg::table::Attribute;
use crate::pg::watchdog::Watchdog;

pub struct Page<'a> {
    pub spi: &'a Spi,
    pub watchdog: &'a Watchdog,
    pub settings: &'a Settings,
    pub target: &'a Target<'a>,
    pub inputs: &'a Inputs<'a>,
    pub rows: &'a Rows,
    /// The latest batch got as far as its INSERT, where a unique violation may be a lost race.
    pub reached_insert: Cell<bool>,
    pub protection: OnceCell<Protection>,
    /// Of `emit_changes`.
    pub topic: OnceCell<String>,
}

impl Page<'_> {
    pub fn slots(&self) -> std::ops::Range<usize> {
        0..self.inputs.fed.len()
    }

    pub fn key_slots(&self) -> std::ops::Range<usize> {
        0..self.target.key.parts.len()
    }

    pub fn attribute(&self, slot: usize) -> &Attribute {
        self.target.columns[self.inputs.fed[slot]].attribute
    }

    /// A value of the table's row type that holds the record's cells in `slots`.
    pub fn row(&self, record: usize, slots: impl Iterator<Item = usize>) -> Value {
        let cells = self.rows.cells(record);
        self.target.table.shape.row(slots.map(|slot| (self.attribute(slot).index, cells[slot].value())))
    }

    pub fn row_array(&self, rows: impl Iterator<Item = Value>) -> Value {
        Value::array(self.target.table.shape.oid(), rows)
    }
}
