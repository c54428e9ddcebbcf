//! Records converted to the table's types.

use std::collections::HashMap;

use super::digest::{Digested, RowDigester};
use super::habits::Habits;
use crate::pg::catch::{Ending, subtransaction};
use crate::pg::error::{Error, Result, SqlState};
use crate::pg::{self, Value};
use crate::upsert::bad_record::{BadRecord, is_conversion_error};
use crate::upsert::read::inputs::{Gathered, Inputs};
use crate::upsert::read::json::Json;
use crate::upsert::read::records::Records;
use crate::upsert::settings::OnBadRecord;
use crate::upsert::shaping::Shaping;
use crate::upsert::target::Target;

/// This many cells take a gigabyte. One wide record among many empty ones could ask for all the memory there is.
const MOST_CELLS: usize = 64_000_000;

#[derive(Clone, Copy)]
pub enum Cell<'m> {
    Empty(Empty),
    Value(Value<'m>),
}

/// Apart from `Cell`, which is then no larger than a `Value`.
#[derive(Clone, Copy)]
pub enum Empty {
    Absent,
    Null,
}

const _: () = assert!(size_of::<Cell>() == 16);

impl<'m> Cell<'m> {
    pub fn value(self) -> Option<Value<'m>> {
        match self {
            Self::Value(value) => Some(value),
            Self::Empty(_) => None,
        }
    }

    pub fn is_absent(self) -> bool {
        matches!(self, Self::Empty(Empty::Absent))
    }

    pub fn of(value: Option<Value<'m>>) -> Self {
        value.map_or(Self::Empty(Empty::Null), Self::Value)
    }

    /// Whether storing the cell would leave `stored` as it is.
    pub fn keeps(self, stored: Option<Value>) -> bool {
        match (self, stored) {
            (Self::Empty(Empty::Absent), _) | (Self::Empty(Empty::Null), None) => true,
            (Self::Value(value), Some(stored)) => value.is_identical(stored),
            _ => false,
        }
    }
}

/// What is to become of a record. Unless it is written, only its key is converted.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Write,
    Delete,
    Skip,
}

/// A record that is both to be skipped and to be deleted is deleted, since its row may have been stored before.
fn fates(shaping: &Shaping, records: &Records) -> Vec<Fate> {
    let mut fates = vec![Fate::Write; records.len()];
    for (condition, fate) in [(&shaping.skip_when, Fate::Skip), (&shaping.delete_when, Fate::Delete)] {
        let meets = condition.iter().flat_map(|condition| condition.test(records));
        fates.iter_mut().zip(meets).filter(|(_, meets)| *meets).for_each(|(own, _)| *own = fate);
    }
    fates
}

/// One cell for each record and each of `Inputs::fed`; a cell's place in that list is its slot.
pub struct Rows<'m> {
    cells: Vec<Cell<'m>>,
    width: usize,
    pub fates: Vec<Fate>,
    watched_slot: Option<usize>,
    /// The records that converted as far as they had to, and are not skipped.
    pub good: Vec<usize>,
    /// The records whose key converted, whatever became of the rest.
    pub keyed: Vec<usize>,
    pub unknown_fields: Vec<String>,
    pub habits: Habits,
    /// For each slot, whether some record lacks its field.
    pub has_absent: Vec<bool>,
    pub digested: Vec<Digested>,
    /// Each group of good records with one key, in the order received.
    pub repeats: Vec<Vec<usize>>,
    /// For a record that has taken the cells which it lacked from an earlier one: that one.
    predecessors: HashMap<usize, usize>,
}

impl<'m> Rows<'m> {
    pub fn convert(
        target: &Target<'m>,
        inputs: &Inputs,
        policy: OnBadRecord,
        rejects: &mut Vec<BadRecord>,
    ) -> Result<Self> {
        let (count, width) = (inputs.records.len(), inputs.fed.len());
        if count * width > MOST_CELLS {
            return Err(Error::new(
                SqlState::PROGRAM_LIMIT,
                format!("{count} records of {width} columns are more than {MOST_CELLS} values"),
            )
            .hint("Pass fewer records at a time."));
        }
        let mut cells = Vec::new();
        cells.try_reserve_exact(count * width).map_err(|_| Error::out_of_memory())?;
        cells.resize(count * width, Cell::Empty(Empty::Absent));
        let mut rows = Self {
            cells,
            width,
            fates: fates(target.shaping, inputs.records),
            watched_slot: inputs.watched_slot(),
            good: Vec::new(),
            keyed: Vec::new(),
            unknown_fields: Vec::new(),
            habits: inputs.settle_habits(),
            has_absent: vec![false; width],
            digested: Vec::new(),
            repeats: Vec::new(),
            predecessors: HashMap::new(),
        };
        let (mut gathered, mut digester) = (inputs.gatherer(), RowDigester::new(target, inputs));
        let mut record = 0;
        while record < count {
            // Catching an input function's error needs a subtransaction. It writes nothing, so it takes no transaction
            // id.
            let mut column = None;
            let outcome = subtransaction(Ending::Keep, || {
                while record < count {
                    pg::safe_point();
                    rows.convert_one(target, inputs, &mut gathered, record, &mut column)?;
                    digester.as_mut().map(|digester| rows.add_digest(target, inputs, digester, record)).transpose()?;
                    rows.good.extend((rows.fates[record] != Fate::Skip).then_some(record));
                    record += 1;
                }
                Ok(())
            });
            match outcome {
                Err(cause) if is_conversion_error(&cause) && rows.fates[record] == Fate::Skip => record += 1,
                Err(mut cause) if is_conversion_error(&cause) => {
                    let value = column.and_then(|column| inputs.value(&gathered, column).ok()?);
                    let advice = || target.columns[column?].converter.advice(value?);
                    cause.fields.hint = cause.fields.hint.take().or_else(advice);
                    let value = value.map(|value| value.storable().into_owned());
                    let column = column.map(|column| target.name(column).to_owned());
                    BadRecord { record, column, value, cause }.set_aside(inputs, policy, rejects)?;
                    record += 1;
                }
                outcome => outcome?,
            }
        }
        rows.digested = digester.map(|digester| digester.digested).unwrap_or_default();
        rows.unknown_fields = inputs.unknown_fields(&gathered);
        Ok(rows)
    }

    fn convert_one<'a>(
        &mut self,
        target: &Target<'m>,
        inputs: &Inputs<'a>,
        gathered: &mut Gathered<'a>,
        record: usize,
        current: &mut Option<usize>,
    ) -> Result<()> {
        *current = None;
        inputs.gather(record, gathered)?;
        let digest = target.digest.as_ref().map(|digest| digest.column);
        let needs_all = self.fates[record] == Fate::Write || digest.is_some();
        for (slot, &column) in inputs.fed.iter().enumerate() {
            if !needs_all && slot >= target.key.parts.len() && Some(slot) != self.watched_slot || Some(column) == digest
            {
                continue;
            }
            *current = Some(column);
            let described = &target.columns[column];
            let mut cell = match inputs.value(gathered, column)? {
                None => Cell::Empty(Empty::Absent),
                Some(json) => Cell::of(described.converter.convert(json)?),
            };
            if let Some(part) = target.key.parts.get(slot) {
                match cell {
                    Cell::Empty(Empty::Absent) if !part.may_be_null || described.has_default() => {
                        return Err(Error::new(SqlState::NOT_NULL_VIOLATION, "no field gives this key column a value")
                            .hint("If the field has another name, map it in the columns argument."));
                    }
                    Cell::Empty(Empty::Null) if !part.may_be_null => {
                        return Err(Error::new(SqlState::NOT_NULL_VIOLATION, "a key column is null").hint(format!(
                            "If such a row is no record, as one of units, set skip_when = {{ {} = {{ exists = false }} }}.",
                            serde_json::json!(inputs.field_of(column).unwrap_or(target.name(column)))
                        )));
                    }
                    Cell::Empty(Empty::Absent) => cell = Cell::Empty(Empty::Null),
                    _ => {}
                }
                if slot + 1 == target.key.parts.len() && digest.is_none() {
                    self.keyed.push(record);
                }
            }
            self.has_absent[slot] |= cell.is_absent();
            self.cells[record * self.width + slot] = cell;
        }
        Ok(())
    }

    fn add_digest(
        &mut self,
        target: &Target<'m>,
        inputs: &Inputs,
        digester: &mut RowDigester,
        record: usize,
    ) -> Result<()> {
        let digest = format!("\"{}\"", digester.digest(inputs, record, |slot| self.cells(record)[slot].value()));
        let converted = target.columns[inputs.fed[digester.slot]].converter.convert(Json::well_formed(&digest))?;
        self.cells[record * self.width + digester.slot] = Cell::of(converted);
        self.keyed.push(record);
        Ok(())
    }

    /// Gives each record what it lacks, and the one before it with its key has. Nothing crosses a deletion.
    pub fn merge_repeats(&mut self) {
        for pair in self.repeats.iter().flat_map(|repeats| repeats.windows(2)) {
            let (earlier, later) = (pair[0], pair[1]);
            if self.fates[earlier] == Fate::Write && self.fates[later] == Fate::Write {
                self.predecessors.insert(later, earlier);
                for slot in 0..self.width {
                    if self.cells[later * self.width + slot].is_absent() {
                        self.cells[later * self.width + slot] = self.cells[earlier * self.width + slot];
                    }
                }
            }
        }
    }

    /// A record, and then those that were merged into it, the latest first.
    pub fn with_merged(&self, record: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(record), |later| self.predecessors.get(later).copied())
    }

    /// The places in `keyed` of some records.
    pub fn keyed_among(&self, records: &std::ops::Range<usize>) -> std::ops::Range<usize> {
        self.keyed.partition_point(|&it| it < records.start)..self.keyed.partition_point(|&it| it < records.end)
    }

    pub fn skipped(&self) -> impl Iterator<Item = usize> {
        (0..self.fates.len()).filter(|&record| self.fates[record] == Fate::Skip)
    }

    /// The good records that are to be written, and so have all of their cells.
    pub fn whole(&self) -> impl Iterator<Item = usize> + Clone {
        self.good.iter().copied().filter(|&record| self.fates[record] == Fate::Write)
    }

    pub fn cells(&self, record: usize) -> &[Cell<'m>] {
        &self.cells[record * self.width..][..self.width]
    }
}
