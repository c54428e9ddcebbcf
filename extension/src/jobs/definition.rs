//! A job's definition, with its settings read and its tables put into a tree. A session keeps it for as long as it is
//! stored the same. A table's columns and indexes are no part of it: they are looked at whenever it is written.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use super::output::{ChildSource, OWN, Output};
use super::passes::pass::Pass;
use super::passes::step::Rules;
use super::settings::{OutputSettings, Role, RunSettings};
use super::since::mark::Asked;
use crate::base::settings::{LONGEST_DURATION, Reader};
use crate::pg::Oid;
use crate::pg::clock::{Moment, Zone};
use crate::pg::convert::JsonText;
use crate::pg::error::{Error, Result, SqlState};
use crate::pg::row::sql_row;

const MOST_KEPT: usize = 1000;
/// Only a full pass can delete, so a job that replaces needs one now and then.
const FULL_EVERY_WITH_REPLACE: Duration = Duration::from_hours(7 * 24);

sql_row! {
    #[derive(Clone, PartialEq)]
    pub struct StoredOutput {
        name: String,
        target: Oid,
        key: Option<Vec<String>>,
        columns: Option<JsonText>,
        settings: JsonText,
        parent: Option<String>,
        records: Option<String>,
        link: Option<JsonText>,
    }
}

/// All that a definition is made from. The zone is the session's, which can cast doubt on the default.
type Stored = (JsonText, Vec<StoredOutput>, Zone);

thread_local! {
    static KEPT: RefCell<HashMap<i32, (Stored, Rc<Definition>)>> = RefCell::default();
}

pub struct Definition {
    pub settings: RunSettings,
    pub rules: Rules,
    /// The job's own table, and then those of `also`.
    roots: Vec<Rc<Output>>,
}

impl Definition {
    /// `outputs` are in the order of writing.
    pub fn of(job: i32, settings: JsonText, outputs: Vec<StoredOutput>) -> Result<Rc<Self>> {
        let stored = (settings, outputs, Zone::of_session());
        if let Some(kept) = KEPT.with_borrow(|kept| kept.get(&job).filter(|it| it.0 == stored).map(|it| it.1.clone())) {
            return Ok(kept);
        }
        let definition = Rc::new(Self::compile(&stored)?);
        KEPT.with_borrow_mut(|kept| {
            if kept.len() >= MOST_KEPT {
                kept.clear();
            }
            kept.insert(job, (stored, definition.clone()));
        });
        Ok(definition)
    }

    fn compile(stored: &Stored) -> Result<Self> {
        let (settings, roots) = (RunSettings::read(&mut Reader::new(Some(&stored.0.0))?)?, below(None, stored)?);
        let replaced = roots.iter().filter(|it| it.settings.replace.is_some()).map(|it| it.name.clone()).collect();
        let rules =
            Rules { replaced, refresh_every: settings.refresh_every, asks_by_case: settings.each_case.is_some() };
        Ok(Self { settings, rules, roots })
    }

    pub fn roots(&self) -> impl DoubleEndedIterator<Item = &Output> {
        self.roots.iter().map(Rc::as_ref)
    }

    pub fn output(&self, name: &str) -> Result<&Output> {
        fn find<'o>(outputs: &'o [Rc<Output>], name: &str) -> Option<&'o Output> {
            outputs.iter().find_map(|it| if it.name == name { Some(&**it) } else { find(&it.children, name) })
        }
        find(&self.roots, name).ok_or_else(|| {
            let named = if name == OWN { String::new() } else { format!(" named \"{name}\"") };
            Error::new(SqlState::UNDEFINED_OBJECT, format!("the job has no table{named}"))
                .hint("Define it with intake.define_job or intake.define_also.")
        })
    }

    pub fn has_since(&self) -> bool {
        self.roots.first().is_some_and(|own| own.settings.since.is_some() || own.settings.opaque.is_some())
    }

    /// A feed that starts over may skip what has come since its mark. A job that wants no full pass may have rows
    /// that one would delete.
    pub fn may_start_over_unasked(&self) -> bool {
        self.roots.first().map(|own| &own.settings).is_some_and(|own| {
            own.opaque.is_none() && own.since.as_ref().is_none_or(|since| since.full_every != Some(LONGEST_DURATION))
        })
    }

    /// Whether the source gives only what has come after the mark.
    pub fn has_exclusive_mark(&self) -> bool {
        self.roots.first().and_then(|own| own.settings.opaque.as_ref()).is_some_and(|opaque| !opaque.overlaps)
    }

    /// What a pass that begins at that time asks for. `None` for a job with no `since`.
    pub fn ask(&self, pass: &Pass, at: Moment, is_repair: bool) -> Option<Asked> {
        let settings = &self.roots.first()?.settings;
        let takes_mark = |full_every: Option<Duration>| {
            let full_every = full_every.or((!self.rules.replaced.is_empty()).then_some(FULL_EVERY_WITH_REPLACE));
            !is_repair && !pass.needs_full_pass(full_every, at)
        };
        if let Some(opaque) = &settings.opaque {
            return Some(opaque.ask(pass.opaque_mark.as_ref().filter(|_| takes_mark(opaque.full_every))));
        }
        let since = settings.since.as_ref()?;
        Some(since.ask(pass.mark.filter(|_| takes_mark(since.full_every)), settings.upsert.zones.own))
    }
}

fn below(parent: Option<&str>, stored: &Stored) -> Result<Vec<Rc<Output>>> {
    let members = |settings: &JsonText| Reader::new(Some(&settings.0)).map(Reader::into_given);
    let compile = |output: &StoredOutput| {
        let link = output.link.as_ref().and_then(|link| serde_json::from_str(&link.0).ok());
        let role = if parent.is_some() {
            Role::Child
        } else if output.name == OWN {
            Role::Own
        } else {
            Role::Also
        };
        Ok(Rc::new(Output {
            name: output.name.clone(),
            target: output.target,
            key: output.key.clone(),
            columns: output.columns.clone().map(|columns| columns.0),
            settings: OutputSettings::inherited(&members(&stored.0)?, members(&output.settings)?, role)?,
            source: output.records.clone().zip(link).map(|(records, link)| ChildSource { records, link }),
            children: below(Some(&output.name), stored)?,
        }))
    };
    stored.1.iter().filter(|output| output.parent.as_deref() == parent).map(compile).collect()
}
