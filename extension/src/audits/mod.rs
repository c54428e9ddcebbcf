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
    let (mut settings, variables) = (OutputSettings::of(call)?, call.jsonb(5));
    settings.upsert.on_key_clash = OnKeyClash::Last;
    let (in_scope, is_published) = (call.text(6).unwrap_or("true"), call.text(7).unwrap_or("true"));
    let request = settings.request(call, call.required(1, "records")?.as_str(call))?;
    let surroundings = Surroundings { keys_only: true, ..Surroundings::new(variables.as_deref(), 0) };
    let (received, listed, lost, unreadable) = request.convert(&surroundings, |page, mut rejects| {
        let is_clear = page.target.marker.map_or("true".into(), |marker| marker.is_clear(page.target.table));
        let conditions = format!(", {in_scope}, ({is_published}) AND {is_clear}");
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
            (records.len(), page.rows_as_json(page.keys(&records), &page.inputs.fed[page.key_slots()]))
        });
        Ok((page.inputs.records.len(), records.len(), lost, rejects.len()))
    })?;
    let [(missing, missing_keys), (unpublished, unpublished_keys)] = lost;
    let values = [
        ("received", received.into()),
        ("listed", listed.into()),
        ("missing", missing.into()),
        ("unpublished", unpublished.into()),
        ("unreadable", unreadable.into()),
        ("missing_keys", Value::text(&missing_keys)),
        ("unpublished_keys", Value::text(&unpublished_keys)),
    ];
    Ok(Some(call.named_row(&values.map(|(name, value)| (name, Some(value))))))
}

/// The condition that the rows `v` and `t` have the same key.
fn same_key(call: &Call) -> Result<Option<Value>> {
    let condition = Request::new(call, "[]", OutputSettings::of(call)?.upsert)?.describe(|_, _, target| {
        let parts = target.key.parts.iter().map(|part| (part, quoted(target.name(part.column))));
        Ok(list(parts.map(|(part, name)| part.is_same(&format!("v.{name}"), &format!("t.{name}"))), " AND "))
    })?;
    Ok(Some(Value::text(&condition)))
}
