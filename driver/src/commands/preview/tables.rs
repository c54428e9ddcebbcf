//! The SQL that a job's tables need for what its source sends.

use std::collections::HashSet;

use config::Config;
use config::job::Job;
use config::values::plain;
use envelope::loosely;
use readers::Records;
use serde_json::Value;

use super::warn;
use crate::base::console::rows;
use crate::commands::sample::Sample;
use crate::database::{Database, Result, Suggestion};

/// Suggests SQL for the table and then its children. Records that the table has rejected count too, since they may come
/// from pages that were not sampled.
pub async fn suggest(
    database: &Database,
    config: &Config,
    job: &Job,
    place: usize,
    sample: &Sample,
) -> Result<Vec<Suggestion>> {
    let (output, records) = job.outputs().zip(sample.page.lists()).nth(place).expect("each output has a list");
    let mut all = Records::new(&database.rejected_records(&job.name, output.table.unwrap_or_default()).await?);
    all.append(records);
    database.suggest_tables(config, job, place, &all.text, &sample.variables, sample.page.schemas.get(place)).await
}

/// For a table that does not exist, with its children. `None` if there is no record to go by.
pub fn creation(tables: &[Suggestion]) -> Option<String> {
    let statements = tables.iter().map(|table| &*table.sql).filter(|sql| !sql.is_empty());
    (!tables[0].sql.starts_with("--")).then(|| statements.collect::<Vec<_>>().join("\n"))
}

/// Takes the children's lists out of the fields with no column, since they go to tables of their own.
pub fn leave_out_lists(unknown_fields: &mut Value, children: &Value) {
    let is_list = |field: &str| {
        let places = rows(children).iter().map(|child| plain(&child["records"]));
        places.into_iter().any(|place| loosely(&place) == loosely(field) || place.starts_with(&format!("/{field}/")))
    };
    unknown_fields.as_array_mut().into_iter().for_each(|fields| fields.retain(|field| !is_list(&plain(field))));
}

pub async fn warn_of_unseen_fields(database: &Database, job: &Job, tables: &[Suggestion]) -> Result<()> {
    let added = tables.iter().flat_map(|table| table.sql.lines()).filter_map(|line| line.split_once(" ADD COLUMN "));
    let added: Vec<_> = added.map(|(_, column)| loosely(column)).collect();
    for (field, table) in database.new_fields(&job.name).await? {
        if !added.iter().any(|column| column.starts_with(&loosely(&field))) {
            warn(&format!("field \"{field}\" is new to {table}, and is not on the pages that were read; see --pages"));
        }
    }
    Ok(())
}

/// What has been printed for earlier jobs, which may write the same tables.
#[derive(Default)]
pub struct Printed {
    created: HashSet<String>,
    lines: HashSet<String>,
}

impl Printed {
    /// `None` if nothing is left to say.
    pub fn without_repeats(&mut self, mut table: Suggestion) -> Option<Suggestion> {
        if !table.present {
            return (table.sql.starts_with("--") || self.created.insert(table.target.clone())).then_some(table);
        }
        let is_new = |line: &&str| self.lines.insert(line.split("; --").next().unwrap_or_default().into());
        table.sql = table.sql.lines().filter(is_new).collect::<Vec<_>>().join("\n");
        (!table.sql.is_empty()).then_some(table)
    }
}
