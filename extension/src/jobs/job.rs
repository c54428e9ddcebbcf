//! A job as one call finds it.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::batch_sizes;
use super::definition::{Definition, StoredOutput};
use super::drift::Watch;
use super::output::{OWN, Output};
use super::warnings::list_place;
use crate::base::clock;
use crate::pg::clock::Moment;
use crate::pg::convert::Jsonb;
use crate::pg::error::raise;
use crate::pg::locks::{Key, Mode};
use crate::pg::own_table::{self, Purpose};
use crate::pg::row::{FromRow, Row};
use crate::pg::{Oid, routine};

/// As in `intake._lock_class`.
const LOCK_CLASS: i32 = 0x6974_6b0b;

/// Keeps the job from being dropped or redefined in this transaction; see `intake._share_job`.
pub(super) fn share(id: i32) {
    Key::Pair(LOCK_CLASS, id).lock(Mode::Shared);
}

pub struct Job {
    pub id: i32,
    pub name: String,
    pub definition: Rc<Definition>,
    pub found_at: Moment,
    /// Some job in the database tracks cases.
    pub may_be_tracked: bool,
    /// The places at which it has ever found something.
    pub found: BTreeSet<String>,
    tables: Vec<Table>,
}

/// What pages change about an output.
pub struct Table {
    name: String,
    target: Oid,
    pub batch_size: Option<i32>,
    pub(super) drift: Watch,
    pub has_open_rejects: bool,
    has_had_records: bool,
    /// See `witnesses`.
    pub(super) storage: Option<i64>,
    pub(super) witnessed_at: Option<Moment>,
}

impl FromRow for Job {
    fn from_row(row: &Row) -> Self {
        let (id, found_at): (i32, _) = (row.get("id"), clock::now().unwrap_or_else(|error| raise(error)));
        share(id);
        let table = |output: &Row| {
            let (name, fields): (String, Option<Jsonb<_>>) = (output.get("name"), output.get("fields"));
            let open_reject = own_table::read(c"_reject", c"_reject_job_id_output_digest_idx", &[&id, &name], |_| ());
            Table {
                name,
                target: output.get("target"),
                batch_size: output.get("batch_size"),
                has_had_records: fields.is_some(),
                storage: output.get("storage"),
                witnessed_at: output.get("witnessed_at"),
                drift: Watch::new(fields.map(|it| it.0), output.get("fields_since"), row.get("completed_at"), found_at),
                has_open_rejects: open_reject.is_some(),
            }
        };
        let (outputs, tables): (_, Vec<Table>) = own_table::open(c"_output", Purpose::Read, |outputs| {
            let mut rows = outputs.rows(c"_output_pkey", &[&id], usize::MAX);
            rows.sort_by_key(|output| (output.get::<String>("name") != OWN, output.get::<i32>("place")));
            rows.iter().map(|output| (StoredOutput::from_row(output), table(output))).unzip()
        });
        let definition = Definition::of(id, row.get("settings"), outputs).unwrap_or_else(|error| raise(error));
        let may_be_tracked = own_table::read(c"_tracker", c"_tracker_pkey", &[], |_| ()).is_some();
        let filled = tables.iter().filter(|it| it.has_had_records && it.name != OWN).map(|it| list_place(&it.name));
        let found = row.get::<Vec<String>>("found").into_iter().chain(filled).collect();
        Self { id, name: row.get("name"), definition, found_at, may_be_tracked, found, tables }
    }
}

impl Job {
    pub fn table(&self, output: &Output) -> &Table {
        self.tables.iter().find(|table| table.name == output.name).expect("they were read together")
    }

    pub fn release_advice(&self) -> String {
        format!("if they have gone, run: SELECT intake.release_deletions('{}');", self.name.replace('\'', "''"))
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
