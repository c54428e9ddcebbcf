//! Child tables, each of which mirrors a list inside its parent's records.

pub mod lists;
pub mod mirror;
mod rows;

use std::collections::BTreeMap;

use serde::Deserialize;

use self::rows::Linked;
use super::changes::{self, Speller};
use super::settings::OutputSettings;
use crate::base::error::{Error, Result, SqlState};
use crate::pg::clock::Zone;
use crate::pg::{self, Value};
use crate::upsert::Request;
use crate::upsert::read::columns::Place;
use crate::upsert::read::json::Json;
use crate::upsert::statements::{list, quoted};
use crate::upsert::target::Target;
use crate::upsert::write::places::Places;
use crate::upsert::write::removal::{Dependants, Removed, Remover};

#[derive(Default, Deserialize)]
pub struct Children(pub Vec<Child>);

#[derive(Deserialize)]
pub struct Child {
    pub name: String,
    target: u32,
    records: String,
    /// Each of its columns that the parent feeds, with the parent's.
    parent: BTreeMap<String, String>,
    key: Option<Vec<String>>,
    columns: serde_json::Value,
    settings: serde_json::Value,
}

/// The parent's side of a child's `parent`.
pub struct Link {
    columns: Vec<usize>,
    /// The places in `columns` that tell one parent from another. The others are only copied.
    identity: Vec<usize>,
}

/// A parent's value as JSON that any column of a like type reads back, in any session.
fn spell(value: Option<Value>) -> String {
    serde_json::json!(value.map(|value| Zone::fixed(0).apply(|| value.spelled()))).to_string()
}

impl Child {
    pub fn place(&self) -> Place {
        Place::parse(&self.records)
    }

    /// Two parents with the same values would delete each other's children.
    pub fn link(&self, parent: &Target) -> Result<Link> {
        let columns: Vec<_> =
            self.parent.values().map(|name| parent.named_in("parent", name)).collect::<Result<_>>()?;
        let place = |index: &usize| columns.iter().position(|&column| parent.columns[column].attribute.index == *index);
        let places = |attributes: &[usize]| attributes.iter().map(place).collect::<Option<Vec<_>>>();
        let of_another_index = || parent.table.unique_indexes().iter().find_map(|index| places(&index.attributes));
        let identity = places(&parent.key.index.attributes).or_else(of_another_index).ok_or_else(|| {
            let key = list(parent.key.columns().into_iter().map(|column| parent.name(column).to_owned()), ", ");
            let message =
                format!("the parent of child \"{}\" does not identify a row of {}", self.name, parent.table.name);
            Error::new(SqlState::INVALID_COLUMN_REFERENCE, message)
                .hint(format!("Give it a column for each of ({key}), or for each of another unique index."))
        })?;
        Ok(Link { columns, identity })
    }

    /// Removes its rows that belong to these parents.
    fn remove(&self, parents: &Remover, places: &Places) -> Result<Removed> {
        pg::check_stack_depth();
        let (&Remover { watchdog, now, .. }, link) = (parents, self.link(parents.target)?);
        let name = |&place: &usize| format!("t.{}", quoted(parents.target.name(link.columns[place])));
        let (table, names) = (parents.target.rows(), list(link.identity.iter().map(name), ", "));
        let mut identities: Vec<Vec<String>> = Vec::new();
        let note = |row: &[Option<Value>]| identities.push(row.iter().copied().map(spell).collect());
        places.query(&[], |holds| format!("SELECT {names} FROM {table} t WHERE {holds}"), note);

        let settings = OutputSettings::parse(Some(&self.settings.to_string()))?;
        let request = Request {
            target: self.target.into(),
            records: "[]",
            key: self.key.clone(),
            columns: Some(self.columns.to_string()),
            settings: settings.upsert,
            shaping: &settings.shaping,
            link: settings.link(),
        };
        request.describe_within(parents.target.spi, watchdog, |target| {
            let events = &changes::all(target, settings.emit_changes.as_deref(), Speller::Ours);
            let remover = Remover { watchdog, target, events, dependants: Some(&*settings.context.children), now };
            let (linked, mut places) = (Linked::new(target, &link.identity)?, Places::new(target));
            let rows = linked.rows(identities.iter().map(|values| values.iter().map(|it| Json::well_formed(it))))?;
            remover.lock(&linked.search(rows), &mut places);
            remover.remove(&places)
        })
    }
}

impl Dependants for Children {
    /// In reverse, since a later table may refer to an earlier one.
    fn remove(&self, parents: &Remover, places: &Places) -> Result<BTreeMap<String, usize>> {
        let mut all = Removed::default();
        for child in self.0.iter().rev() {
            let mut removed = child.remove(parents, places)?;
            removed.below.insert(child.name.clone(), removed.own);
            all.add(removed);
        }
        Ok(all.below)
    }
}
