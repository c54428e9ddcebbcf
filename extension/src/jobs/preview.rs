//! `intake.preview`: an upsert up to the comparison.

use serde_json::json;

use crate::base::error::Result;
use crate::jobs::settings::OutputSettings;
use crate::pg::Value;
use crate::pg::call::{Call, sql_function};
use crate::upsert::compare::duplicates;
use crate::upsert::page::Page;
use crate::upsert::read::columns::Source;
use crate::upsert::read::inputs::Surroundings;
use crate::upsert::settings::OnBadRecord;

sql_function!("intake_preview", preview);

fn preview(call: &Call) -> Result<Option<Value>> {
    let (mut settings, variables) = (OutputSettings::of(call)?, call.jsonb(5));
    // Every bad record is worth showing, not only the first.
    settings.upsert.on_bad_record = OnBadRecord::Reject;
    let request = settings.request(call, call.required(1, "records")?.as_str(call))?;
    let (counts, unknown_fields, rejects, columns) =
        request.convert(&Surroundings::new(variables.as_deref(), 0), |page, mut rejects| {
            let distinct = duplicates::resolve(page, &mut rejects)?.records;
            let (mut inserted, mut updated, mut changes) = (0, 0, vec![0; page.target.columns.len()]);
            for batch in distinct.chunks(settings.upsert.batching.max) {
                let comparison = page.watchdog.watch(None, || Ok(page.compare(batch)))?;
                inserted += comparison.new.len();
                updated += comparison.changes.len();
                for change in &comparison.changes {
                    page.slots().for_each(|slot| changes[page.inputs.fed[slot]] += usize::from(change.changed[slot]));
                }
            }
            rejects.sort_by_key(|reject| reject.record);
            let (received, rejected) = (page.inputs.records.len(), rejects.len());
            let (unchanged, duplicates) = (distinct.len() - inserted - updated, received - distinct.len() - rejected);
            Ok((
                [received, inserted, updated, unchanged, duplicates, rejected],
                page.rows.unknown_fields.clone(),
                rejects.iter().map(|reject| reject.to_json(page.inputs.records)).collect(),
                describe_columns(page, &changes),
            ))
        })?;
    let lists = [Value::texts(&unknown_fields), Value::jsonb(&rejects), Value::jsonb(&columns)];
    Ok(Some(call.row(&counts.map(Value::from).into_iter().chain(lists).map(Some).collect::<Vec<_>>())))
}

fn describe_columns(page: &Page, changes: &[usize]) -> serde_json::Value {
    let Page { target, inputs, .. } = page;
    let describe = |column: usize| {
        let from = match &target.columns[column].source {
            _ if !inputs.fed.contains(&column) => None,
            Source::Field(_, path) if !path.is_empty() => {
                inputs.field_of(column).map(|name| format!("/{name}/{}", path.join("/")))
            }
            Source::Namesake | Source::Field(..) => inputs.field_of(column).map(str::to_owned),
            Source::Record => Some("$record".into()),
            Source::Ordinal => Some("$ordinal".into()),
            Source::Constant(_) | Source::Variable(_) | Source::Nothing => Some("$value".into()),
        };
        let example =
            page.rows.good.first().and_then(|&record| inputs.quote(record, column)).filter(|_| from.is_some());
        json!({
            "column": target.name(column),
            "from": from,
            "key": target.key.has(column),
            "example": example.as_deref().map(crate::base::error::excerpt),
            "changes": changes[column],
        })
    };
    (0..target.columns.len()).map(describe).collect()
}
