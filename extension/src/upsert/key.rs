//! The columns that identify a record, and the unique index on them.

use std::cell::RefCell;
use std::collections::HashMap;

use pgrx::pg_sys;

use crate::pg::catch::snapshot_is_fixed;
use crate::pg::spi::{Access, Spi};
use crate::pg::table::Table;
use crate::pg::types::Type;
use crate::pg::{Oid, Value, catalog};

/// How an index compares a column. Every statement that matches keys takes its condition from here.
#[derive(Clone)]
pub struct Equality {
    /// `OPERATOR(schema.=)`.
    operator: String,
    /// `::type` for a domain over an enum, which no operator accepts as it is, or else empty.
    cast: String,
    /// ` COLLATE name`, or empty.
    collate: String,
}

impl Equality {
    /// For a column outside the key: as an ordinary index on it would compare.
    pub fn of_type(column: &Type) -> Option<Self> {
        let cast = if column.is_enum() { format!("::{}", column.name()) } else { String::new() };
        Some(Self { operator: column.equality()?, cast, collate: String::new() })
    }

    /// The condition that two expressions are equal, which an index on `stored` can serve.
    pub fn equals(&self, stored: &str, given: &str) -> String {
        let Self { operator, cast, collate } = self;
        format!("{stored}{cast} {operator} {given}{cast}{collate}")
    }
}

/// Unlike IS NULL, this does not hold for a composite value whose parts are all NULL.
pub fn is_null(expression: &str) -> String {
    format!("{expression} IS NOT DISTINCT FROM NULL")
}

/// A key column, compared as its unique index compares it.
#[derive(Clone)]
pub struct KeyPart {
    pub column: usize,
    pub equality: Equality,
    /// A NULL is a key value like any other, under NULLS NOT DISTINCT.
    pub may_be_null: bool,
    /// A function and its collation. `None` where equal values always have equal bytes.
    pub comparison: Option<(Oid, Oid)>,
}

impl KeyPart {
    /// Like `Equality::equals`, and true of two NULLs where the index holds them equal. No index serves that.
    pub fn is_same(&self, stored: &str, given: &str) -> String {
        let equals = self.equality.equals(stored, given);
        if self.may_be_null { format!("({equals} OR {} AND {})", is_null(stored), is_null(given)) } else { equals }
    }
}

#[derive(Clone)]
pub struct Key {
    pub parts: Vec<KeyPart>,
    pub index_name: String,
    pub index: Oid,
}

/// Looking a key up costs as much as comparing a hundred records.
#[derive(Default)]
struct Known {
    catalog_version: u64,
    /// By the table and the names that were given.
    keys: HashMap<(Oid, Option<String>), Key>,
}

thread_local! {
    static KNOWN: RefCell<Known> = RefCell::default();
}

impl Key {
    /// `names` is a `text[]`, and `None` stands for the primary key.
    pub fn of(spi: &Spi, table: &Table, names: Option<Value>) -> Self {
        let (catalog_version, asked) =
            (catalog::version(), (table.oid, names.map(|names| names.spelled(pg_sys::TEXTARRAYOID))));
        let known = KNOWN.with_borrow_mut(|known| {
            if known.catalog_version != catalog_version {
                *known = Known { catalog_version, ..Known::default() };
            }
            known.keys.get(&asked).cloned()
        });
        known.unwrap_or_else(|| {
            let key = Self::read(spi, table, names);
            // An old snapshot shows the catalog as it was before changes that have already been heard of.
            if !snapshot_is_fixed() {
                KNOWN.with_borrow_mut(|known| known.keys.insert(asked, key.clone()));
            }
            key
        })
    }

    pub fn has(&self, column: usize) -> bool {
        self.parts.iter().any(|part| part.column == column)
    }

    fn read(spi: &Spi, table: &Table, names: Option<Value>) -> Self {
        let mut key = Self { parts: Vec::new(), index_name: String::new(), index: Oid::INVALID };
        let attributes = &table.shape.attributes;
        spi.prepare(
            "SELECT * FROM intake._key_parts($1, $2)".into(),
            &[pg_sys::REGCLASSOID, pg_sys::TEXTARRAYOID],
            Access::Any,
        )
        .query(&[Some(table.oid.into()), names], |row| {
            let text = |at: usize| row[at].map(|value| value.as_str(&row).to_owned()).unwrap_or_default();
            key.parts.push(KeyPart {
                column: attributes.iter().position(|attribute| attribute.name == text(0)).expect("the table is locked"),
                equality: Equality { operator: text(1), cast: text(7), collate: text(2) },
                may_be_null: row[3].is_some_and(Value::as_bool),
                comparison: row[4].map(Value::as_oid).zip(row[5].map(Value::as_oid)),
            });
            (key.index_name, key.index) = (text(6), row[8].map_or(Oid::INVALID, Value::as_oid));
        });
        key
    }
}
