//! What can be known about a job's table before any record is seen.

use super::replace::Compared;
use super::settings::OutputSettings;
use crate::base::error::Result;
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::{roles, spi, table};
use crate::upsert::read::columns::Source;
use crate::upsert::read::matching::position;
use crate::upsert::spread::{Engine, Spread};
use crate::upsert::target::{Column, Target};

sql_function!("intake_spread", spread);
sql_function!("intake_key_columns", key_columns);
sql_function!("intake_unfed_columns", unfed_columns);

/// `further` has the checks of later subjects.
pub fn validate_output(call: &Call, further: impl FnOnce(&Target) -> Result<()>) -> Answer<'_> {
    let settings = OutputSettings::of(call)?;
    settings.request(call, "[]")?.describe(|_, _, target| {
        settings.replace.as_ref().map(|replace| Compared::new(target, replace)).transpose()?;
        if let Some(since) = &settings.since {
            since.scale(target)?;
            since.above_start(target, settings.upsert.time_zone)?;
        }
        settings.context.children.0.iter().try_for_each(|child| child.link(target).map(drop))?;
        further(target)
    })?;
    Ok(None)
}

fn spread(call: &Call) -> Answer<'_> {
    let oid = call.required(0, "target")?.as_oid();
    let spread = spi::connect(|spi| table::open(&spi.memory, oid, |table| Spread::of(spi, table)).unwrap_or(Ok(None)))?;
    let engine = spread.map(|spread| match spread.engine {
        Engine::Inheritance => "inheritance",
        Engine::Timescale { .. } => "TimescaleDB",
        Engine::Citus => "Citus",
    });
    Ok(Some(call.row(&[
        ("engine", engine.map(|name| call.memory.text(name))),
        ("has_row_locks", Some(spread.is_none_or(|spread| spread.has_row_locks).into())),
    ])))
}

fn column_names(call: &Call, is_wanted: impl Fn(&Column, bool) -> bool) -> Result<Vec<String>> {
    let settings = OutputSettings::of(call)?;
    roles::as_invoker(|_| {
        settings.request(call, "[]")?.describe(|_, _, target| {
            let wanted =
                target.columns.iter().enumerate().filter(|&(at, column)| is_wanted(column, target.key.has(at)));
            Ok(wanted.map(|(_, column)| column.attribute.name.clone()).collect())
        })
    })
}

fn key_columns(call: &Call) -> Answer<'_> {
    Ok(Some(call.memory.texts(&column_names(call, |_, is_key| is_key)?)))
}

fn unfed_columns(call: &Call) -> Answer<'_> {
    let fields: Option<Vec<_>> = call.value(1).map(|fields| fields.as_texts().into_iter().flatten().collect());
    let may_come =
        |name: &str| fields.as_ref().is_none_or(|fields| position(fields.iter().map(|field| &**field), name).is_some());
    let is_unfed = |column: &Column, _| {
        let may_be_fed = match &column.source {
            Source::Namesake => may_come(&column.attribute.name),
            Source::Field(name, _) => may_come(name),
            source => *source != Source::Nothing,
        };
        column.attribute.is_not_null && !column.has_default() && !may_be_fed
    };
    Ok(Some(call.memory.texts(&column_names(call, is_unfed)?)))
}
