//! `intake._settings`, which knows the settings of every subject.

use std::cell::RefCell;
use std::collections::VecDeque;

use crate::base::settings::{Reader, Resolved};
use crate::jobs::settings::Role;
use crate::jobs::{self, windows};
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::construct::Kept;
use crate::pg::error::{Error, Result};
use crate::pg::give_way;
use crate::protection::guard;
use crate::{cases, checks, outbox, sources};

sql_function!("intake_settings", settings);

const MOST_KEPT: usize = 8;

/// A subject and its settings.
type Given = (String, Option<Kept>);

thread_local! {
    /// A run asks for the same ones at each of its steps.
    static LATEST: RefCell<VecDeque<(Given, Kept)>> = RefCell::default();
}

fn settings(call: &Call) -> Answer<'_> {
    give_way::now_and_then();
    let subject = call.text("subject").unwrap_or_default();
    let given = (subject.to_owned(), call.value("settings").map(Kept::of));
    let recall = |latest: &VecDeque<(Given, Kept)>| Some(latest.iter().find(|it| it.0 == given)?.1.value(&call.memory));
    if let Some(resolved) = LATEST.with_borrow(recall) {
        return Ok(Some(resolved));
    }
    let resolved = call.memory.jsonb(&resolve(subject, Reader::new(call.json("settings").as_deref())?)?.into());
    LATEST.with_borrow_mut(|latest| {
        latest.truncate(MOST_KEPT - 1);
        latest.push_front((given, Kept::of(resolved)));
    });
    Ok(Some(resolved))
}

fn resolve(subject: &str, reader: Reader) -> Result<Resolved> {
    match subject {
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
    }
}
