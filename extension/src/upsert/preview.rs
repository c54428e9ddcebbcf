//! `intake.preview`: an upsert up to the comparison.

use serde_json::json;

use super::columns::Source;
use super::inputs::Surroundings;
use super::matching::{self, Seeker};
use super::page::Page;
use super::settings::OnBadRecord;
use super::{Request, duplicates};
use crate::error::Result;
use crate::jobs::OutputSettings;
use crate::pg::Value;
use crate::pg::call::{Call, sql_function};

sql_function!("intake_preview", preview);

fn preview(call: &Call) -> Result<Option<Value>> {
    let (mut settings, variables) = (OutputSettings::of(call)?.upsert, call.jsonb(5));
    // Every bad record is worth showing, not only the first.
    settings.on_bad_record = OnBadRecord::Reject;
    let request = Request::new(call, call.required(1, "records")?.as_str(call), settings)?;
    let (counts, unknown_fields, rejects, columns) =
        request.convert(&Surroundings::new(variables.as_deref(), 0), |page, mut rejects| {
            let distinct = duplicates::resolve(page, &mut rejects)?.records;
            let (mut inserted, mut updated, mut changes) = (0, 0, vec![0; page.target.columns.len()]);
            for batch in distinct.chunks(settings.batching.max) {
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
                describe_columns(page, &changes)?,
            ))
        })?;
    let lists = [Value::texts(&unknown_fields), Value::jsonb(&rejects), Value::jsonb(&columns)];
    Ok(Some(call.row(&counts.map(Value::from).into_iter().chain(lists).map(Some).collect::<Vec<_>>())))
}

fn describe_columns(page: &Page, changes: &[usize]) -> Result<serde_json::Value> {
    let Page { target, inputs, .. } = page;
    let seek = |column: usize| match &target.columns[column].source {
        Source::Namesake => Some(Seeker { column, name: target.name(column), by_rule: false }),
        Source::Field(name, _) => Some(Seeker { column, name, by_rule: true }),
        _ => None,
    };
    let fields = &inputs.records.fields;
    let feeds = matching::feeds(fields, &(0..target.columns.len()).filter_map(seek).collect::<Vec<_>>())?;
    let field = |column: usize| {
        let feeding = fields.iter().zip(&feeds).filter_map(|(field, feeds)| {
            feeds.iter().find(|feed| feed.column == column).map(|feed| (field.to_string(), feed.is_exact))
        });
        feeding.min_by_key(|(_, is_exact)| !is_exact).map(|(field, _)| field)
    };
    let describe = |column: usize| {
        let from = match &target.columns[column].source {
            _ if !inputs.fed.contains(&column) => None,
            Source::Field(_, path) if !path.is_empty() => {
                field(column).map(|name| format!("/{name}/{}", path.join("/")))
            }
            Source::Namesake | Source::Field(..) => field(column),
            Source::Record => Some("$record".into()),
            Source::Ordinal => Some("$ordinal".into()),
            Source::Constant(_) | Source::Variable(_) | Source::Nothing => Some("$value".into()),
        };
        let example =
            page.rows.good.first().and_then(|&record| inputs.quote(record, column)).filter(|_| from.is_some());
        json!({
            "column": target.name(column),
            "from": from,
            "key": target.is_key(column),
            "example": example.as_deref().map(crate::error::excerpt),
            "changes": changes[column],
        })
    };
    Ok((0..target.columns.len()).map(describe).collect())
}
