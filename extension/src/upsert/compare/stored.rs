//! Finds the records' stored rows.

use std::collections::BTreeMap;

use pgrx::pg_sys;

use crate::base::sql_text::{list, quoted};
use crate::pg::lookup::{self, Found};
use crate::pg::memory::scratch;
use crate::pg::spi::Access;
use crate::pg::{self, Memory, Value};
use crate::upsert::page::Page;
use crate::upsert::search::{Match, Place, Search};

const FEWEST_FOR_A_RANGE: usize = 5;

/// What a statement has read of a record's row.
pub struct Stored<'a> {
    pub record: usize,
    /// `None` in a spread table.
    pub place: Option<Place>,
    pub values: &'a [Option<Value<'a>>],
}

impl Page<'_> {
    fn null_key_parts(&self, record: usize) -> Vec<bool> {
        self.rows.cells(record)[self.key_slots()].iter().map(|cell| cell.value().is_none()).collect()
    }

    pub fn keys<'m>(&self, memory: &'m Memory, records: &[usize]) -> Value<'m> {
        self.row_array(memory, records.iter().map(|&record| self.row(memory, record, self.key_slots())))
    }

    /// Hands each record and its stored row to `each`, or returns false where only a statement can find them.
    pub fn look_up(&self, records: &[usize], mut each: impl FnMut(usize, Option<Found>)) -> bool {
        let key = &self.target.key;
        self.target.spread.is_none()
            && !key.parts.iter().any(|part| part.may_be_null)
            && lookup::scan(self.target.table, &key.index, |lookup| {
                let mut has_looked_around = false;
                for (place, &record) in records.iter().enumerate() {
                    pg::safe_point();
                    let values = self.rows.cells(record)[self.key_slots()].iter().filter_map(|cell| cell.value());
                    let (found, rest) = (lookup.find(values), &records[place + 1..]);
                    let is_new = found.is_none();
                    each(record, found);
                    // New keys tend to come together, and to lie where no stored one does.
                    let part_of = |key: usize, slot| self.key_part(rest[key], slot).expect("it is never null");
                    if is_new
                        && rest.len() >= FEWEST_FOR_A_RANGE
                        && !std::mem::replace(&mut has_looked_around, true)
                        && lookup.has_none_among(rest.len(), part_of)
                    {
                        return rest.iter().for_each(|&record| each(record, None));
                    }
                }
            })
    }

    /// Evaluates `expressions` on each record's stored row `t`. Each expression has a comma in front: `, t.a, t.b`.
    pub fn read_stored(&self, records: &[usize], expressions: &str, mut each: impl FnMut(Stored)) {
        let mut places = Vec::new();
        if records.is_empty()
            || !self.look_up(records, |record, row| places.extend(row.map(|row| (record, row.address()))))
        {
            return self.read_by_key(records, expressions, "", each);
        }
        let mut unread: Vec<_> = places.iter().map(|&(record, _)| Some(record)).collect();
        scratch(|memory| {
            let addresses = memory.array(pg_sys::TIDOID, places.iter().map(|(_, address)| address.borrowed()));
            self.select_at(expressions).query(&[None, Some(addresses)], |row| {
                let Match { given, place, values } = Match::placed(row);
                each(Stored { record: unread[given].take().expect("an address has one row"), place, values })
            });
        });
        // A row that was updated in between has another address.
        self.read_by_key(&unread.into_iter().flatten().collect::<Vec<_>>(), expressions, "", each);
    }

    /// Groups the items by which parts of their key are NULL. Each group needs its own statement, because no operator
    /// that matches NULLs can use an index.
    pub fn by_null_key_parts<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        record_of: impl Fn(&T) -> usize,
    ) -> BTreeMap<Vec<bool>, Vec<T>> {
        let mut patterns = BTreeMap::<_, Vec<_>>::new();
        items
            .into_iter()
            .for_each(|item| patterns.entry(self.null_key_parts(record_of(&item))).or_default().push(item));
        patterns
    }

    /// Calls `work` for each group of `by_null_key_parts`, with a search for the group's rows that meet `condition`,
    /// and with the group's records.
    pub fn each_search(&self, records: &[usize], condition: &str, mut work: impl FnMut(&Search, &[usize])) {
        let (columns, index) = (&self.inputs.fed[self.key_slots()], self.target.key_index());
        for (nulls, alike) in self.by_null_key_parts(records.iter().copied(), |&record| record) {
            let condition = &format!("{} AND {condition}", self.target.same_key(&nulls));
            scratch(|memory| work(&Search { rows: self.keys(memory, &alike), columns, condition, index }, &alike));
        }
    }

    pub fn read_by_key(&self, records: &[usize], expressions: &str, locking: &str, mut each: impl FnMut(Stored)) {
        self.each_search(records, "true", |search, alike| {
            let read = |Match { given, place, values }: Match| each(Stored { record: alike[given], place, values });
            self.target.search(search, expressions, locking, read)
        });
    }

    /// The text that `expression` gives for each record's stored row, whatever the session's settings.
    pub fn stored_texts(&self, records: &[usize], expression: &str) -> Vec<String> {
        let (mut texts, column) = (Vec::new(), format!(", ({expression})::pg_catalog.text"));
        let read = |stored: Stored| texts.extend(stored.values[0].map(|text| text.str_in(&self.spi.memory).to_owned()));
        pg::settings::neutral(|| self.read_stored(records, &column, read));
        texts
    }

    /// The given columns of an array of rows, as a JSON array of distinct objects.
    pub fn rows_as_json(&self, rows: Value, columns: &[usize]) -> String {
        let names = list(columns.iter().map(|&column| format!("s.{}", quoted(self.target.name(column)))), ", ");
        let sql = format!(
            "SELECT pg_catalog.json_agg(picked.*) FROM (SELECT {names} FROM pg_catalog.unnest($1) s GROUP BY {}) picked
             WHERE {}",
            if columns.is_empty() { "()" } else { &names },
            self.target.follows_columns(),
        );
        let mut json = None;
        let statement = self.spi.prepare(sql, &[self.target.table.shape.array_oid()], Access::Any);
        pg::settings::neutral(|| statement.query(&[Some(rows)], |row| json = row[0].map(Value::spelled)));
        json.unwrap_or_else(|| "[]".into())
    }

    /// Whether a row with the record's key has been committed, seen by our snapshot or not.
    pub fn exists_now(&self, record: usize) -> bool {
        let mut exists = false;
        self.each_search(&[record], "true", |search, _| exists = self.target.has_now(search));
        exists
    }
}
