//! Finds the records' stored rows.

use pgrx::pg_sys;

use crate::pg::lookup::{Found, Lookup};
use crate::pg::spi::Access;
use crate::pg::{self, Value};
use crate::upsert::page::Page;
use crate::upsert::statements::{list, quoted};

impl Page<'_> {
    pub fn null_key_parts(&self, record: usize) -> Vec<bool> {
        self.rows.cells(record)[self.key_slots()].iter().map(|cell| cell.value().is_none()).collect()
    }

    pub fn keys(&self, records: &[usize]) -> Value {
        self.row_array(records.iter().map(|&record| self.row(record, self.key_slots())))
    }

    /// Hands each record and its stored row to `each`, or returns false where only a statement can find them.
    pub fn look_up(&self, records: &[usize], mut each: impl FnMut(usize, Option<Found>)) -> bool {
        let key = &self.target.key;
        let columns: Vec<_> = self.key_slots().map(|slot| self.attribute(slot)).collect();
        let find_all = || {
            let mut lookup = Lookup::begin(self.target.table, key.index, &columns)?;
            for &record in records {
                pg::check_for_interrupts();
                let values = self.rows.cells(record)[self.key_slots()].iter().filter_map(|cell| cell.value());
                each(record, lookup.find(values));
            }
            lookup.end();
            Some(())
        };
        !key.parts.iter().any(|part| part.may_be_null) && self.spi.with_scratch(find_all, |done| done.is_some())
    }

    /// Evaluates `expressions`, each after a comma, on each record's stored row, which they call `t`.
    pub fn read_stored(&self, records: &[usize], expressions: &str, mut each: impl FnMut(usize, &[Option<Value>])) {
        let mut places = Vec::new();
        if records.is_empty()
            || !self.look_up(records, |record, row| places.extend(row.map(|row| (record, row.address()))))
        {
            return self.read_by_key(records, expressions, each);
        }
        let mut unread: Vec<_> = places.iter().map(|&(record, _)| Some(record)).collect();
        let addresses =
            || [None, Some(Value::array(pg_sys::TIDOID, places.iter().map(|(_, address)| address.borrowed())))];
        let read = |row: &[Option<Value>]| unread[number(row)].take().map_or((), |record| each(record, &row[3..]));
        self.spi.with_scratch(addresses, |addresses| self.select_at(expressions).query(&addresses, read));
        // A row that was updated in between has another address.
        self.read_by_key(&unread.into_iter().flatten().collect::<Vec<_>>(), expressions, each);
    }

    fn read_by_key(&self, records: &[usize], expressions: &str, mut each: impl FnMut(usize, &[Option<Value>])) {
        for alike in records.chunk_by(|&left, &right| self.null_key_parts(left) == self.null_key_parts(right)) {
            let select = self.select(&self.null_key_parts(alike[0]), expressions);
            let read = |row: &[Option<Value>]| each(alike[number(row)], &row[3..]);
            self.spi.with_scratch(|| [Some(self.keys(alike))], |keys| select.query(&keys, read));
        }
    }

    /// The text that `expression` gives for each record's stored row.
    pub fn stored_texts(&self, records: &[usize], expression: &str) -> Vec<String> {
        let (mut texts, column) = (Vec::new(), format!(", ({expression})::pg_catalog.text"));
        self.read_stored(records, &column, |_, row| texts.extend(row[0].map(|text| text.as_str(&row).to_owned())));
        texts
    }

    /// The given columns of an array of rows, as a JSON array of distinct objects.
    pub fn rows_as_json(&self, rows: Value, columns: &[usize]) -> String {
        let names = list(columns.iter().map(|&column| format!("s.{}", quoted(self.target.name(column)))), ", ");
        // Naming the table has the statement planned again when its columns change.
        let sql = format!(
            "SELECT pg_catalog.json_agg(picked.*) FROM (SELECT {names} FROM pg_catalog.unnest($1) s GROUP BY {}) picked
             WHERE '{}'::pg_catalog.regclass IS NOT NULL",
            if columns.is_empty() { "()" } else { &names },
            self.target.table.oid.to_u32(),
        );
        let mut json = None;
        self.spi
            .prepare(sql, &[self.target.table.shape.array_oid()], Access::Any)
            .query(&[Some(rows)], |row| json = row[0].map(|value| value.as_str(&row).to_owned()));
        json.unwrap_or_else(|| "[]".into())
    }

    /// Whether a row with the record's key has been committed, seen by our snapshot or not.
    pub fn exists_now(&self, record: usize) -> bool {
        self.find(&self.null_key_parts(record)).count_latest(&[Some(self.keys(&[record]))]) > 0
    }
}

/// The place among a lookup's arguments of the one that found the row.
fn number(row: &[Option<Value>]) -> usize {
    row[0].map_or(0, Value::as_i64) as usize - 1
}
