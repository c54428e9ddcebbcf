//! The writing half of `intake.apply_page`.

use serde_json::value::RawValue;

use super::batch_sizes;
use super::changes::{self, Change, Speller};
use super::doubts::Doubts;
use super::listing::Listing;
use super::settings::{OutputSettings, page_time};
use crate::base::error::{Error, Result, SqlState};
use crate::base::settings::Reader;
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::{Value, roles};
use crate::upsert::page::{Page, Returning};
use crate::upsert::read::inputs::Surroundings;
use crate::upsert::read::json::Json;
use crate::upsert::write::Part;
use crate::upsert::{self, Outcome};

sql_function!("intake_write_output", write_output);
sql_function!("intake_members", members);

/// What a later subject does around the writing of a page.
pub trait Steps {
    const SPELLER: Speller = Speller::Ours;

    fn before(&mut self, _page: &mut Page) -> Result<()> {
        Ok(())
    }

    fn after(&mut self, _page: &Page, _outcome: &Outcome) {}
}

impl Steps for () {}

fn write_output(call: &Call) -> Answer<'_> {
    Ok(Some(call.row(&roles::as_invoker(|_| write(call, part(call, 8)?, &mut ()))?)))
}

/// Reads the arguments `from_record` and `part_size`.
pub fn part(call: &Call, position: usize) -> Result<Part> {
    let [from, most] = [position, position + 1].map(|at| call.value(at).map(|count| count.as_i64().max(0) as usize));
    let time = page_time(&mut Reader::new(call.json(4).as_deref())?)?;
    Ok(Part { from: from.unwrap_or(0), most, time: from.and(time) })
}

/// What sources send where they have no list.
fn is_no_list(records: &str) -> bool {
    let records = records.trim();
    matches!(records, "null" | "\"\"")
        || records
            .strip_prefix('{')
            .and_then(|rest| rest.strip_suffix('}'))
            .is_some_and(|inside| inside.trim().is_empty())
}

/// Gives the attributes of `intake._write`.
pub fn write<'m, S: Steps>(
    call: &'m Call,
    part: Part,
    steps: &mut S,
) -> Result<Vec<(&'static str, Option<Value<'m>>)>> {
    let (settings, variables, table) = (OutputSettings::of(call)?, call.json(5), call.required(0, "target")?.as_oid());
    let surroundings =
        Surroundings::new(variables.as_deref(), call.required(6, "records_before")?.as_i64().max(0) as usize);
    let records = call.required_text(1, "records")?;
    let has_list = !is_no_list(records);
    let request = settings.request(call, if has_list { records } else { "[]" })?;
    let mut batching = settings.upsert.batching;
    batching.target = part.time.map_or(batching.target, |time| batching.target.min(time));
    batch_sizes::learning(table, batching, call.value(7), |size| {
        let (outcome, listing, doubts) = request.convert(&surroundings, |page, rejects| {
            let returning =
                |change| changes::returning(page.target, settings.emit_changes.as_deref(), change, S::SPELLER);
            page.returning = Returning { insert: returning(Change::Insert), update: returning(Change::Update) };
            steps.before(page)?;
            let outcome = upsert::write(page, rejects, part, size)?;
            steps.after(page, &outcome);
            Ok((outcome, Listing::of(page, settings.replace.as_ref())?, Doubts::of(page)))
        })?;
        let own = [
            ("has_list", Some(has_list.into())),
            ("batch_size", Some((size.get() as i32).into())),
            ("doubts", doubts.to_json().map(|doubts| call.memory.jsonb(&doubts))),
            ("next_record", outcome.next.map(Value::from)),
        ];
        Ok(outcome.values(&call.memory).into_iter().chain(listing.values(&call.memory)).chain(own).collect())
    })
}

fn members(call: &Call) -> Answer<'_> {
    let parsed = serde_json::from_str::<&RawValue>(call.text(0).unwrap_or("{}")).ok();
    let members = parsed.and_then(|object| Json::from(object).members()).ok_or_else(|| {
        Error::new(SqlState::INVALID_TEXT, "also is not a valid JSON object")
            .hint(r#"For example: {"bids": [{"id": 1}]}"#)
    })?;
    let (names, lists): (Vec<_>, Vec<_>) = members.into_iter().map(|(name, list)| (name, list.source())).unzip();
    Ok(Some(call.row(&[("names", Some(call.memory.texts(&names))), ("lists", Some(call.memory.texts(&lists)))])))
}
