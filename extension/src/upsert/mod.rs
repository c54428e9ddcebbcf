//! `intake.upsert`. A record flows one way: `read` → `convert` → `compare` → `write`.

pub mod bad_record;
pub mod compare;
pub mod convert;
pub mod key;
pub mod marker;
pub mod page;
pub mod proposal;
pub mod read;
mod request;
pub mod settings;
pub mod statements;
pub mod target;
pub mod write;

use self::bad_record::BadRecord;
use self::compare::duplicates;
use self::page::Page;
use self::read::inputs::Surroundings;
pub use self::request::Request;
use self::settings::Settings;
use self::write::batch_size::BatchSize;
use self::write::{Tally, Writer};
use crate::base::error::Result;
use crate::base::settings::Reader;
use crate::pg::Value;
use crate::pg::call::{Call, sql_function};

sql_function!("intake_upsert", upsert_text);
sql_function!("intake_upsert_jsonb", upsert_jsonb);

fn upsert_text(call: &Call) -> Result<Option<Value>> {
    upsert(call, call.required(1, "records")?.as_str(call))
}

fn upsert_jsonb(call: &Call) -> Result<Option<Value>> {
    upsert(call, &call.required(1, "records")?.spelled(pgrx::pg_sys::JSONBOID))
}

fn upsert(call: &Call, records: &str) -> Result<Option<Value>> {
    let mut reader = Reader::new(call.jsonb(4).as_deref())?;
    let settings = Settings::read(&mut reader)?;
    reader.finish()?;
    let request = Request::new(call, records, settings)?;
    let mut size = BatchSize::new(settings.batching, None);
    let outcome = request.convert(&Surroundings::default(), |page, rejects| write(page, rejects, &mut size))?;
    Ok(Some(call.named_row(&outcome.values())))
}

pub struct Outcome {
    received: usize,
    tally: Tally,
    timeouts: usize,
    unknown_fields: Vec<String>,
    rejects: Vec<serde_json::Value>,
}

pub fn write(page: &Page, mut rejects: Vec<BadRecord>, size: &mut BatchSize) -> Result<Outcome> {
    let distinct = duplicates::resolve(page, &mut rejects)?;
    let mut writer = Writer::new(page, distinct, size);
    writer.write()?;
    rejects.append(&mut writer.progress.rejects);
    rejects.sort_by_key(|reject| reject.record);
    Ok(Outcome {
        received: page.inputs.records.len(),
        tally: std::mem::take(&mut writer.progress.tally),
        timeouts: writer.timeouts,
        unknown_fields: page.rows.unknown_fields.clone(),
        rejects: rejects.iter().map(|reject| reject.to_json(page.inputs.records)).collect(),
    })
}

impl Outcome {
    /// The records that were sent to be written.
    pub fn written(&self) -> &[usize] {
        &self.tally.written
    }

    /// The attributes of `intake.upsert_result`.
    pub fn values(self) -> Vec<(&'static str, Option<Value>)> {
        let Tally { inserted, updated, unchanged, batches, .. } = self.tally;
        let rejected = self.rejects.len();
        let counts = [
            ("received", self.received),
            ("inserted", inserted),
            ("updated", updated),
            ("unchanged", unchanged),
            ("duplicates", self.received - inserted - updated - unchanged - rejected),
            ("rejected", rejected),
            ("batches", batches),
            ("timeouts", self.timeouts),
        ];
        let lists =
            [("unknown_fields", Value::texts(&self.unknown_fields)), ("rejects", Value::jsonb(&self.rejects.into()))];
        counts
            .map(|(name, count)| (name, count.into()))
            .into_iter()
            .chain(lists)
            .map(|(name, value)| (name, Some(value)))
            .collect()
    }
}
