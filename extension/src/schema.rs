//! The functions that `sql/schema.sql` declares.

use crate::error::{Error, Result};
use crate::pg::Value;
use crate::pg::call::{Call, outer_role, sql_function};
use crate::settings::Reader;
use crate::{cases, checks, guard, jobs, outbox, sources, windows};

sql_function!("intake_caller", caller);
sql_function!("intake_settings", settings);
sql_function!("intake_version", version);

fn caller(_: &Call) -> Result<Option<Value>> {
    Ok(Some(outer_role().into()))
}

fn version(_: &Call) -> Result<Option<Value>> {
    Ok(Some(Value::text(env!("CARGO_PKG_VERSION"))))
}

fn settings(call: &Call) -> Result<Option<Value>> {
    let reader = Reader::new(call.jsonb(1).as_deref())?;
    let resolved = match call.text(0).unwrap_or_default() {
        "job" => jobs::resolve(reader),
        "also" => jobs::resolve_also(reader),
        "windows" => windows::resolve(reader),
        "source" => sources::resolve(reader),
        "cases" => cases::resolve(reader),
        "probe" => guard::resolve(reader),
        "run" => jobs::resolve_run(reader),
        "check" => checks::resolve(reader),
        "sink" => outbox::resolve(reader),
        other => Err(Error::invalid(format!("\"{other}\" has no settings"))),
    };
    Ok(Some(Value::jsonb(&resolved?.into())))
}
