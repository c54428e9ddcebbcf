//! The table being written: its key, and where each column's values come from.

use std::cmp::Ordering;

use super::convert::Converter;
use super::key::{Key, KeyPart};
use super::marker::Marker;
use crate::base::error::{Error, Result, SqlState, excerpt};
use crate::pg::clock::Zone;
use crate::pg::function::Function;
use crate::pg::table::{Attribute, Table};
use crate::pg::{Memory, Oid, Value};
use crate::upsert::read::columns::{Rule, Source};

pub struct Column<'a> {
    pub attribute: &'a Attribute,
    pub source: Source<'a>,
    pub converter: Converter<'a>,
    /// A rule has it take a field, so finding none is a sign of a slip.
    pub has_field_rule: bool,
}

impl Column<'_> {
    /// Whether leaving the column out of an INSERT differs from writing NULL.
    pub fn has_default(&self) -> bool {
        self.attribute.has_default || self.converter.is_domain()
    }

    pub fn takes_values_apart(&self) -> bool {
        self.converter.has_parts() || matches!(&self.source, Source::Field(_, path) if !path.is_empty())
    }
}

pub struct Target<'a> {
    pub memory: &'a Memory,
    pub table: &'a Table<'a>,
    pub columns: Vec<Column<'a>>,
    pub key: Key,
    pub marker: Option<Marker>,
    /// The `comparison` of each part of the key, ready to call.
    comparisons: Vec<Option<(Function<'a, 2>, Oid)>>,
}

impl<'a> Target<'a> {
    pub fn describe(
        memory: &'a Memory,
        table: &'a Table,
        key: Key,
        mut rules: Vec<(String, Rule<'a>)>,
        marker: Option<Marker>,
        zone: Zone,
    ) -> Result<Self> {
        let attributes = &table.shape.attributes;
        let mut columns = Vec::new();
        for (column, attribute) in attributes.iter().enumerate() {
            let given = rules.iter().position(|(name, _)| *name == attribute.name).map(|at| rules.swap_remove(at).1);
            let has_field_rule =
                given.as_ref().is_some_and(|rule| matches!(rule.source, Source::Namesake | Source::Field(..)));
            let rule = given.unwrap_or_default();
            let is_fed = !matches!(rule.source, Source::Namesake | Source::Nothing) || key.has(column);
            if attribute.is_generated && is_fed {
                return Err(Error::new(
                    SqlState::GENERATED_ALWAYS,
                    format!("column \"{}\" is generated, so records cannot supply it", attribute.name),
                )
                .hint("Give key the columns that identify a record at the source, with a unique index on them."));
            }
            let converter = Converter::new(memory, attribute, &rule, zone)?;
            columns.push(Column { attribute, converter, source: rule.source, has_field_rule });
        }
        if let Some((name, _)) = rules.first() {
            return Err(Error::new(
                SqlState::UNDEFINED_COLUMN,
                format!("column \"{}\" of table {} does not exist", excerpt(name), table.name),
            )
            .suggest(name, attributes.iter().map(|attribute| attribute.name.as_str())));
        }
        let callable = |part: &KeyPart| {
            let (function, collation) = part.comparison?;
            Some((Function::new(memory, function, [attributes[part.column].base; 2]), collation))
        };
        Ok(Self { memory, table, columns, comparisons: key.parts.iter().map(callable).collect(), key, marker })
    }

    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.attribute.name == name)
    }

    pub fn name(&self, column: usize) -> &str {
        &self.columns[column].attribute.name
    }

    /// A total order in which exactly the values that the index holds equal tie.
    pub fn order(&self, part: usize, left: Option<Value>, right: Option<Value>) -> Ordering {
        match (left.zip(right), &self.comparisons[part]) {
            (None, _) => left.is_some().cmp(&right.is_some()),
            (Some((left, right)), None) => left.order_by_bytes(right),
            (Some((left, right)), Some((compare, collation))) => {
                compare.call(*collation, [left, right]).map_or(0, Value::as_i32).cmp(&0)
            }
        }
    }
}
