//! Rows of one table that have been found, and locked if the table allows it.

use std::collections::BTreeMap;

use pgrx::pg_sys;

use crate::base::sql_text::{EQUALS, list, quoted};
use crate::pg::spi::Access;
use crate::pg::{Oid, Value, memory};
use crate::upsert::search::{Match, Place, Search};
use crate::upsert::target::Target;

pub struct Places<'a> {
    target: &'a Target<'a>,
    addresses: Vec<Place>,
    /// For a spread table, in place of addresses: rows that hold only the key, grouped by which of its parts are NULL.
    keys: BTreeMap<Vec<bool>, Vec<Value<'a>>>,
}

impl<'a> Places<'a> {
    pub fn new(target: &'a Target<'a>) -> Self {
        Self { target, addresses: Vec::new(), keys: BTreeMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.addresses.is_empty() && self.keys.is_empty()
    }

    pub fn add_matches(&mut self, search: &Search, locking: &str) {
        let (target, key) = (self.target, self.target.key.columns());
        let named = key.iter().filter(|_| target.spread.is_some());
        let stored = list(named.map(|&column| format!(", t.{}", quoted(target.name(column)))), "");
        target.search(search, &stored, locking, |Match { place, values, .. }| match place {
            Some(place) => self.addresses.push(place),
            None => {
                let attributes = key.iter().map(|&column| target.columns[column].attribute.index);
                let row = target.table.shape.row(target.memory, attributes.zip(values.iter().copied()));
                self.keys.entry(values.iter().map(Option::is_none).collect()).or_default().push(row);
            }
        });
    }

    /// Runs a statement about these rows, which it calls `t`, and gives its count. `sql` builds its text from the
    /// condition that selects them. `first` is its `$1`, if it has one.
    pub fn query(
        &self,
        first: &[(Oid, Option<Value>)],
        sql: impl Fn(&str) -> String,
        mut each: impl FnMut(&[Option<Value>]),
    ) -> usize {
        let (target, mut count) = (self.target, 0);
        if target.spread.is_none() {
            return self.query_by_address(first, sql, each);
        }
        for (nulls, rows) in &self.keys {
            memory::scratch(|memory| {
                let rows = memory.array(target.table.shape.oid(), rows.iter().copied());
                let (columns, condition) = (&target.key.columns(), &target.same_key(nulls));
                target.with_matching(
                    &Search { rows, columns, condition, index: None },
                    first,
                    &sql,
                    |statement, given| count += statement.query(given, &mut each),
                );
            });
        }
        count
    }

    fn query_by_address(
        &self,
        first: &[(Oid, Option<Value>)],
        sql: impl Fn(&str) -> String,
        each: impl FnMut(&[Option<Value>]),
    ) -> usize {
        let [addresses, holders] = [1, 2].map(|number| format!("${}", first.len() + number));
        let (mut holds, mut access) = (format!("t.ctid {EQUALS} ANY ({addresses})"), Access::ByAddress);
        if self.target.table.is_partitioned {
            let places = format!("SELECT pg_catalog.unnest({addresses}), pg_catalog.unnest({holders})");
            (holds, access) =
                (format!("{holds} AND (t.ctid, t.tableoid) {EQUALS} ANY ({places})"), Access::ByArguments);
        }
        memory::scratch(|memory| {
            let types: Vec<_> = first.iter().map(|(oid, _)| *oid).chain(Place::TYPES).collect();
            let places = Place::arrays(memory, self.addresses.iter());
            let arguments: Vec<_> = first.iter().map(|(_, value)| *value).chain(places).collect();
            self.target.spi.prepare(sql(&holds), &types, access).query(&arguments, each)
        })
    }
}

impl Place {
    pub const TYPES: [Oid; 2] = [pg_sys::TIDARRAYOID, pg_sys::OIDARRAYOID];

    pub fn arrays<'m, 'p>(
        memory: &'m memory::Memory,
        places: impl Iterator<Item = &'p Self> + Clone,
    ) -> [Option<Value<'m>>; 2] {
        [
            Some(memory.array(pg_sys::TIDOID, places.clone().map(|place| place.address.borrowed()))),
            Some(memory.array(pg_sys::OIDOID, places.map(|place| place.holder.into()))),
        ]
    }
}
