//! The comparing half of `intake.record_audit`: an upsert that converts only keys, and writes nothing.

mod conditions;

pub use self::conditions::try_published;
use crate::base::sql_text::{list, quoted};
use crate::jobs::output::Output;
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::error::Result;
use crate::pg::spi::Access;
use crate::pg::{Value, roles, settings};
use crate::upsert::compare::duplicates;
use crate::upsert::compare::stored::Stored;
use crate::upsert::convert::rows::Fate;
use crate::upsert::page::Page;
use crate::upsert::read::columns::Source;
use crate::upsert::read::inputs::Surroundings;
use crate::upsert::settings::OnKeyClash;

sql_function!("intake_compare_listed", compare_listed);
sql_function!("intake_sign_of_more", sign_of_more);

const KEYS_AT_ONCE: usize = 2000;

#[derive(Clone, Copy, PartialEq)]
enum Presence {
    Missing,
    Unpublished,
    Published,
}

fn sign_of_more(call: &Call) -> Answer<'_> {
    let (envelope, ignored) = (call.json("envelope").unwrap_or_default(), call.get::<Vec<String>>("ignored"));
    let read = envelope::Read { records: call.get("records"), pages: call.get("pages") };
    call.answer(&envelope::objection(&envelope::leaves(&envelope, &[], envelope::members), read, &ignored))
}

fn compare_listed(call: &Call) -> Answer<'_> {
    roles::as_invoker(|_| compare(call))
}

/// A key column that does not come from the records narrows the scope further.
fn partition_has_rows(page: &Page, in_scope: &str) -> Result<bool> {
    let (Page { target, inputs, .. }, mut values, mut conditions) = (page, Vec::new(), vec![in_scope.to_owned()]);
    for part in &target.key.parts {
        let column = &target.columns[part.column];
        if matches!(column.source, Source::Constant(_) | Source::Variable(_))
            && let Some(given) = inputs.value(&inputs.gatherer(), part.column)?
        {
            let name = quoted(&column.attribute.name);
            values.push((column.attribute.index, column.converter.convert(given)?));
            conditions.push(part.is_same(&format!("t.{name}"), &format!("($1).{name}")));
        }
    }
    let sql = format!("SELECT FROM {} t WHERE {} LIMIT 1", target.rows(), list(conditions.into_iter(), " AND "));
    let fixed = target.table.shape.row(target.memory, values.into_iter());
    let find = || page.spi.prepare(sql, &[target.table.shape.oid()], Access::ByArguments).run(&[Some(fixed)]) > 0;
    page.watchdog.watch(None, || Ok(settings::neutral(find)))
}

fn compare(call: &Call) -> Answer<'_> {
    let mut output = Output::of(call)?;
    (output.settings.upsert.on_key_clash, output.settings.upsert.merges_repeats) = (OnKeyClash::Last, false);
    let surroundings = Surroundings { keys_only: true, ..Surroundings::new(call.json("variables").as_deref()) };
    output.request(call.required_text("records")?).convert(&surroundings, |page, mut rejects| {
        let in_scope = conditions::has_values(page.target, "audit_scope", call.json("scope").as_deref())?;
        let is_published = conditions::is_published(page.target, call.json("published").as_deref())?;
        let is_clear = page.target.is_present();
        let conditions = format!(", {in_scope}, ({is_published}) AND {is_clear}");
        let mut records = duplicates::resolve(page, &mut rejects)?.records;
        // What is skipped or deleted is listed, and not meant to be stored.
        let listed = records.len() + page.rows.skipped().count();
        records.retain(|&record| page.rows.fates[record] == Fate::Write);
        let mut presence = vec![Presence::Missing; page.inputs.records.len()];
        for chunk in records.chunks(KEYS_AT_ONCE) {
            let note = |Stored { record, values, .. }: Stored| {
                presence[record] = match [values[0], values[1]].map(|holds| holds.is_some_and(Value::as_bool)) {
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
        let [(missing, missing_keys), (unpublished, unpublished_keys)] = [Presence::Missing, Presence::Unpublished]
            .map(|wanted| {
                let records: Vec<_> = records.iter().copied().filter(|&record| presence[record] == wanted).collect();
                (
                    records.len(),
                    page.rows_as_json(page.keys(&page.spi.memory, &records), &page.inputs.fed[page.key_slots()]),
                )
            });
        let received = page.inputs.records.len();
        let has_rows = received > 0 || partition_has_rows(page, &format!("{in_scope} AND {is_clear}"))?;
        call.row(&[
            ("received", &received),
            ("listed", &listed),
            ("missing", &missing),
            ("unpublished", &unpublished),
            ("unreadable", &rejects.len()),
            ("has_rows", &has_rows),
            ("missing_keys", &missing_keys),
            ("unpublished_keys", &unpublished_keys),
        ])
    })
}
