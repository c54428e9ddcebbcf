//! The writing half of `intake.apply_page`.

use std::cell::RefCell;
use std::collections::HashMap;

use serde_json::value::RawValue;

use super::changes::{self, Change};
use super::replace;
use crate::base::error::{Error, Result, SqlState};
use crate::jobs::settings::OutputSettings;
use crate::pg::call::{Call, sql_function};
use crate::pg::{Oid, Value};
use crate::upsert::page::{Page, Returning};
use crate::upsert::read::inputs::Surroundings;
use crate::upsert::read::json::Json;
use crate::upsert::write::batch_size::BatchSize;
use crate::upsert::{self, Outcome, Request};

sql_function!("intake_write_output", write_output);
sql_function!("intake_delete_unlisted", delete_unlisted);
sql_function!("intake_take_batch_size", take_batch_size);
sql_function!("intake_members", members);

thread_local! {
    /// By table, until a transaction stores it.
    static LEARNED: RefCell<HashMap<Oid, i32>> = RefCell::default();
}

/// What a later subject does around the writing of a page.
pub trait Steps {
    fn before(&mut self, _page: &mut Page) -> Result<()> {
        Ok(())
    }

    fn after(&mut self, _page: &Page, _outcome: &Outcome) {}
}

impl Steps for () {}

fn write_output(call: &Call) -> Result<Option<Value>> {
    Ok(Some(call.row(&write(call, &mut ())?)))
}

/// Gives the attributes of `intake._write`.
pub fn write(call: &Call, steps: &mut impl Steps) -> Result<Vec<Option<Value>>> {
    let (settings, variables, table) = (OutputSettings::of(call)?, call.jsonb(5), call.required(0, "target")?.as_oid());
    let surroundings =
        Surroundings::new(variables.as_deref(), call.required(6, "records_before")?.as_i64().max(0) as usize);
    let learned = LEARNED.with_borrow(|learned| learned.get(&table).copied()).or(call.value(7).map(Value::as_i32));
    let mut size = BatchSize::new(settings.upsert.batching, learned.map(|size| size as usize));
    let request = Request::new(call, call.required(1, "records")?.as_str(call), settings.upsert)?;
    let written = request.convert(&surroundings, |page, rejects| {
        let returning = |change| changes::returning(page.target, settings.emit_changes.as_deref(), change);
        page.returning = Returning { insert: returning(Change::Insert), update: returning(Change::Update) };
        steps.before(page)?;
        let outcome = upsert::write(page, rejects, &mut size)?;
        steps.after(page, &outcome);
        Ok((outcome, settings.replace.as_ref().map(|scope| replace::listing(page, scope)).transpose()?))
    });
    LEARNED.with_borrow_mut(|learned| learned.insert(table, size.get() as i32));
    let (outcome, listing) = written?;
    let (keys, scopes) = listing.map_or((None, None), |listing| (listing.keys, Some(listing.scopes)));
    let mut values = outcome.values();
    values.extend([keys, scopes].map(|json| json.as_deref().map(Value::text)));
    values.push(Some((size.get() as i32).into()));
    Ok(values)
}

fn delete_unlisted(call: &Call) -> Result<Option<Value>> {
    let settings = OutputSettings::of(call)?;
    let (scope, listed) = (settings.replace.unwrap_or_default(), [call.value(1), call.value(5)]);
    let deleted = Request::new(call, "[]", settings.upsert)?.describe(|spi, watchdog, target| {
        watchdog.watch(None, || replace::delete_unlisted(spi, target, &scope, settings.emit_changes.as_deref(), listed))
    })?;
    Ok(Some(deleted.into()))
}

fn take_batch_size(call: &Call) -> Result<Option<Value>> {
    let table = call.required(0, "target")?.as_oid();
    Ok(LEARNED.with_borrow_mut(|learned| learned.remove(&table)).map(Value::from))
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
