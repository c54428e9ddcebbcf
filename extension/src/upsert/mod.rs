//! `intake.upsert`. A record flows one way: `read` → `convert` → `compare` → `write`.

pub mod bad_record;
pub mod compare;
pub mod convert;
pub mod events;
pub mod key;
pub mod marker;
pub mod page;
pub mod proposal;
pub mod read;
mod request;
pub mod search;
pub mod settings;
pub mod shaping;
pub mod spread;
pub mod statements;
pub mod target;
pub mod write;

use std::collections::HashSet;

use self::bad_record::BadRecord;
use self::compare::duplicates;
use self::convert::rows::Fate;
use self::page::Page;
use self::read::inputs::Surroundings;
pub use self::request::Request;
use self::settings::Settings;
use self::shaping::Shaping;
use self::write::batch_size::BatchSize;
use self::write::{Part, Tally, Writer};
use crate::base::error::Result;
use crate::base::settings::Reader;
use crate::pg::call::{Answer, Call, TEXT_GROWTH, sql_function};
use crate::pg::{Memory, Value, reserve};

sql_function!("intake_upsert", upsert_text);
sql_function!("intake_upsert_jsonb", upsert_jsonb);

fn upsert_text(call: &Call) -> Answer<'_> {
    upsert(call, call.required_text(1, "records")?)
}

fn upsert_jsonb(call: &Call) -> Answer<'_> {
    let records = call.required(1, "records")?.spelled();
    reserve::add(records.len() * TEXT_GROWTH);
    upsert(call, &records)
}

fn upsert<'m>(call: &'m Call, records: &str) -> Answer<'m> {
    let mut reader = Reader::new(call.json(4).as_deref())?;
    let (settings, shaping) = (Settings::read(&mut reader)?, Shaping::read(&mut reader)?);
    reader.finish()?;
    let request = Request::new(call, records, settings, &shaping)?;
    let mut size = BatchSize::new(settings.batching, None);
    let outcome =
        request.convert(&Surroundings::default(), |page, rejects| write(page, rejects, Part::default(), &mut size))?;
    Ok(Some(call.row(&outcome.values(&call.memory))))
}

pub struct Outcome {
    received: usize,
    /// Where the next part begins, if records are left.
    pub next: Option<usize>,
    duplicates: usize,
    skipped: usize,
    pub tally: Tally,
    /// The records of this part whose values are now in the table, whether or not that took a write.
    pub stored: Vec<usize>,
    pub clashing: Vec<usize>,
    timeouts: usize,
    unknown_fields: Vec<String>,
    pub rejects: Vec<serde_json::Value>,
}

/// Writes one part of the page. Only the last part reports the records that were skipped or rejected before writing.
pub fn write(page: &Page, mut rejects: Vec<BadRecord>, part: Part, size: &mut BatchSize) -> Result<Outcome> {
    let (received, mut distinct) = (page.inputs.records.len(), duplicates::resolve(page, &mut rejects)?);
    let (count, clashing) = (distinct.records.len(), std::mem::take(&mut distinct.clashing));
    let mut writer = Writer::new(page, distinct, part, size);
    writer.write()?;
    let next = Some(writer.progress.next).filter(|&next| next < count);
    let skipped = if next.is_some() { 0 } else { page.rows.skipped().count() };
    if next.is_some() {
        rejects.clear();
    }
    let failed: HashSet<_> = writer.progress.rejects.iter().map(|reject| reject.record).collect();
    let is_stored = |record: &usize| page.rows.fates[*record] == Fate::Write && !failed.contains(record);
    let taken = if page.settings.only_inserts { &writer.progress.tally.written } else { writer.taken() };
    let stored = taken.iter().copied().filter(is_stored).collect();
    rejects.append(&mut writer.progress.rejects);
    let tally = std::mem::take(&mut writer.progress.tally);
    let settled =
        part.from + tally.inserted + tally.updated + tally.unchanged + tally.removed.own + rejects.len() + skipped;
    Ok(Outcome {
        received,
        next,
        duplicates: next.unwrap_or(received).saturating_sub(settled),
        skipped,
        tally,
        stored,
        clashing,
        timeouts: writer.timeouts,
        unknown_fields: page.rows.unknown_fields.clone(),
        rejects: BadRecord::describe_all(rejects, page.inputs.records),
    })
}

impl Outcome {
    /// The records that were sent to be written.
    pub fn written(&self) -> &[usize] {
        &self.tally.written
    }

    /// The attributes of `intake.upsert_result`.
    pub fn values(self, memory: &Memory) -> Vec<(&'static str, Option<Value<'_>>)> {
        let Tally { inserted, updated, unchanged, batches, .. } = self.tally;
        let rejected = self.rejects.len();
        let counts = [
            ("received", self.received),
            ("inserted", inserted),
            ("updated", updated),
            ("unchanged", unchanged),
            ("duplicates", self.duplicates),
            ("rejected", rejected),
            ("skipped", self.skipped),
            ("deleted", self.tally.removed.own),
            ("batches", batches),
            ("timeouts", self.timeouts),
        ];
        let lists =
            [("unknown_fields", memory.texts(&self.unknown_fields)), ("rejects", memory.jsonb(&self.rejects.into()))];
        counts
            .map(|(name, count)| (name, count.into()))
            .into_iter()
            .chain(lists)
            .map(|(name, value)| (name, Some(value)))
            .collect()
    }
}
