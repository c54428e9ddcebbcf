//! The column that marks a row as deleted, in place of deleting it. Every record clears it.

use pgrx::pg_sys;

use super::read::columns::{Rule, Source};
use super::read::json::Json;
use crate::base::sql_text::quoted;
use crate::pg::error::{Error, Result, SqlState, excerpt};
use crate::pg::table::Table;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Flag,
    Time,
}

#[derive(Clone, Copy)]
pub struct Marker {
    pub column: usize,
    pub kind: Kind,
}

impl Marker {
    /// Finds the column, and adds the rule that clears it.
    pub fn add(table: &Table, name: &str, rules: &mut Vec<(String, Rule)>) -> Result<Self> {
        let attributes = &table.shape.attributes;
        let Some(column) = attributes.iter().position(|attribute| attribute.name == name) else {
            let message = format!("column \"{}\" in soft_delete is not in table {}", excerpt(name), table.name);
            let names = attributes.iter().map(|attribute| attribute.name.as_str());
            return Err(Error::new(SqlState::UNDEFINED_COLUMN, message).suggest(name, names));
        };
        let (kind, cleared) = match attributes[column].base.oid() {
            pg_sys::BOOLOID => (Kind::Flag, Json::well_formed("false")),
            pg_sys::TIMESTAMPOID | pg_sys::TIMESTAMPTZOID if !attributes[column].is_not_null => {
                (Kind::Time, Json::NULL)
            }
            _ => {
                return Err(Error::new(
                    SqlState::DATATYPE_MISMATCH,
                    format!("column \"{name}\" cannot be soft_delete"),
                )
                .hint("Give a boolean column, or a timestamp column that may be NULL."));
            }
        };
        rules.retain(|(ruled, rule)| ruled != name || rule.source != Source::Nothing);
        if rules.iter().any(|(ruled, _)| ruled == name) {
            return Err(Error::invalid(format!("column \"{name}\" is soft_delete, so records cannot supply it"))
                .hint("Take it out of columns, or give soft_delete a column of its own."));
        }
        rules.push((name.to_owned(), Rule { source: Source::Constant(cleared), ..Rule::default() }));
        Ok(Self { column, kind })
    }

    /// The condition that the row `t` is not marked.
    pub fn is_clear(self, table: &Table) -> String {
        self.clears(&format!("t.{}", quoted(&table.shape.attributes[self.column].name)))
    }

    /// The condition that a value of its column is no mark.
    pub fn clears(self, value: &str) -> String {
        format!("{value} IS {}", if self.kind == Kind::Flag { "NOT TRUE" } else { "NULL" })
    }
}
