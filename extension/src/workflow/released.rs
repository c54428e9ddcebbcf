//! What only the schema of 0.1.0 calls, so that it works on this library until it is updated.

use pgrx::pg_sys;

use crate::base::error::Result;
use crate::cases::pages::Tracked;
use crate::jobs::changes::{self, Change, Speller};
use crate::jobs::pages::{self, Portion, Steps};
use crate::jobs::replace::scope_columns;
use crate::jobs::settings::OutputSettings;
use crate::pg::Value;
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::clock::Zone;
use crate::pg::spi::{Access, Spi};
use crate::upsert::Outcome;
use crate::upsert::page::Page;
use crate::upsert::proposal::{self, Proposal, Sample};
use crate::upsert::read::columns::Source;
use crate::upsert::statements::{list, quoted};
use crate::upsert::target::Target;

sql_function!("intake_check_output", check_output);
sql_function!("intake_write_share", write_share);
sql_function!("intake_delete_unlisted", delete_unlisted_now);
sql_function!("intake_guess_columns", guess_columns);
sql_function!("intake_compare_keys", compare_keys);

fn check_output(call: &Call) -> Answer<'_> {
    crate::jobs::validate_output(call, |_| Ok(()))
}

/// That schema passes SQL, which runs as the caller.
fn compare_keys(call: &Call) -> Answer<'_> {
    crate::audits::compare(call, |_| Ok([6, 7].map(|position| call.text(position).unwrap_or("true").to_owned())))
}

fn guess_columns(call: &Call) -> Answer<'_> {
    let (records, columns) = (call.required_text(0, "records")?, call.json(2));
    let (key, columns, zone) = (call.parsed(1)?, columns.as_deref(), Zone::of_session());
    let (records, shaping) = (&proposal::records(records)?, &Default::default());
    let proposal = Proposal::new(Sample { key, columns, ..Sample::new("", records, shaping, zone) })?;
    let describe = |(name, kind, place)| serde_json::json!({"name": name, "type": kind, "key_place": place});
    Ok(Some(call.memory.jsonb(&proposal.columns().map(describe).collect())))
}

struct Listed {
    tracked: Tracked,
    scope: Option<Vec<String>>,
    listing: Option<Listing>,
}

impl Steps for Listed {
    const SPELLER: Speller = Speller::Postgres;

    fn before(&mut self, page: &mut Page) -> Result<()> {
        self.listing = self.scope.as_ref().map(|scope| listing(page, scope)).transpose()?;
        self.tracked.before(page)
    }

    fn after(&mut self, page: &Page, outcome: &Outcome) {
        self.tracked.after(page, outcome);
    }
}

fn write_share(call: &Call) -> Answer<'_> {
    let scope = OutputSettings::of(call)?.replace.map(|replace| replace.scope);
    let case_key = call.parsed::<serde_json::Value>(8)?["case_key"].as_str().map(String::from);
    let mut steps = Listed { tracked: Tracked::new(call.parsed::<Option<_>>(8)?.zip(case_key)), scope, listing: None };
    let mut values = pages::write(call, Portion::default(), &mut steps)?;
    values.extend(steps.tracked.values(&call.memory));
    if let Some(Listing { keys, scopes }) = steps.listing {
        values.extend([
            ("listed_keys", keys.map(|keys| call.memory.text(&keys))),
            ("listed_scopes", Some(call.memory.text(&scopes))),
        ]);
    }
    Ok(Some(call.row(&values)))
}

fn delete_unlisted_now(call: &Call) -> Answer<'_> {
    let (settings, listed) = (OutputSettings::of(call)?, [call.value(1), call.value(5)]);
    let scope = settings.replace.as_ref().map_or(&[][..], |replace| &replace.scope);
    let deleted = settings.request(call, "[]")?.describe(|spi, watchdog, target| {
        watchdog.watch(None, || delete_unlisted(spi, target, scope, settings.emit_changes.as_deref(), listed))
    })?;
    Ok(Some(deleted.into()))
}

/// What one page listed, as JSON arrays of objects.
struct Listing {
    /// `None` if some record's key could not be read.
    keys: Option<String>,
    scopes: String,
}

fn listing(page: &Page, scope: &[String]) -> Result<Listing> {
    let (Page { target, inputs, rows, .. }, memory) = (page, page.target.memory);
    let (scope, key) =
        (scope_columns(target, scope)?, target.key.parts.iter().map(|part| part.column).collect::<Vec<_>>());
    let slots = || page.slots().filter(|slot| key.contains(&inputs.fed[*slot]) || scope.contains(&inputs.fed[*slot]));
    let records = page.row_array(memory, rows.keyed.iter().map(|&record| page.row(memory, record, slots())));

    // A scope that does not come from the records holds even when there are none.
    let is_fixed = |&column: &usize| matches!(target.columns[column].source, Source::Constant(_) | Source::Variable(_));
    let mut scopes = records;
    if scope.iter().all(is_fixed) {
        let mut values = Vec::new();
        for &column in &scope {
            let described = &target.columns[column];
            let given = inputs.value(&inputs.gatherer(), column)?;
            values.push((described.attribute.index, given.map_or(Ok(None), |json| described.converter.convert(json))?));
        }
        scopes = page.row_array(memory, [target.table.shape.row(memory, values.into_iter())].into_iter());
    }
    Ok(Listing {
        keys: (rows.keyed.len() == inputs.records.len()).then(|| page.rows_as_json(records, &key)),
        scopes: page.rows_as_json(scopes, &scope),
    })
}

/// `listed` holds the arguments of `intake._listed`.
fn delete_unlisted(
    spi: &Spi,
    target: &Target,
    scope: &[String],
    topic: Option<&str>,
    listed: [Option<Value>; 2],
) -> Result<usize> {
    let table = target.rows();
    let read = |what: &str| format!("intake._listed($2, $3) l, pg_catalog.json_populate_recordset($1, l.{what}) s");
    let same = |column: usize| {
        let name = quoted(target.name(column));
        match target.key.parts.iter().find(|part| part.column == column) {
            None => format!("t.{name} OPERATOR(pg_catalog.=) s.{name}"),
            Some(part) => part.is_same(&format!("t.{name}"), &format!("s.{name}")),
        }
    };
    let in_scope = list(scope_columns(target, scope)?.into_iter().map(same).chain(["true".into()]), " AND ");
    let emitting = topic.map(|topic| changes::emitting(target, topic, Change::Delete, Speller::Postgres));
    let sql = format!(
        "WITH gone AS MATERIALIZED (
            SELECT t.tableoid, t.ctid FROM {table} t
            WHERE EXISTS (SELECT FROM {} WHERE {in_scope}) AND NOT EXISTS (SELECT FROM {} WHERE {})
            FOR UPDATE OF t NOWAIT)
        DELETE FROM {table} t
        WHERE t.ctid OPERATOR(pg_catalog.=) ANY (ARRAY(SELECT ctid FROM gone))
          AND (t.tableoid, t.ctid) OPERATOR(pg_catalog.=) ANY (TABLE gone){}",
        read("scopes"),
        read("keys"),
        list(target.key.parts.iter().map(|part| same(part.column)), " AND "),
        emitting.map_or(String::new(), |expression| format!(" RETURNING {expression}")),
    );
    // Fields that are not listed come from this row, so a domain does not check them.
    let blank = target.table.shape.row(target.memory, std::iter::empty());
    let statement = spi.prepare(sql, &[target.table.shape.oid(), pg_sys::TEXTOID, pg_sys::TEXTOID], Access::Any);
    Ok(statement.run(&[Some(blank), listed[0], listed[1]]))
}
