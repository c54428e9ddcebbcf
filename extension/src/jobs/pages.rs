//! The writing half of `intake.apply_page`.

use serde_json::value::RawValue;

use super::batch_sizes;
use super::changes::{self, Change};
use super::doubts::Doubts;
use super::listing::Listing;
use super::settings::OutputSettings;
use crate::base::error::{Error, Result, SqlState};
use crate::pg::Value;
use crate::pg::call::{Call, sql_function};
use crate::upsert::page::{Page, Returning};
use crate::upsert::read::inputs::Surroundings;
use crate::upsert::read::json::Json;
use crate::upsert::{self, Outcome};

sql_function!("intake_write_output", write_output);
sql_function!("intake_members", members);

/// What a later subject does around the writing of a page.
pub trait Steps {
    fn before(&mut self, _page: &mut Page) -> Result<()> {
        Ok(())
    }

    fn after(&mut self, _page: &Page, _outcome: &Outcome) {}
}

impl Steps for () {}

fn write_output(call: &Call) -> Result<Option<Value>> {
    Ok(Some(call.named_row(&write(call, &mut ())?)))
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
pub fn write(call: &Call, steps: &mut impl Steps) -> Result<Vec<(&'static str, Option<Value>)>> {
    let (settings, variables, table) = (OutputSettings::of(call)?, call.jsonb(5), call.required(0, "target")?.as_oid());
    let surroundings =
        Surroundings::new(variables.as_deref(), call.required(6, "records_before")?.as_i64().max(0) as usize);
    let records = call.required(1, "records")?.as_str(call);
    let has_list = !is_no_list(records);
    let request = settings.request(call, if has_list { records } else { "[]" })?;
    batch_sizes::learning(table, settings.upsert.batching, call.value(7), |size| {
        let (outcome, listing, doubts) = request.convert(&surroundings, |page, rejects| {
            let returning = |change| changes::returning(page.target, settings.emit_changes.as_deref(), change);
            page.returning = Returning { insert: returning(Change::Insert), update: returning(Change::Update) };
            steps.before(page)?;
            let outcome = upsert::write(page, rejects, size)?;
            steps.after(page, &outcome);
            Ok((outcome, Listing::of(page, settings.replace.as_ref())?, Doubts::of(page)))
        })?;
        let own = [
            ("has_list", Some(has_list.into())),
            ("batch_size", Some((size.get() as i32).into())),
            ("doubts", doubts.to_json().as_ref().map(Value::jsonb)),
        ];
        Ok(outcome.values().into_iter().chain(listing.values()).chain(own).collect())
    })
}

fn members(call: &Call) -> Result<Option<Value>> {
    let parsed = serde_json::from_str::<&RawValue>(call.text(0).unwrap_or("{}")).ok();
    let members = parsed.and_then(|object| Json::from(object).members()).ok_or_else(|| {
        Error::new(SqlState::INVALID_TEXT, "also is not a valid JSON object")
            .hint(r#"For example: {"bids": [{"id": 1}]}"#)
    })?;
    let (names, lists): (Vec<_>, Vec<_>) = members.into_iter().map(|(name, list)| (name, list.source())).unzip();
    Ok(Some(call.row(&[Some(Value::texts(&names)), Some(Value::texts(&lists))])))
}
