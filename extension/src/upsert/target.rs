//! The table being written: its key, and where each column's values come from.

use std::cmp::Ordering;

use pgrx::pg_sys;

use super::columns::{Rule, Source};
use super::convert::Converter;
use crate::error::{Error, Result, SqlState, excerpt};
use crate::pg::clock::Zone;
use crate::pg::spi::{Access, Spi};
use crate::pg::table::{Attribute, Table};
use crate::pg::types::Function;
use crate::pg::{Oid, Value};

pub struct Column<'a> {
    pub attribute: &'a Attribute,
    pub source: Source<'a>,
    pub converter: Converter,
}

impl Column<'_> {
    /// Whether leaving the column out of an INSERT differs from writing NULL.
    pub fn has_default(&self) -> bool {
        self.attribute.has_default || self.converter.is_domain()
    }
}

/// A key column, compared as its unique index compares it.
pub struct KeyPart {
    pub column: usize,
    /// `OPERATOR(schema.=)`.
    pub equals: String,
    /// `::type` for a domain over an enum, which no operator accepts as it is, or else empty.
    pub cast: String,
    /// ` COLLATE name`, or empty.
    pub collate: String,
    /// A NULL is a key value like any other, under NULLS NOT DISTINCT.
    pub may_be_null: bool,
    /// `None` where equal values always have equal bytes.
    comparison: Option<(Function, Oid)>,
}

pub struct Target<'a> {
    pub table: &'a Table,
    pub columns: Vec<Column<'a>>,
    pub key: Vec<KeyPart>,
    pub key_index: String,
    pub key_index_oid: Oid,
}

impl<'a> Target<'a> {
    pub fn describe(
        spi: &Spi,
        table: &'a Table,
        key: Option<Value>,
        mut rules: Vec<(String, Rule<'a>)>,
        zone: Zone,
    ) -> Result<Self> {
        let (mut parts, mut key_index, mut key_index_oid) = (Vec::new(), String::new(), Oid::INVALID);
        let attributes = &table.shape.attributes;
        spi.prepare(
            "SELECT * FROM intake._key_parts($1, $2)".into(),
            &[pg_sys::REGCLASSOID, pg_sys::TEXTARRAYOID],
            Access::Any,
        )
        .query(&[Some(table.oid.into()), key], |row| {
            let text = |at: usize| row[at].map(|value| value.as_str(&row).to_owned()).unwrap_or_default();
            parts.push(KeyPart {
                column: attributes.iter().position(|attribute| attribute.name == text(0)).expect("the table is locked"),
                equals: text(1),
                cast: text(7),
                collate: text(2),
                may_be_null: row[3].is_some_and(Value::as_bool),
                comparison: row[4]
                    .zip(row[5])
                    .map(|(function, collation)| (Function::new(function.as_oid()), collation.as_oid())),
            });
            (key_index, key_index_oid) = (text(6), row[8].map_or(Oid::INVALID, Value::as_oid));
        });
        let mut columns = Vec::new();
        for (column, attribute) in attributes.iter().enumerate() {
            let given = rules.iter().position(|(name, _)| *name == attribute.name).map(|at| rules.swap_remove(at).1);
            let rule = given.unwrap_or_default();
            let is_fed = !matches!(rule.source, Source::Namesake | Source::Nothing)
                || parts.iter().any(|part| part.column == column);
            if attribute.is_generated && is_fed {
                return Err(Error::new(
                    SqlState::GENERATED_ALWAYS,
                    format!("column \"{}\" is generated, so records cannot supply it", attribute.name),
                )
                .hint("Give key the columns that identify a record at the source, with a unique index on them."));
            }
            columns.push(Column { attribute, converter: Converter::new(attribute, &rule, zone)?, source: rule.source });
        }
        if let Some((name, _)) = rules.first() {
            return Err(Error::new(
                SqlState::UNDEFINED_COLUMN,
                format!("column \"{}\" of table {} does not exist", excerpt(name), table.name),
            )
            .suggest(name, attributes.iter().map(|attribute| attribute.name.as_str())));
        }
        Ok(Self { table, columns, key: parts, key_index, key_index_oid })
    }

    pub fn is_key(&self, column: usize) -> bool {
        self.key.iter().any(|part| part.column == column)
    }

    pub fn name(&self, column: usize) -> &str {
        &self.columns[column].attribute.name
    }

    /// A total order in which exactly the values that the index holds equal tie.
    pub fn order(&self, part: &KeyPart, left: Option<Value>, right: Option<Value>) -> Ordering {
        match (left.zip(right), &part.comparison) {
            (None, _) => left.is_some().cmp(&right.is_some()),
            (Some((left, right)), None) => self.columns[part.column].attribute.layout.order_by_bytes(left, right),
            (Some((left, right)), Some((compare, collation))) => {
                compare.call(*collation, [left, right]).map_or(0, Value::as_i32).cmp(&0)
            }
        }
    }
}
