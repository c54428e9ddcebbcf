//! The table being written: its key, and where each column's values come from.

use std::cell::OnceCell;
use std::cmp::Ordering;

use super::convert::call::Callee;
use super::convert::habits::Holds;
use super::convert::{Converter, Zones};
use super::key::{Equality, Key, KeyPart};
use super::marker::Marker;
use super::read::flatten::Namesake;
use super::shaping::Shaping;
use super::spread::{Engine, Spread};
use super::stamps::{self, HistoryTable};
use crate::base::sql_text::{list, quoted};
use crate::pg::bare_table::BareTable;
use crate::pg::error::{Error, Result, SqlState, excerpt};
use crate::pg::function::Function;
use crate::pg::roles::Privilege;
use crate::pg::shape::Attribute;
use crate::pg::spi::Spi;
use crate::pg::table::Table;
use crate::pg::types::Type;
use crate::pg::{Memory, Oid, Value};
use crate::upsert::read::columns::{Rule, Source};

pub struct Column<'a> {
    pub attribute: &'a Attribute,
    pub source: Source<'a>,
    pub converter: Converter<'a>,
    /// An explicit rule feeds the column from a field, so finding no such field suggests a mistake in the rule.
    pub has_field_rule: bool,
    /// What it holds, if its values are to show how they are written.
    pub infers: Option<Holds>,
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

/// The column that takes `"$digest"`, and those that go into it.
pub struct Digest {
    pub column: usize,
    pub of: Vec<usize>,
}

pub struct Target<'a> {
    pub spi: &'a Spi,
    pub memory: &'a Memory,
    pub table: &'a Table<'a>,
    pub spread: Option<Spread>,
    pub columns: Vec<Column<'a>>,
    pub key: Key,
    pub marker: Option<Marker>,
    pub digest: Option<Digest>,
    /// It is looked at only once a row is written.
    pub history: OnceCell<HistoryTable>,
    pub shaping: &'a Shaping,
    /// It is a child table with a column for `$record`, so a record need not be an object.
    pub takes_plain_values: bool,
    /// The `comparison` of each part of the key, ready to call.
    comparisons: Vec<Option<(Function<'a, 2>, Oid)>>,
}

impl<'a> Target<'a> {
    pub fn describe(
        spi: &'a Spi,
        table: &'a Table,
        spread: Option<Spread>,
        key: Key,
        mut rules: Vec<(String, Rule<'a>)>,
        shaping: &'a Shaping,
        zones: Zones,
    ) -> Result<Self> {
        let marker = shaping.soft_delete.as_ref().map(|name| Marker::add(table, name, &mut rules)).transpose()?;
        shaping.changed_at.iter().try_for_each(|name| stamps::reserve_column(table, name, &mut rules))?;
        let (memory, attributes) = (&spi.memory, &table.shape.attributes);
        let mut columns = Vec::new();
        for (column, attribute) in attributes.iter().enumerate() {
            let given = rules.iter().position(|(name, _)| *name == attribute.name).map(|at| rules.swap_remove(at).1);
            let has_field_rule = given.as_ref().is_some_and(|rule| rule.source.is_field());
            let mut rule = given.unwrap_or_default();
            if rule.source.is_field() {
                rule.null_if.get_or_insert_with(|| shaping.null_if.clone());
                rule.decimal_mark = rule.decimal_mark.or(shaping.decimal_mark);
            }
            let is_fed = !matches!(rule.source, Source::Namesake | Source::Nothing) || key.has(column);
            if attribute.is_generated && is_fed {
                return Err(Error::new(
                    SqlState::GENERATED_ALWAYS,
                    format!("column \"{}\" is generated, so records cannot supply it", attribute.name),
                )
                .hint("Give key the columns that identify a record at the source, with a unique index on them."));
            }
            let callee = rule.call.as_ref().map(|name| Callee::find(spi, name, table.oid)).transpose()?;
            let mut converter = Converter::new(memory, attribute, &rule, zones)?.calling(callee);
            converter.is_key = key.has(column);
            let is_left_open = rule.decimal_mark.is_none() || converter.holds() == Some(Holds::Dates);
            let infers = converter.holds().filter(|_| shaping.infers && rule.source.is_field() && is_left_open);
            columns.push(Column { attribute, converter, source: rule.source, has_field_rule, infers });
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
        let has_source = |is_it: fn(&Source) -> bool| columns.iter().any(|column| is_it(&column.source));
        let takes_plain_values =
            has_source(|source| matches!(source, Source::Parent(_))) && has_source(|source| *source == Source::Record);
        let comparisons = key.parts.iter().map(callable).collect();
        let (digest, history) = Default::default();
        let target = Self {
            spi,
            memory,
            table,
            spread,
            columns,
            comparisons,
            key,
            marker,
            digest,
            history,
            shaping,
            takes_plain_values,
        };
        Ok(Self { digest: target.find_digest()?, ..target })
    }

    fn find_digest(&self) -> Result<Option<Digest>> {
        let named = |(column, described): (usize, &'_ Column)| match &described.source {
            Source::Digest(of) => Some((column, of.clone())),
            _ => None,
        };
        let mut digests = self.columns.iter().enumerate().filter_map(named);
        let Some((column, of)) = digests.next() else { return Ok(None) };
        if digests.next().is_some() {
            return Err(Error::invalid("only one column can take \"$digest\""));
        }
        let find = |name: &String| {
            self.column(name).ok_or_else(|| {
                let message = format!("column \"{}\" goes into \"$digest\", and is not in table {}", excerpt(name), self.table.name);
                Error::new(SqlState::UNDEFINED_COLUMN, message).hint(
                    r#"Name the columns, as in {"from": "$digest", "of": ["day", "amount"]}. If records fed that one, every digest changes."#,
                )
            })
        };
        let mut of: Vec<_> =
            of.map_or_else(|| Ok((0..self.columns.len()).collect()), |of| of.iter().map(find).collect())?;
        // A place in a list changes while its record does not.
        of.retain(|&it| {
            it != column
                && self.columns[it].source != Source::Ordinal
                && self.marker.is_none_or(|marker| marker.column != it)
        });
        Ok(Some(Digest { column, of }))
    }

    /// Whether a row's key is a place in a list, so that another record may come to have it.
    pub fn is_positional(&self) -> bool {
        self.key.parts.iter().any(|part| self.columns[part.column].source == Source::Ordinal)
    }

    pub fn engine(&self) -> Option<Engine> {
        self.spread.map(|spread| spread.engine)
    }

    /// `None` if its rows must be written by statements.
    pub fn bare(&self, privilege: Privilege) -> Option<BareTable<'a>> {
        let needs_statements = self.spread.is_some() || self.shaping.changed_at.is_some();
        if needs_statements { None } else { BareTable::of(self.table, privilege) }
    }

    /// Runs statements that write or lock rows.
    pub fn limiting_waits<T>(&self, work: impl FnOnce() -> T) -> T {
        match self.spread {
            Some(spread) => spread.limiting_waits(self.spi, work),
            None => work(),
        }
    }

    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.attribute.name == name)
    }

    /// Like `column`, for one that `setting` names.
    pub fn named_in(&self, setting: &str, name: &str) -> Result<usize> {
        self.column(name).ok_or_else(|| {
            let message = format!("column \"{}\" in {setting} is not in table {}", excerpt(name), self.table.name);
            Error::new(SqlState::UNDEFINED_COLUMN, message)
                .suggest(name, (0..self.columns.len()).map(|at| self.name(at)))
        })
    }

    /// How the key's index compares a column or, outside the key, how an ordinary index would.
    pub fn equality(&self, setting: &str, column: usize) -> Result<Equality> {
        let of_key = self.key.parts.iter().find(|part| part.column == column).map(|part| part.equality.clone());
        of_key
            .or_else(|| Equality::of_type(&Type::new(self.memory, self.columns[column].attribute.oid, -1)))
            .ok_or_else(|| {
                let message = format!("column \"{}\" in {setting} has a type with no equality", self.name(column));
                Error::new(SqlState::UNDEFINED_FUNCTION, message).hint("Give columns that an index could be made on.")
            })
    }

    /// The names and types of some columns.
    pub fn shape_of(&self, columns: &[usize]) -> String {
        let describe = |&column: &usize| {
            let attribute = self.columns[column].attribute;
            format!("{} {}", quoted(&attribute.name), Type::new(self.memory, attribute.oid, attribute.modifier).name())
        };
        list(columns.iter().map(describe), ", ")
    }

    pub fn namesakes(&self) -> Vec<Namesake<'_>> {
        let columns = self.columns.iter().filter(|column| column.source == Source::Namesake);
        columns
            .map(|column| Namesake { name: &column.attribute.name, holds_objects: column.converter.holds_objects() })
            .collect()
    }

    pub fn name(&self, column: usize) -> &str {
        &self.columns[column].attribute.name
    }

    /// The condition that the row `t` is not marked as deleted, which is as good as gone.
    pub fn is_present(&self) -> String {
        self.marker.map_or("true".into(), |marker| marker.is_clear(self.table))
    }

    /// A hash of a key part, which is equal for values that the index holds equal.
    pub fn hash(&self, part: usize, value: Option<Value>) -> u64 {
        value.filter(|_| self.comparisons[part].is_none()).map_or(0, Value::hash_of_bytes)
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
