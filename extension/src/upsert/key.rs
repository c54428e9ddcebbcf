//! The columns that identify a record, and the unique index on them.

use std::collections::BTreeSet;

use crate::base::sql_text::list;
use crate::pg::error::{Error, Result, SqlState, excerpt};
use crate::pg::index::{Order, UniqueIndex};
use crate::pg::shape::Attribute;
use crate::pg::table::Table;
use crate::pg::types::Type;
use crate::pg::{Memory, Oid, names};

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
        Self::by(column.equality()?, column)
    }

    fn by(operator: Oid, column: &Type) -> Option<Self> {
        let cast = if column.is_domain() && column.is_enum() { format!("::{}", column.name()) } else { String::new() };
        Some(Self { operator: names::of_operator(operator)?, cast, collate: String::new() })
    }

    fn of_index(memory: &Memory, order: &Order, attribute: &Attribute) -> Option<Self> {
        let mut equality = Self::by(order.equality, &Type::new(memory, attribute.oid, -1))?;
        if order.collation != attribute.collation {
            equality.collate =
                names::of_collation(order.collation).map_or(String::new(), |name| format!(" COLLATE {name}"));
        }
        Some(equality)
    }

    /// The condition that two expressions are equal, which an index on `stored` can serve.
    pub fn equals(&self, stored: &str, given: &str) -> String {
        let Self { operator, cast, collate } = self;
        format!("{stored}{cast} {operator} {given}{cast}{collate}")
    }

    /// Like `equals`, for any element of an array of the base type.
    pub fn is_among(&self, stored: &str, array: &str) -> String {
        let Self { operator, cast, collate } = self;
        format!("{stored}{cast} {operator} ANY ({array}{collate})")
    }
}

/// Unlike IS NULL, this does not hold for a composite value whose parts are all NULL.
pub fn is_null(expression: &str) -> String {
    format!("{expression} IS NOT DISTINCT FROM NULL")
}

/// A key column, compared as its unique index compares it.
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

pub struct Key {
    pub parts: Vec<KeyPart>,
    pub index: UniqueIndex,
    /// Under row security, a statement cannot use the index unless its operators are leakproof.
    pub index_serves_statements: bool,
}

impl Key {
    /// With no `names` it is the primary key.
    pub fn of(memory: &Memory, table: &Table, names: Option<&[String]>) -> Result<Self> {
        if !table.is_plain && !table.is_partitioned {
            return Err(Error::new(SqlState::WRONG_OBJECT_TYPE, format!("{} is not a table", table.name))
                .hint("Write to a table of this database. A view or a foreign table has no unique index."));
        }
        let (index, attributes) = (choose_index(table, names)?, &table.shape.attributes);
        let part = |(&attribute, order): (&usize, &Order)| {
            let column = attributes.iter().position(|candidate| candidate.index == attribute)?;
            Some(KeyPart {
                column,
                equality: Equality::of_index(memory, order, &attributes[column])?,
                may_be_null: index.holds_nulls_equal && !attributes[column].is_not_null,
                comparison: (!order.is_by_bytes()).then_some((order.comparison, order.collation)),
            })
        };
        let parts = index.orders.as_ref().and_then(|orders| index.attributes.iter().zip(orders).map(part).collect());
        let parts = parts.ok_or_else(|| {
            let message = format!("index \"{}\" is not a B-tree on plain columns", index.name);
            Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
                .hint("Give key the columns of an ordinary unique index.")
        })?;
        let index_serves_statements = !table.hides_rows || index.orders.iter().flatten().all(Order::is_leakproof);
        Ok(Self { parts, index, index_serves_statements })
    }

    pub fn columns(&self) -> Vec<usize> {
        self.parts.iter().map(|part| part.column).collect()
    }

    /// Whether keys that the index holds equal always have the same bytes. In `numeric`, 1.0 and 1.00 do not.
    pub fn has_one_spelling(&self, table: &Table) -> bool {
        let is_uuid = |column: usize| table.shape.attributes[column].base.oid() == pgrx::pg_sys::UUIDOID;
        self.parts.iter().all(|part| part.comparison.is_none() || is_uuid(part.column))
    }

    pub fn has(&self, column: usize) -> bool {
        self.parts.iter().any(|part| part.column == column)
    }
}

fn choose_index(table: &Table, names: Option<&[String]>) -> Result<UniqueIndex> {
    let no_key = |message: String| Error::new(SqlState::INVALID_COLUMN_REFERENCE, message);
    let mut indexes = table.unique_indexes().into_iter();
    let Some(names) = names else {
        return indexes.find(|index| index.is_primary).ok_or_else(|| {
            no_key(format!("table {} has no primary key to use as the key", table.name))
                .hint("Give key the columns of a unique index, or add a primary key that is not deferrable.")
        });
    };
    if names.is_empty() {
        return Err(no_key("key names no column".into()).hint("Leave key out to use the primary key."));
    }
    let find = |name: &String| {
        let attribute = table.shape.attributes.iter().find(|attribute| attribute.name == *name);
        attribute.map(|attribute| attribute.index).ok_or_else(|| {
            let message = format!("key column \"{}\" of table {} does not exist", excerpt(name), table.name);
            Error::new(SqlState::UNDEFINED_COLUMN, message).hint("Give key the names of columns, not of fields.")
        })
    };
    let wanted = names.iter().map(find).collect::<Result<BTreeSet<_>>>()?;
    let fits = |index: &UniqueIndex| {
        index.attributes.len() == wanted.len() && BTreeSet::from_iter(index.attributes.clone()) == wanted
    };
    indexes.filter(fits).min_by_key(|index| (index.orders.is_none(), !index.holds_nulls_equal)).ok_or_else(|| {
        let columns = list(names.iter().map(|name| names::identifier(name)), ", ");
        no_key(format!("table {} has no unique index on exactly ({})", table.name, names.join(", ")))
            .hint(format!("Run: CREATE UNIQUE INDEX ON {} ({columns});", table.name))
    })
}
