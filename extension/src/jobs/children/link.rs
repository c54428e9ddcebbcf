//! The parent's side of a child's `parent`.

use crate::base::sql_text::list;
use crate::jobs::output::ChildSource;
use crate::pg::Value;
use crate::pg::clock::Zone;
use crate::pg::error::{Error, Result, SqlState};
use crate::upsert::target::Target;
use serde_json::value::{RawValue, to_raw_value};

pub struct Link {
    pub columns: Vec<usize>,
    /// The places in `columns` that tell one parent from another. The others are only copied.
    pub identity: Vec<usize>,
}

impl Link {
    /// Two parents with the same values would delete each other's children.
    pub fn new(parent: &Target, child: &str, source: &ChildSource) -> Result<Self> {
        let columns: Vec<_> =
            source.link.values().map(|name| parent.named_in("parent", name)).collect::<Result<_>>()?;
        let place = |index: &usize| columns.iter().position(|&column| parent.columns[column].attribute.index == *index);
        let places = |attributes: &[usize]| attributes.iter().map(place).collect::<Option<Vec<_>>>();
        let of_another_index = || parent.table.unique_indexes().iter().find_map(|index| places(&index.attributes));
        let identity = places(&parent.key.index.attributes).or_else(of_another_index).ok_or_else(|| {
            let key = list(parent.key.columns().into_iter().map(|column| parent.name(column).to_owned()), ", ");
            let message = format!("the parent of child \"{child}\" does not identify a row of {}", parent.table.name);
            Error::new(SqlState::INVALID_COLUMN_REFERENCE, message)
                .hint(format!("Give it a column for each of ({key}), or for each of another unique index."))
        })?;
        Ok(Self { columns, identity })
    }
}

/// A parent's value as JSON that any column of a like type reads back, in any session.
pub fn spell(value: Option<Value>) -> Box<RawValue> {
    to_raw_value(&value.map(|value| Zone::fixed(0).apply(|| value.spelled()))).expect("plain data")
}
