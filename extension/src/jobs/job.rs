//! A job as one call finds it.

use std::rc::Rc;

use super::batch_sizes;
use super::definition::{Definition, StoredOutput};
use super::drift::Watch;
use super::output::Output;
use crate::pg::convert::{FromSql, Jsonb};
use crate::pg::error::raise;
use crate::pg::row::Row;
use crate::pg::{Memory, Oid, Value, routine};

pub struct Job {
    pub id: i32,
    pub name: String,
    pub definition: Rc<Definition>,
    tables: Vec<Table>,
}

/// What pages change about an output.
pub struct Table {
    name: String,
    target: Oid,
    pub batch_size: Option<i32>,
    pub(super) drift: Watch,
    pub has_open_rejects: bool,
}

impl FromSql for Job {
    fn from_sql(value: Value, memory: &Memory) -> Self {
        let row = Row::of(value, memory);
        let (id, (outputs, tables)) =
            (row.get("id"), row.get::<Vec<(StoredOutput, Table)>>("outputs").into_iter().unzip());
        let definition = Definition::of(id, row.get("settings"), outputs).unwrap_or_else(|error| raise(error));
        Self { id, name: row.get("name"), definition, tables }
    }
}

impl FromSql for (StoredOutput, Table) {
    fn from_sql(value: Value, memory: &Memory) -> Self {
        let row = Row::of(value, memory);
        let table = Table {
            name: row.get("name"),
            target: row.get("target"),
            batch_size: row.get("batch_size"),
            drift: row.get::<Jsonb<_>>("drift").0,
            has_open_rejects: row.get("has_open_rejects"),
        };
        (StoredOutput::from_sql(value, memory), table)
    }
}

impl Job {
    pub fn table(&self, output: &Output) -> &Table {
        self.tables.iter().find(|table| table.name == output.name).expect("they were read together")
    }

    pub fn save_batch_sizes(&self) {
        if self.tables.iter().any(|table| batch_sizes::has_news(table.target, table.batch_size)) {
            routine::run("_save_batch_sizes", &[("job_id", &self.id)]);
        }
    }

    /// A digest of all that decides which rows a file gives.
    pub fn digest(&self) -> i64 {
        routine::call("_definition_digest", &[("job_id", &self.id)])
    }
}
