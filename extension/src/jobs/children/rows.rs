//! Finds the rows of a child table that belong to some parents.

use crate::base::sql_text::{list, quoted};
use crate::pg::error::Result;
use crate::pg::{self, Oid, Value};
use crate::upsert::read::columns::Source;
use crate::upsert::read::json::Json;
use crate::upsert::search::Search;
use crate::upsert::target::Target;

pub struct Linked<'a> {
    target: &'a Target<'a>,
    pub columns: Vec<usize>,
    /// The SQL condition that the row `t` is not soft-deleted, and has the same parent as `s`.
    pub condition: String,
    pub index: Option<Oid>,
}

impl<'a> Linked<'a> {
    /// `identity` has the positions, among the columns that the parent feeds, of those that identify the parent.
    pub fn new(target: &'a Target<'a>, identity: &[usize]) -> Result<Self> {
        let column = |&place: &usize| target.columns.iter().position(|column| column.source == Source::Parent(place));
        let columns: Vec<_> = identity.iter().map(column).collect::<Option<_>>().expect("the link is the child's own");
        let equals = |&column: &usize| {
            let stored = format!("t.{}", quoted(target.name(column)));
            Ok(target.equality("parent", column)?.equals(&stored, &format!("s.c{column}")))
        };
        let conditions: Vec<_> = columns.iter().map(equals).collect::<Result<_>>()?;
        let condition = list(conditions.into_iter().chain([target.is_present()]), " AND ");
        let attributes: Vec<_> = columns.iter().map(|&column| target.columns[column].attribute.index).collect();
        Ok(Self { target, columns, condition, index: target.table.index_on(&attributes) })
    }

    /// An array of rows, with the identity of one parent in each.
    pub fn rows<'j>(&self, parents: impl Iterator<Item = impl Iterator<Item = Json<'j>>>) -> Result<Value<'a>> {
        let (shape, memory, mut rows) = (&self.target.table.shape, self.target.memory, Vec::new());
        for identity in parents {
            pg::safe_point();
            let convert = |(&column, json): (&usize, Json)| {
                let column = &self.target.columns[column];
                Ok((column.attribute.index, column.converter.convert(json)?))
            };
            let values: Vec<_> = self.columns.iter().zip(identity).map(convert).collect::<Result<_>>()?;
            rows.push(shape.row(memory, values.into_iter()));
        }
        Ok(memory.array(shape.oid(), rows))
    }

    /// For the children of these `rows`.
    pub fn search<'s>(&'s self, rows: Value<'s>) -> Search<'s> {
        let index = self.index.filter(|_| !self.target.table.hides_rows);
        Search { rows, columns: &self.columns, condition: &self.condition, index }
    }
}
