//! The comparing half of `intake.record_audit`: an upsert that converts only keys, and writes nothing.

mod conditions;

pub use self::conditions::try_published;
use crate::base::error::Result;
use crate::jobs::settings::OutputSettings;
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::spi::Access;
use crate::pg::{Value, roles, settings};
use crate::upsert::compare::duplicates;
use crate::upsert::compare::stored::Stored;
use crate::upsert::convert::rows::Fate;
use crate::upsert::page::Page;
use crate::upsert::read::columns::Source;
use crate::upsert::read::inputs::Surroundings;
use crate::upsert::settings::OnKeyClash;
use crate::upsert::statements::{list, quoted};
use crate::upsert::target::Target;

sql_function!("intake_compare_listed", compare_listed);

const KEYS_AT_ONCE: usize = 2000;

#[derive(Clone, Copy, PartialEq)]
enum Presence {
    Missing,
    Unpublished,
    Published,
}

fn compare_listed(call: &Call) -> Answer<'_> {
    let (scope, published) = (call.json(6), call.json(7));
    let conditions = |target: &Target| {
        let in_scope = conditions::has_values(target, "audit_scope", scope.as_deref())?;
        Ok([in_scope, conditions::is_published(target, published.as_deref())?])
    };
    roles::as_invoker(|_| compare(call, conditions))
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

/// `conditions` gives two SQL conditions on the stored row `t`: that it is in the audit's scope, and that it is
/// published.
pub fn compare(call: &Call, conditions: impl FnOnce(&Target) -> Result<[String; 2]>) -> Answer<'_> {
    let (mut settings, variables) = (OutputSettings::of(call)?, call.json(5));
    settings.upsert.on_key_clash = OnKeyClash::Last;
    let request = settings.request(call, call.required_text(1, "records")?)?;
    let surroundings = Surroundings { keys_only: true, ..Surroundings::new(variables.as_deref(), 0) };
    let (received, listed, lost, unreadable, has_rows) = request.convert(&surroundings, |page, mut rejects| {
        let [in_scope, is_published] = conditions(page.target)?;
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
        let lost = [Presence::Missing, Presence::Unpublished].map(|wanted| {
            let records: Vec<_> = records.iter().copied().filter(|&record| presence[record] == wanted).collect();
            (
                records.len(),
                page.rows_as_json(page.keys(&page.spi.memory, &records), &page.inputs.fed[page.key_slots()]),
            )
        });
        let received = page.inputs.records.len();
        let has_rows = received > 0 || partition_has_rows(page, &format!("{in_scope} AND {is_clear}"))?;
        Ok((received, listed, lost, rejects.len(), has_rows))
    })?;
    let [(missing, missing_keys), (unpublished, unpublished_keys)] = lost;
    let values = [
        ("received", received.into()),
        ("listed", listed.into()),
        ("missing", missing.into()),
        ("unpublished", unpublished.into()),
        ("unreadable", unreadable.into()),
        ("has_rows", has_rows.into()),
        ("missing_keys", call.memory.text(&missing_keys)),
        ("unpublished_keys", call.memory.text(&unpublished_keys)),
    ];
    Ok(Some(call.row(&values.map(|(name, value)| (name, Some(value))))))
}
