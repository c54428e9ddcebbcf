//! What a stored value becomes when its record lacks the field: what a new row would get, or what it is.

use std::rc::Rc;

use super::bad_record::is_conversion_error;
use super::convert::rows::Cell;
use super::page::{Keeper, Page};
use super::read::json::Json;
use super::settings::OnAbsent;
use super::target::Column;
use crate::pg::Value;
use crate::pg::catch::{Ending, subtransaction};
use crate::pg::error::Result;

/// Keeps a slot's value where the record lacks its field.
pub struct KeptIfAbsent(pub usize);

impl Keeper for KeptIfAbsent {
    fn slot(&self) -> usize {
        self.0
    }

    fn keeps<'v>(&self, _: usize, cells: &[Cell], _: &dyn Fn(usize) -> Option<Value<'v>>) -> bool {
        cells[self.0].is_absent()
    }
}

impl<'a> Page<'a> {
    /// Sets `blanks`, for the columns that some record has fed. One whose default may differ each time is kept, since
    /// every replay would write it.
    pub(super) fn prepare_blanks(&mut self) -> Result<()> {
        let (clears, is_positional) = (self.settings.on_absent != OnAbsent::Keep, self.target.is_positional());
        for slot in self.slots().filter(|&slot| self.rows.has_absent[slot] && (clears || is_positional)) {
            let (column, table) = (&self.target.columns[self.inputs.fed[slot]], self.target.table);
            let is_fed = || self.rows.whole().any(|record| !self.rows.cells(record)[slot].is_absent());
            if !self.inputs.has_fed(self.inputs.fed[slot]) && !is_fed() {
                continue;
            }
            let is_constant = table.has_constant_default(column.attribute);
            if !is_constant && !is_positional {
                continue;
            }
            let blank = table.default(self.target.memory, column.attribute);
            if clears && is_constant && (blank.is_some() || takes_null(column)?) {
                self.blanks[slot] = Some(Cell::of(blank));
            } else if is_positional {
                self.blanks[slot] = Some(Cell::of(blank));
                self.keepers.push(Rc::new(KeptIfAbsent(slot)));
            }
        }
        Ok(())
    }

    /// The slots in which this page could clear a value.
    pub fn clearing_slots(&self) -> Vec<usize> {
        self.slots().filter(|&slot| self.blanks[slot].is_some()).collect()
    }

    pub fn keep_absent(&mut self) {
        self.clearing_slots().into_iter().for_each(|slot| self.keepers.push(Rc::new(KeptIfAbsent(slot))));
    }
}

fn takes_null(column: &Column) -> Result<bool> {
    if column.attribute.is_not_null || !column.converter.is_domain() {
        return Ok(!column.attribute.is_not_null);
    }
    match subtransaction(Ending::Keep, || column.converter.convert(Json::NULL)) {
        Err(error) if is_conversion_error(&error) => Ok(false),
        converted => converted.map(|_| true),
    }
}
