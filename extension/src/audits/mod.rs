//! The comparing half of `intake.record_audit`: an upsert that converts only keys, and writes nothing.

use crate::base::error::Result;
use crate::jobs::settings::OutputSettings;
use crate::pg::Value;
use crate::pg::call::{Call, sql_function};
use crate::upsert::Request;
use crate::upsert::compare::duplicates;
use crate::upsert::read::inputs::Surroundings;
use crate::upsert::settings::OnKeyClash;
use crate::upsert::statements::{list, quoted};

sql_function!("intake_compare_keys", compare_keys);
sql_function!("intake_same_key", same_key);

const KEYS_AT_ONCE: usize = 2000;

#[derive(Clone, Copy, PartialEq)]
enum Presence {
    Missing,
    Unpublished,
    Published,
}

fn compare_keys(call: &Call) -> Result<Option<Value>> {
    let (mut settings, variables) = (OutputSettings::of(call)?.upsert, call.jsonb(5));
    settings.on_key_clash = OnKeyClash::Last;
    let conditions = format!(", {}, {}", call.text(6).unwrap_or("true"), call.text(7).unwrap_or("true"));
    let request = Request::new(call, call.required(1, "records")?.as_str(call), settings)?;
    let surroundings = Surroundings { keys_only: true, ..Surroundings::new(variables.as_deref(), 0) };
    let (listed, lost, unreadable) = request.convert(&surroundings, |page, mut rejects| {
        let records = duplicates::resolve(page, &mut rejects)?.records;
        let mut presence = vec![Presence::Missing; page.inputs.records.len()];
        for chunk in records.chunks(KEYS_AT_ONCE) {
            let note = |record: usize, stored: &[Option<Value>]| {
                presence[record] = match [stored[0], stored[1]].map(|holds| holds.is_some_and(Value::as_bool)) {
                    [false, _] => Presence::Missing,
                    [true, false] => Presence::Unpublished,
                    [true, true] => Presence::Published,
                }
            };
            page.watchdog.watch(None, || {
                page.read_stored(chunk, &conditions, note);
                Ok(())
            })?;
        }
        let lost = [Presence::Missing, Presence::Unpublished].map(|wanted| {
            let records: Vec<_> = records.iter().copied().filter(|&record| presence[record] == wanted).collect();
            (records.len(), page.keys_as_json(&records))
        });
        Ok((records.len(), lost, rejects.len()))
    })?;
    let counts = [listed, lost[0].0, lost[1].0, unreadable].map(Value::from);
    let values = counts.into_iter().chain(lost.iter().map(|(_, keys)| Value::text(keys)));
    Ok(Some(call.row(&values.map(Some).collect::<Vec<_>>())))
}

/// The condition that the rows `v` and `t` have the same key.
fn same_key(call: &Call) -> Result<Option<Value>> {
    let condition = Request::new(call, "[]", OutputSettings::of(call)?.upsert)?.describe(|_, _, target| {
        let parts = target.key.parts.iter().map(|part| (part, quoted(target.name(part.column))));
        Ok(list(parts.map(|(part, name)| part.is_same(&format!("v.{name}"), &format!("t.{name}"))), " AND "))
    })?;
    Ok(Some(Value::text(&condition)))
}
