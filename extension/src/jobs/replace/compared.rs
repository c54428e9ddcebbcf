//! The columns by which rows are told apart and put into scopes.

use std::cell::RefCell;
use std::collections::BTreeMap;

use crate::base::sql_text::{list, quoted};
use crate::jobs::digests::Digester;
use crate::pg::error::{Error, Result};
use crate::pg::spelling::Spelling;
use crate::pg::{Oid, Value};
use crate::upsert::key::{Equality, is_null};
use crate::upsert::search::Search;
use crate::upsert::target::Target;

/// Some of a row's values, as text that outlasts the session.
pub type Spelled = Vec<Option<String>>;

struct Column<'a> {
    spelling: Spelling<'a>,
    equality: Equality,
    /// Only in a key whose index holds NULLs equal.
    null_matches: bool,
}

pub struct Compared<'a> {
    target: &'a Target<'a>,
    pub key: Vec<usize>,
    pub scope: Vec<usize>,
    columns: BTreeMap<usize, Column<'a>>,
    scope_digester: RefCell<Digester<'a>>,
}

/// Rows that have NULL in the same columns, and the condition that the row `t` matches one of them, `s`.
pub struct Alike<'a> {
    rows: Value<'a>,
    condition: String,
}

impl Alike<'_> {
    pub fn search<'s>(&'s self, columns: &'s [usize], index: Option<Oid>) -> Search<'s> {
        Search { rows: self.rows, columns, condition: &self.condition, index }
    }
}

impl<'a> Compared<'a> {
    pub fn new(target: &'a Target<'a>, scope: &[String]) -> Result<Self> {
        let key = target.key.columns();
        let scope = scope.iter().map(|name| target.named_in("replace", name)).collect::<Result<Vec<_>>>()?;
        let mut columns = BTreeMap::new();
        for &column in key.iter().chain(&scope) {
            let (oid, name) = (target.columns[column].attribute.oid, target.name(column));
            if target.marker.is_some_and(|marker| marker.column == column) {
                return Err(Error::invalid(format!(
                    "column \"{name}\" cannot be soft_delete, and in the key or the scope too"
                ))
                .hint("Give soft_delete a column of its own."));
            }
            let part = target.key.parts.iter().find(|part| part.column == column);
            let equality = target.equality("replace", column)?;
            let null_matches = part.is_some_and(|part| part.may_be_null);
            columns.insert(column, Column { spelling: Spelling::new(target.memory, oid), equality, null_matches });
        }
        Ok(Self { scope_digester: Digester::new(target, &scope).into(), target, key, scope, columns })
    }

    /// Changes with whatever would make a listing mean something else.
    pub fn shape(&self) -> String {
        format!("{}; {}", self.target.shape_of(&self.key), self.target.shape_of(&self.scope))
    }

    /// The key, then the scope, in which a column may stand again.
    pub fn key_and_scope(&self) -> Vec<usize> {
        [&self.key[..], &self.scope].concat()
    }

    /// The columns of the row `t`.
    pub fn select_list(&self, columns: &[usize]) -> String {
        list(columns.iter().map(|&column| self.stored(column)), ", ")
    }

    fn stored(&self, column: usize) -> String {
        format!("t.{}", quoted(self.target.name(column)))
    }

    pub fn scope_digest(&self, values: &[Option<Value>]) -> u64 {
        self.scope_digester.borrow_mut().digest(values.iter().copied())
    }

    pub fn spell(&self, columns: &[usize], values: &[Option<Value>]) -> Spelled {
        columns.iter().zip(values).map(|(column, value)| Some(self.columns[column].spelling.spell((*value)?))).collect()
    }

    /// No operator that matches NULLs can use an index, so each pattern of them has its own condition.
    pub fn read<'r>(&self, columns: &[usize], rows: impl Iterator<Item = &'r Spelled>) -> Vec<Alike<'a>> {
        let (shape, mut patterns) = (&self.target.table.shape, BTreeMap::<Vec<bool>, Vec<Value>>::new());
        for row in rows.filter(|row| row.len() == columns.len()) {
            crate::pg::safe_point();
            let value = |(column, text): (&usize, &Option<String>)| {
                let value = text.as_deref().map(|text| self.columns[column].spelling.read(text));
                (self.target.columns[*column].attribute.index, value)
            };
            patterns
                .entry(row.iter().map(Option::is_none).collect())
                .or_default()
                .push(shape.row(self.target.memory, columns.iter().zip(row).map(value)));
        }
        let matches = |(column, is_absent): (&usize, bool)| match &self.columns[column] {
            Column { null_matches: true, .. } if is_absent => is_null(&self.stored(*column)),
            Column { equality, .. } => equality.equals(&self.stored(*column), &format!("s.c{column}")),
        };
        let alike = |(nulls, rows): (Vec<bool>, Vec<Value>)| Alike {
            rows: self.target.memory.array(shape.oid(), rows),
            condition: list(columns.iter().zip(nulls).map(matches).chain([self.target.is_present()]), " AND "),
        };
        patterns.into_iter().map(alike).collect()
    }
}
