//! `intake.upsert`. A record flows one way: `read` → `convert` → `compare` → `write`.

pub mod absence;
pub mod bad_record;
mod clauses;
pub mod compare;
pub mod convert;
pub mod events;
pub mod history;
pub mod key;
pub mod marker;
pub mod page;
pub mod proposal;
pub mod read;
pub mod request;
pub mod search;
pub mod settings;
pub mod shaping;
pub mod spread;
pub mod stamps;
mod statements;
pub mod target;
pub mod write;

use std::collections::HashSet;

use self::bad_record::{BadRecord, Reject};
use self::compare::duplicates;
use self::convert::rows::Fate;
use self::page::Page;
use self::read::inputs::Surroundings;
use self::request::{Request, key_of};
use self::settings::Settings;
use self::shaping::Shaping;
use self::write::batch_size::BatchSize;
use self::write::{Part, Tally, Writer};
use crate::base::access::Level;
use crate::base::settings::Reader;
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::convert::TEXT_GROWTH;
use crate::pg::convert::{Jsonb, Named};
use crate::pg::error::{Error, Result, SqlState};
use crate::pg::reserve;

sql_function!("intake_upsert", upsert_text);
sql_function!("intake_upsert_jsonb", upsert_jsonb);

fn upsert_text(call: &Call) -> Answer<'_> {
    upsert(call, call.required_text("records")?)
}

fn upsert_jsonb(call: &Call) -> Answer<'_> {
    let records = call.required("records")?.spelled();
    reserve::add(records.len() * TEXT_GROWTH);
    upsert(call, &records)
}

fn upsert<'m>(call: &'m Call, records: &str) -> Answer<'m> {
    Level::Operator.require(call)?;
    let mut reader = Reader::new(call.json("settings").as_deref())?;
    let (settings, shaping) = (Settings::read(&mut reader, false)?, &Shaping::read(&mut reader)?);
    reader.finish()?;
    let (target, key, columns) = (call.get("target"), key_of(call), call.json("columns"));
    let (key, columns) = (key.as_deref(), columns.as_deref());
    let request = Request { target, records, key, columns, settings, shaping, link: Vec::new() };
    let mut size = BatchSize::new(settings.batching, None);
    let outcome =
        request.convert(&Surroundings::new(None), |page, rejects| write(page, rejects, Part::default(), &mut size))?;
    if let Some(clash) = outcome.clash {
        return Err(Error::new(SqlState::UNIQUE_VIOLATION, clash));
    }
    let attributes: &Named = &[
        ("received", &outcome.received),
        ("inserted", &outcome.tally.inserted),
        ("updated", &outcome.tally.updated),
        ("unchanged", &outcome.tally.unchanged),
        ("duplicates", &outcome.duplicates),
        ("rejected", &outcome.rejects.len()),
        ("batches", &outcome.tally.batches),
        ("timeouts", &outcome.timeouts),
        ("unknown_fields", &outcome.unknown_fields),
        ("rejects", &Jsonb(&outcome.rejects)),
        ("skipped", &outcome.skipped),
        ("deleted", &outcome.tally.removed.own),
    ];
    // Applications go on while the schema is not updated yet, and lacks the last attributes.
    let shape = call.result_shape();
    Ok(Some(shape.row_of(&call.memory, &attributes[..shape.attributes.len().min(attributes.len())])))
}

pub struct Outcome {
    pub received: usize,
    /// Where the next part begins, if records are left.
    pub next: Option<usize>,
    pub duplicates: usize,
    pub skipped: usize,
    pub tally: Tally,
    /// The records of this part whose values are now in the table, whether or not that took a write.
    pub stored: Vec<usize>,
    pub clashing: Vec<usize>,
    pub clash: Option<String>,
    pub timeouts: usize,
    pub unknown_fields: Vec<String>,
    pub rejects: Vec<Reject>,
}

/// Writes one part of the page. Only the last part reports the records that were skipped or rejected before writing.
pub fn write(page: &Page, mut rejects: Vec<BadRecord>, part: Part, size: &mut BatchSize) -> Result<Outcome> {
    let (received, mut distinct) = (page.inputs.records.len(), duplicates::resolve(page, &mut rejects)?);
    let (count, clashing, clash) =
        (distinct.records.len(), std::mem::take(&mut distinct.clashing), distinct.clash.take());
    let mut writer = Writer::new(page, distinct, part, size);
    writer.write()?;
    let next = Some(writer.progress.next).filter(|&next| next < count);
    let skipped = if next.is_some() { 0 } else { page.rows.skipped().count() };
    if next.is_some() {
        rejects.clear();
    }
    let rejected = writer.progress.rejects.iter().map(|reject| reject.record);
    let failed: HashSet<_> = rejected.chain(writer.progress.tally.outdated.iter().copied()).collect();
    let is_stored = |record: &usize| page.rows.fates[*record] == Fate::Write && !failed.contains(record);
    let taken = if page.settings.only_inserts { &writer.progress.tally.written } else { writer.taken() };
    let stored = taken.iter().copied().filter(is_stored).collect();
    rejects.append(&mut writer.progress.rejects);
    let tally = std::mem::take(&mut writer.progress.tally);
    let settled = part.from
        + tally.inserted
        + tally.updated
        + tally.unchanged
        + tally.outdated.len()
        + tally.removed.own
        + rejects.len()
        + skipped;
    Ok(Outcome {
        received,
        next,
        duplicates: next.unwrap_or(received).saturating_sub(settled),
        skipped,
        tally,
        stored,
        clashing,
        clash,
        timeouts: writer.timeouts,
        unknown_fields: page.rows.unknown_fields.clone(),
        rejects: BadRecord::describe_all(rejects, page.inputs.records),
    })
}
