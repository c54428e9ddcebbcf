//! Keeps each version of a row in the table of `history`. The rows that it is given are locked, and are an array of the
//! table's row type.

use pgrx::pg_sys;

use super::key::is_null;
use super::stamps::HistoryTable;
use super::target::Target;
use crate::base::sql_text::{list, quoted};
use crate::pg::error::{Result, raise};
use crate::pg::spi::Access;
use crate::pg::{Memory, Value, clock, memory};

/// What a statement does to its rows. One that is marked as deleted is removed.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Writes,
    Removes,
}

impl Target<'_> {
    pub fn keeps_history(&self) -> bool {
        self.shaping.history.is_some()
    }

    pub fn open_history(&self) -> Result<Option<&HistoryTable>> {
        let Some(setting) = &self.shaping.history else { return Ok(None) };
        if self.history.get().is_none() {
            let key = Vec::from_iter(self.key.parts.iter().map(|part| self.name(part.column).to_owned()));
            let _ = self.history.set(HistoryTable::open(self.memory, self.table, &key, setting)?);
        }
        Ok(self.history.get())
    }

    pub fn whole_row<'m>(&self, memory: &'m Memory, values: &[Option<Value>]) -> Value<'m> {
        let shape = &self.table.shape;
        shape.row(memory, shape.attributes.iter().map(|attribute| attribute.index).zip(values.iter().copied()))
    }

    /// Before stored rows change, gives a first version to those that are older than the history. `read` is to pass on
    /// each row's columns.
    pub fn note_first_versions(&self, read: impl FnOnce(&mut dyn FnMut(&[Option<Value>]))) {
        if self.keeps_history() {
            memory::scratch(|memory| {
                let mut rows = Vec::new();
                read(&mut |values| rows.push(self.whole_row(memory, values)));
                self.add_first_versions(memory.array(self.table.shape.oid(), rows));
            });
        }
    }

    pub fn add_first_versions(&self, rows: Value) {
        let Some(history) = self.open_history().unwrap_or_else(|error| raise(error)) else { return };
        let is_new = format!("NOT EXISTS (SELECT FROM {} t WHERE {} OFFSET 0)", history.name, self.is_its_version());
        self.run_on(history, &self.insertion(history, &is_new), rows, i64::MIN);
    }

    pub fn note_versions(&self, rows: Value, effect: Effect) {
        let Some(history) = self.open_history().unwrap_or_else(|error| raise(error)) else { return };
        // The clock is read under the rows' locks, so that no version ends before it began.
        let (now, name, source, same) = (clock::now(), &history.name, self.source(&[]), self.is_its_version());
        self.run_on(
            history,
            &format!("UPDATE {name} t SET valid_to = $2 FROM {source} WHERE {same} AND t.valid_to IS NULL"),
            rows,
            now,
        );
        if effect == Effect::Writes {
            self.run_on(history, &self.insertion(history, "true"), rows, now);
        }
    }

    /// The condition that `t` is a version of the row `s`.
    fn is_its_version(&self) -> String {
        let same = self.key.parts.iter().map(|part| {
            let [version, row] = [format!("t.{}", quoted(self.name(part.column))), format!("s.c{}", part.column)];
            let both_null = if part.may_be_null {
                format!(" OR {} AND {}", is_null(&version), is_null(&row))
            } else {
                String::new()
            };
            format!("({}{both_null})", self.same_key_part(part))
        });
        list(same, " AND ")
    }

    fn insertion(&self, history: &HistoryTable, condition: &str) -> String {
        let names = list(history.shared.iter().map(|&column| quoted(self.name(column))), ", ");
        let values = list(history.shared.iter().map(|column| format!("s.c{column}")), ", ");
        let is_present = self.marker.map_or("true".into(), |marker| marker.clears(&format!("s.c{}", marker.column)));
        format!(
            "INSERT INTO {} ({names}, valid_from) OVERRIDING SYSTEM VALUE SELECT {values}, $2 FROM {} WHERE {is_present} AND {condition}",
            history.name,
            self.source(&[])
        )
    }

    fn run_on(&self, history: &HistoryTable, sql: &str, rows: Value, time: i64) {
        let (sql, types) =
            (format!("{sql} AND {}", self.follows_columns()), [self.table.shape.array_oid(), pg_sys::TIMESTAMPTZOID]);
        // Left to itself, the planner reads the whole history for each batch. No index serves a key that may be NULL.
        let index = history.index.filter(|_| self.spread.is_none() && self.key.parts.iter().all(|it| !it.may_be_null));
        self.spi
            .prepare(sql, &types, index.map_or(Access::ByArguments, Access::ByIndex))
            .run(&[Some(rows), Some(Value::timestamptz(time))]);
    }
}
