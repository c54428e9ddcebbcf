//! `intake._settings`, which knows the settings of every subject.

use crate::base::settings::Reader;
use crate::jobs::settings::Role;
use crate::jobs::{self, windows};
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::error::Error;
use crate::pg::give_way;
use crate::protection::guard;
use crate::{cases, checks, outbox, sources};

sql_function!("intake_settings", settings);

fn settings(call: &Call) -> Answer<'_> {
    give_way::now_and_then();
    let reader = Reader::new(call.json("settings").as_deref())?;
    let resolved = match call.text("subject").unwrap_or_default() {
        "job" => jobs::settings::resolve(reader),
        "also" => jobs::settings::resolve_further(reader, Role::Also),
        "child" => jobs::settings::resolve_further(reader, Role::Child),
        "replace" => jobs::replace::setting::resolve(reader),
        "deleting" => jobs::settings::resolve_deleting(reader),
        "windows" => windows::resolve(reader),
        "source" => sources::resolve(reader),
        "cases" => cases::resolve(reader),
        "probe" => guard::resolve(reader),
        "run" => jobs::settings::resolve_run(reader),
        "check" => checks::resolve(reader),
        "sink" => outbox::resolve(reader),
        other => Err(Error::invalid(format!("\"{other}\" has no settings"))),
    };
    Ok(Some(call.memory.jsonb(&resolved?.into())))
}
