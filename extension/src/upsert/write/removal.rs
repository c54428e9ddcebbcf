//! Deletes rows, or marks them as deleted.

use std::collections::BTreeMap;

use pgrx::pg_sys;

use crate::base::error::Result;
use crate::pg::spi::{Access, Spi};
use crate::pg::value::Address;
use crate::pg::watchdog::Watchdog;
use crate::pg::{Memory, Oid, Value, clock, memory};
use crate::upsert::marker::Kind;
use crate::upsert::page::{Page, Returning};
use crate::upsert::read::json::Json;
use crate::upsert::statements::{EQUALS, locking, own_rows, quoted};
use crate::upsert::target::Target;

/// Rows of one table that are locked.
#[derive(Default)]
pub struct Places(Vec<(Address, Oid)>);

impl Places {
    /// Takes a `ctid` and a `tableoid`.
    pub fn add(&mut self, row: &[Option<Value>]) {
        self.0.extend(row[0].zip(row[1]).map(|(address, holder)| (address.as_address(), holder.as_oid())));
    }

    pub const TYPES: [Oid; 2] = [pg_sys::TIDARRAYOID, pg_sys::OIDARRAYOID];

    pub fn arguments<'m>(&self, memory: &'m Memory) -> [Option<Value<'m>>; 2] {
        [
            Some(memory.array(pg_sys::TIDOID, self.0.iter().map(|(address, _)| address.borrowed()))),
            Some(memory.array(pg_sys::OIDOID, self.0.iter().map(|&(_, holder)| holder.into()))),
        ]
    }

    /// The condition that a row of `target`, by its alias, is among those in `$1` and `$2`.
    pub fn holds(target: &Target, alias: &str) -> String {
        let by_address = format!("{alias}.ctid {EQUALS} ANY ($1)");
        if !target.table.is_partitioned {
            return by_address;
        }
        let places = "SELECT * FROM ROWS FROM (pg_catalog.unnest($1), pg_catalog.unnest($2))";
        format!("{by_address} AND ({alias}.ctid, {alias}.tableoid) {EQUALS} ANY ({places})")
    }
}

#[derive(Clone, Default)]
pub struct Removed {
    pub own: usize,
    /// The rows that went with them, by the name of each dependant.
    pub below: BTreeMap<String, usize>,
}

impl Removed {
    pub fn add(&mut self, other: Self) {
        self.own += other.own;
        other.below.into_iter().for_each(|(name, count)| *self.below.entry(name).or_default() += count);
    }
}

/// Rows of other tables that must go before those that they belong to.
pub trait Dependants {
    fn remove(&self, parents: &Remover, places: &Places) -> Result<BTreeMap<String, usize>>;
}

pub struct Remover<'a> {
    pub spi: &'a Spi,
    pub watchdog: &'a Watchdog,
    pub target: &'a Target<'a>,
    pub returning: &'a Returning,
    pub dependants: Option<&'a dyn Dependants>,
    /// The time of a mark, as a `timestamptz`.
    pub now: i64,
}

impl Remover<'_> {
    /// The clause that locks the row `t` for its removal.
    pub fn locking(&self, waits: bool) -> String {
        locking(if self.target.marker.is_some() { "NO KEY UPDATE" } else { "UPDATE" }, waits)
    }

    /// Locks the rows by their keys, so that one that is updated meanwhile cannot slip away. `condition` is that the
    /// row `t` matches `s`, one of `rows`.
    pub fn lock(&self, condition: &str, rows: Value, places: &mut Places) {
        self.watchdog.patiently(|waits| {
            let (sql, access) = self.target.by_key("", condition, &self.locking(waits));
            let statement = self.spi.prepare(sql, &[self.target.table.shape.array_oid()], access);
            statement.query(&[Some(rows)], |row| places.add(&row[1..]))
        });
    }

    /// A row that is only marked keeps its dependants.
    pub fn remove(&self, places: &Places) -> Result<Removed> {
        if places.0.is_empty() {
            return Ok(Removed::default());
        }
        let (table, holds) = (own_rows(self.target.table), Places::holds(self.target, "t"));
        let access = if self.target.table.is_partitioned { Access::ByArguments } else { Access::ByAddress };
        let Some(marker) = self.target.marker else {
            let below = self.dependants.map(|dependants| dependants.remove(self, places)).transpose()?;
            let sql = format!("DELETE FROM {table} t WHERE {holds}{}", self.returning.delete);
            let own =
                memory::scratch(|memory| self.spi.prepare(sql, &Places::TYPES, access).run(&places.arguments(memory)));
            return Ok(Removed { own, below: below.unwrap_or_default() });
        };
        let column = &self.target.columns[marker.column];
        let mark = match marker.kind {
            Kind::Flag => "true".into(),
            Kind::Time => format!("\"{}\"", clock::Zone::fixed(0).apply(|| Value::timestamptz(self.now).spelled())),
        };
        let (name, mark) = (quoted(&column.attribute.name), column.converter.convert(Json::well_formed(&mark))?);
        let sql = format!("UPDATE {table} t SET {name} = $3 WHERE {holds}{}", self.returning.update);
        let statement = self.spi.prepare(sql, &[&Places::TYPES[..], &[column.attribute.oid]].concat(), access);
        let own = memory::scratch(|memory| statement.run(&[&places.arguments(memory)[..], &[mark]].concat()));
        Ok(Removed { own, ..Removed::default() })
    }
}

impl Page<'_> {
    pub fn remover(&self) -> Remover<'_> {
        let Self { spi, watchdog, target, returning, dependants, .. } = self;
        Remover { spi, watchdog, target, returning, dependants: dependants.as_deref(), now: clock::now() }
    }

    /// Removes the rows that these records have the keys of.
    pub fn remove_rows(&self, tombstones: &[usize]) -> Result<Removed> {
        let (remover, mut places) = (self.remover(), Places::default());
        for (nulls, alike) in self.by_null_key_parts(tombstones) {
            let condition = format!("{} AND {}", self.same_key(&nulls), self.target.is_present());
            memory::scratch(|memory| remover.lock(&condition, self.keys(memory, &alike), &mut places));
        }
        remover.remove(&places)
    }
}
