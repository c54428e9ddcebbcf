//! Deletes rows, or marks them as deleted.

use std::collections::BTreeMap;

use super::places::Places;
use crate::base::sql_text::{locking, quoted};
use crate::pg::error::Result;
use crate::pg::watchdog::Watchdog;
use crate::pg::{Value, clock};
use crate::upsert::events::{Emitter, Events};
use crate::upsert::history::Effect;
use crate::upsert::marker::Kind;
use crate::upsert::read::json::Json;
use crate::upsert::search::Search;
use crate::upsert::target::Target;

#[derive(Clone, Default)]
pub struct Removed {
    pub own: usize,
    /// How many dependent rows were removed with them, by the name of each child table.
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
    pub watchdog: &'a Watchdog,
    pub target: &'a Target<'a>,
    pub events: &'a Events,
    pub dependants: Option<&'a dyn Dependants>,
    /// The `timestamptz` to store in a `soft_delete` column.
    pub now: i64,
}

impl Remover<'_> {
    /// Adds the rows that match. They are locked as they are found, so that one that is updated meanwhile cannot slip away.
    pub fn lock(&self, search: &Search, places: &mut Places) {
        let strength = if self.target.marker.is_some() { "NO KEY UPDATE" } else { "UPDATE" };
        self.watchdog.avoiding_deadlock(|waits| places.add_matches(search, &locking(strength, waits)));
    }

    /// A row that is only marked keeps its dependants.
    pub fn remove(&self, places: &Places) -> Result<Removed> {
        if places.is_empty() {
            return Ok(Removed::default());
        }
        let table = self.target.rows();
        self.target.note_first_versions(|each| {
            places.query(&[], |holds| format!("SELECT t.* FROM {table} t WHERE {holds}"), each);
        });
        let Some(marker) = self.target.marker else {
            let below = self.dependants.map(|dependants| dependants.remove(self, places)).transpose()?;
            let own =
                Emitter::around(self.target, self.events.delete.as_deref(), Effect::Removes, |returning, emitter| {
                    let sql = |holds: &str| format!("DELETE FROM {table} t WHERE {holds}{returning}");
                    places.query(&[], sql, |row| emitter.note(row))
                });
            return Ok(Removed { own, below: below.unwrap_or_default() });
        };
        let column = &self.target.columns[marker.column];
        let mark = match marker.kind {
            Kind::Flag => "true".into(),
            Kind::Time => format!("\"{}\"", clock::Zone::fixed(0).apply(|| Value::timestamptz(self.now).spelled())),
        };
        let (name, mark) = (quoted(&column.attribute.name), column.converter.convert(Json::well_formed(&mark))?);
        let own = Emitter::around(self.target, self.events.update.as_deref(), Effect::Removes, |returning, emitter| {
            let sql = |holds: &str| {
                format!("UPDATE {table} t SET {name} = $1{} WHERE {holds}{returning}", self.target.stamp_assignment())
            };
            places.query(&[(column.attribute.oid, mark)], sql, |row| emitter.note(row))
        });
        Ok(Removed { own, ..Removed::default() })
    }
}
