//! Where the time of a change goes: the column of `changed_at`, and the table of `history`.

use pgrx::pg_sys;

use super::read::columns::{Rule, Source};
use crate::base::sql_text::{list, quoted};
use crate::pg::error::{Error, Result, SqlState, excerpt};
use crate::pg::shape::Attribute;
use crate::pg::table::{self, Table};
use crate::pg::{Memory, Oid};

pub const NOW: &str = "pg_catalog.statement_timestamp()";
pub const VALIDITY: [&str; 2] = ["valid_from", "valid_to"];

fn attribute<'t>(table: &'t Table, name: &str) -> Option<&'t Attribute> {
    table.shape.attributes.iter().find(|attribute| attribute.name == name)
}

fn is_moment(attribute: &Attribute) -> bool {
    attribute.base.oid() == pg_sys::TIMESTAMPTZOID
}

/// Keeps records from feeding the column of `changed_at`.
pub fn reserve_column(table: &Table, name: &str, rules: &mut Vec<(String, Rule)>) -> Result<()> {
    let Some(found) = attribute(table, name) else {
        let message = format!("column \"{}\" in changed_at is not in table {}", excerpt(name), table.name);
        let names = table.shape.attributes.iter().map(|attribute| attribute.name.as_str());
        return Err(Error::new(SqlState::UNDEFINED_COLUMN, message).suggest(name, names));
    };
    rules.retain(|(ruled, rule)| ruled != name || rule.source != Source::Nothing);
    if !is_moment(found) || found.is_generated || rules.iter().any(|(ruled, _)| ruled == name) {
        return Err(Error::new(SqlState::DATATYPE_MISMATCH, format!("column \"{name}\" cannot be changed_at"))
            .hint("Give it a timestamptz column of its own, which no rule feeds."));
    }
    rules.push((name.to_owned(), Rule { source: Source::Nothing, ..Rule::default() }));
    Ok(())
}

/// A name with no schema is in that of the table whose history it has, whatever the `search_path`.
pub fn history_name(table: &str, history: &str) -> String {
    let schema_end = |name: &str| {
        name.match_indices('.').map(|(at, _)| at).find(|&at| name[..at].matches('"').count().is_multiple_of(2))
    };
    match (schema_end(history), schema_end(table)) {
        (None, Some(end)) => format!("{}.{history}", &table[..end]),
        _ => history.into(),
    }
}

pub fn history_definition(table: &str, history: &str, key: &[String]) -> String {
    let key = list(key.iter().map(|name| crate::pg::names::identifier(name) + ", "), "");
    format!(
        "CREATE TABLE {history} (LIKE {table}, valid_from timestamptz NOT NULL, valid_to timestamptz);\n\
         CREATE INDEX ON {history} ({key}valid_from);"
    )
}

pub struct HistoryTable {
    /// Qualified and quoted.
    pub name: String,
    /// The places of the columns that it has too, among those of the table.
    pub shared: Vec<usize>,
    /// The one on the whole key, unless a policy may keep a statement from using it.
    pub index: Option<Oid>,
}

impl HistoryTable {
    pub fn open(memory: &Memory, own: &Table, key: &[String], setting: &str) -> Result<Self> {
        let name = history_name(&own.name, setting);
        let describe = |history: &Table| Self::describe(own, key, history);
        let opened = table::find(&name).filter(|oid| *oid != own.oid).and_then(|oid| {
            table::lock(oid);
            table::open(memory, oid, describe)
        });
        opened.unwrap_or_else(|| {
            Err(Error::new(
                SqlState::UNDEFINED_TABLE,
                format!("setting \"history\" needs a further table {}", excerpt(&name)),
            )
            .hint(format!("Run: {}", history_definition(&own.name, &name, key).replace('\n', " "))))
        })
    }

    fn describe(own: &Table, key: &[String], history: &Table) -> Result<Self> {
        let name = &history.name;
        let unfit = |problem: &str, hint: String| {
            Err(Error::new(SqlState::WRONG_OBJECT_TYPE, format!("table {name} in setting \"history\" {problem}"))
                .hint(hint))
        };
        let parts: Option<Vec<_>> = key.iter().map(|part| Some(attribute(history, part)?.index)).collect();
        let has_validity = VALIDITY.iter().all(|it| attribute(history, it).is_some_and(is_moment));
        let Some(parts) = parts.filter(|_| has_validity) else {
            return unfit(
                "lacks a column",
                format!("It needs {}, and valid_from and valid_to as timestamptz.", key.join(", ")),
            );
        };
        let index = history.best_index(&parts);
        if VALIDITY.iter().any(|it| attribute(own, it).is_some()) {
            return unfit("has its own valid_from and valid_to", format!("Rename those columns of {}.", own.name));
        } else if let Some(index) =
            history.unique_indexes().iter().find(|it| it.attributes.iter().all(|at| parts.contains(at)))
        {
            return unfit("allows a row only one version", format!("Drop {}, or add valid_from to it.", index.name));
        } else if index.is_none() {
            let key = list(key.iter().map(|part| quoted(part)), ", ");
            return unfit("has no index on the key", format!("Run: CREATE INDEX ON {name} ({key}, valid_from);"));
        }
        let is_shared =
            |&column: &usize| attribute(history, &own.shape.attributes[column].name).is_some_and(|it| !it.is_generated);
        let shared = (0..own.shape.attributes.len()).filter(is_shared).collect();
        let index = index.filter(|(covered, _)| *covered == parts.len() && !history.hides_rows).map(|it| it.1);
        Ok(Self { name: name.clone(), shared, index })
    }
}
