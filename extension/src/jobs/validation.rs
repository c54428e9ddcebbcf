//! What can be known about a job's table before any record is seen.

use serde_json::json;

use super::children::link::Link;
use super::output::{ChildSource, Output};
use super::replace::compared::Compared;
use super::settings::{OutputSettings, Role};
use super::since::setting::spell_time;
use crate::base::clock;
use crate::base::settings::Reader;
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::convert::Jsonb;
use crate::pg::error::Result;
use crate::pg::{roles, spi, table};
use crate::upsert::read::columns::Source;
use crate::upsert::read::matching::position;
use crate::upsert::spread::{Engine, Spread};
use crate::upsert::target::{Column, Target};

sql_function!("intake_spread", spread);
sql_function!("intake_validate_link", validate_link);
sql_function!("intake_full_since_variable", full_since_variable);
sql_function!("intake_history_table", history_table);
sql_function!("intake_key_columns", key_columns);
sql_function!("intake_unfed_columns", unfed_columns);

/// With the argument `parent`, if the table is a child.
fn output(call: &Call) -> Result<Output> {
    let source =
        call.get::<Option<Jsonb<_>>>("parent").map(|link| ChildSource { records: String::new(), link: link.0 });
    Ok(Output { source, ..Output::of(call)? })
}

fn describe<T>(output: &Output, work: impl FnOnce(&Target) -> Result<T>) -> Result<T> {
    roles::as_invoker(|_| output.request("[]").describe(|_, _, target| work(target)))
}

/// `further` has the checks of later subjects.
pub fn validate_output(call: &Call, further: impl FnOnce(&Target) -> Result<()>) -> Answer<'_> {
    let output = output(call)?;
    describe(&output, |target| {
        output.settings.replace.as_ref().map(|replace| Compared::new(target, &replace.scope)).transpose()?;
        target.open_history()?;
        if let Some(since) = &output.settings.since {
            since.scale(target)?;
            since.above_start(target, output.settings.upsert.zones.own)?;
        }
        further(target).map(|()| None)
    })
}

fn history_table(call: &Call) -> Answer<'_> {
    let name = describe(&output(call)?, |target| Ok(target.open_history()?.map(|history| history.name.clone())))?;
    Ok(name.map(|name| call.memory.text(&name)))
}

fn validate_link(call: &Call) -> Answer<'_> {
    let source = ChildSource { records: String::new(), link: call.get::<Jsonb<_>>("link").0 };
    describe(&Output::of(call)?, |target| Link::new(target, call.required_text("child")?, &source).map(|_| None))
}

fn full_since_variable(call: &Call) -> Answer<'_> {
    let mut reader = Reader::new(call.json("settings").as_deref())?;
    let (settings, mut variables) = (OutputSettings::read(&mut reader, Role::Own)?, json!({}));
    let zone = settings.upsert.zones.own;
    if let Some(asked) = settings.since.map(|since| since.ask(None, zone)).or(settings.opaque.map(|it| it.ask(None))) {
        variables["since"] = asked.text.into();
    }
    if reader.flag("now", false)? {
        variables["now"] = spell_time(clock::now()?, zone).into();
    }
    call.answer(&Jsonb(variables))
}

fn spread(call: &Call) -> Answer<'_> {
    let oid = call.required("target")?.as_oid();
    let spread = spi::connect(|spi| table::open(&spi.memory, oid, |table| Spread::of(spi, table)).unwrap_or(Ok(None)))?;
    let engine = spread.map(|spread| match spread.engine {
        Engine::Inheritance => "inheritance",
        Engine::Timescale { .. } => "TimescaleDB",
        Engine::Citus => "Citus",
    });
    call.row(&[("engine", &engine), ("has_row_locks", &spread.is_none_or(|spread| spread.has_row_locks))])
}

fn column_names(call: &Call, is_wanted: impl Fn(&Column, bool) -> bool) -> Result<Vec<String>> {
    describe(&output(call)?, |target| {
        let wanted = target.columns.iter().enumerate().filter(|&(at, column)| is_wanted(column, target.key.has(at)));
        Ok(wanted.map(|(_, column)| column.attribute.name.clone()).collect())
    })
}

fn key_columns(call: &Call) -> Answer<'_> {
    Ok(Some(call.memory.texts(&column_names(call, |_, is_key| is_key)?)))
}

fn unfed_columns(call: &Call) -> Answer<'_> {
    let fields: Option<Vec<Option<String>>> = call.get("fields");
    let may_come = |name: &str| {
        fields.as_ref().is_none_or(|fields| position(fields.iter().flatten().map(String::as_str), name).is_some())
    };
    let stamped = output(call)?.settings.shaping.changed_at;
    let is_unfed = |column: &Column, _| {
        let may_be_fed = match &column.source {
            Source::Namesake => may_come(&column.attribute.name),
            Source::Field(name, _) => may_come(name),
            source => *source != Source::Nothing,
        };
        let is_stamped = stamped.as_ref() == Some(&column.attribute.name);
        column.attribute.is_not_null && !column.has_default() && !may_be_fed && !is_stamped
    };
    Ok(Some(call.memory.texts(&column_names(call, is_unfed)?)))
}
