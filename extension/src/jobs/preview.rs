//! `intake.preview`: an upsert up to the comparison.

use serde_json::json;

use crate::base::access::Level;
use crate::base::settings::Reader;
use crate::jobs::drift::Fields;
use crate::jobs::output::Output;
use crate::jobs::warnings::Warnings;
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::convert::Jsonb;
use crate::pg::error::excerpt;
use crate::pg::row::sql_row;
use crate::pg::{Value, routine};
use crate::upsert::bad_record::BadRecord;
use crate::upsert::compare::duplicates::{self, Distinct};
use crate::upsert::convert::rows::Fate;
use crate::upsert::page::Page;
use crate::upsert::read::columns::Source;
use crate::upsert::read::inputs::Surroundings;
use crate::upsert::settings::{OnAbsent, OnBadRecord};

sql_function!("intake_preview", preview);

sql_row! {
    struct Known {
        fields: Option<Jsonb<Fields>>,
        is_shared: bool,
    }
}

fn preview(call: &Call) -> Answer<'_> {
    Level::Operator.require(call)?;
    let (mut output, source) = (Output::of(call)?, Reader::new(call.json("settings").as_deref())?.text("source")?);
    // Every bad record is worth showing, not only the first.
    output.settings.upsert.on_bad_record = OnBadRecord::Reject;
    let look_up = || Ok(routine::call("_previewed_output", &[("target", &output.target), ("source", &source)]));
    let Known { fields, is_shared } = Level::Operator.admit(call, look_up)?;
    let fed = fields.map(|fields| fields.0.into_fed());
    let surroundings =
        Surroundings { fed_before: fed.as_ref(), ..Surroundings::new(call.json("variables").as_deref()) };
    output.request(call.required_text("records")?).convert(&surroundings, |page, mut rejects| {
        if is_shared && page.settings.on_absent == OnAbsent::ClearUnlessShared {
            page.keep_absent();
        }
        let Distinct { records: distinct, clash, .. } = duplicates::resolve(page, &mut rejects)?;
        let mut warnings = Warnings::of(page);
        warnings.add(Warnings::of_conditions(page, &[]).0.into_iter().chain(clash.map(|it| ("key".into(), Some(it)))));
        let (tombstones, distinct): (Vec<_>, Vec<_>) =
            distinct.into_iter().partition(|&record| page.rows.fates[record] == Fate::Delete);
        let (mut deleted, is_present) = (0, format!(", {}", page.target.is_present()));
        page.watchdog.watch(None, || {
            page.read_stored(&tombstones, &is_present, |row| {
                deleted += usize::from(row.values[0].is_some_and(Value::as_bool))
            });
            Ok(())
        })?;
        let (mut inserted, mut updated, mut changes) = (0, 0, vec![0; page.target.columns.len()]);
        for batch in distinct.chunks(page.settings.batching.max) {
            let comparison = page.watchdog.watch(None, || Ok(page.compare(batch)))?;
            inserted += comparison.new.len();
            updated += comparison.changes.len();
            for change in &comparison.changes {
                page.slots().for_each(|slot| changes[page.inputs.fed[slot]] += usize::from(change.changed[slot]));
            }
        }
        let (received, rejected) = (page.inputs.records.len(), rejects.len());
        let (keys, skipped) = (distinct.len() + tombstones.len(), page.rows.skipped().count());
        let (unchanged, duplicates) = (keys - inserted - updated - deleted, received - keys - rejected - skipped);
        call.row(&[
            ("received", &received),
            ("inserted", &inserted),
            ("updated", &updated),
            ("unchanged", &unchanged),
            ("duplicates", &duplicates),
            ("rejected", &rejected),
            ("skipped", &skipped),
            ("deleted", &deleted),
            ("unknown_fields", &page.rows.unknown_fields),
            ("rejects", &Jsonb(BadRecord::describe_all(rejects, page.inputs.records))),
            ("columns", &Jsonb(describe_columns(page, &changes))),
            ("warnings", &warnings.messages()),
        ])
    })
}

fn describe_columns(page: &Page, changes: &[usize]) -> serde_json::Value {
    let Page { target, inputs, .. } = page;
    let describe = |column: usize| {
        let from = match &target.columns[column].source {
            _ if !inputs.fed.contains(&column) => None,
            source if let Some(query) = source.query() => Some(query.into()),
            Source::Field(_, path) if !path.is_empty() => {
                inputs.field_of(column).map(|name| format!("/{name}/{}", path.join("/")))
            }
            Source::Namesake | Source::Field(..) => inputs.field_of(column).map(str::to_owned),
            Source::Record => Some("$record".into()),
            Source::Ordinal => Some("$ordinal".into()),
            Source::Digest(_) => Some("$digest".into()),
            Source::Constant(_) | Source::Variable(_) | Source::Parent(_) | Source::Nothing => Some("$value".into()),
        };
        let (example, stored) = example(page, column).unzip();
        json!({
            "column": target.name(column),
            "from": from,
            "key": target.key.has(column),
            "example": example.as_deref().map(excerpt),
            "stored": stored.flatten().as_deref().map(excerpt),
            "changes": changes[column],
        })
    };
    (0..target.columns.len()).map(describe).collect()
}

/// A value as it came and as it would be stored, if possible one that is not NULL.
fn example(page: &Page, column: usize) -> Option<(String, Option<String>)> {
    let slot = page.inputs.slot(column)?;
    let cells = || page.rows.whole().map(|record| (record, page.rows.cells(record)[slot]));
    let (record, cell) =
        cells().find(|(_, cell)| cell.value().is_some()).or_else(|| cells().find(|(_, cell)| !cell.is_absent()))?;
    let stored = cell.value().map(|value| page.target.columns[column].converter.show(value));
    Some((page.inputs.quote(record, column)?, stored))
}
