//! The settings of a job.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::drift::Policies;
use super::replace::brake::Limit;
use super::replace::setting::Replace;
use super::schedule;
use super::since::setting::{Following, Opaque, Since};
use crate::base::settings::{Reader, Resolved};
use crate::base::zones::{sql_zone, zone};
use crate::outbox;
use crate::pg::clock::Zone;
use crate::pg::error::{Error, Result};
use crate::protection::pace;
use crate::upsert::convert::Zones;
use crate::upsert::settings::{OnAbsent, OnKeyClash, Settings};
use crate::upsert::shaping::Shaping;

/// The settings of a job that are about its own table, and that its other tables do not inherit.
const NOT_INHERITED: [&str; 7] =
    ["replace", "since", "skip_when", "delete_when", "soft_delete", "changed_at", "history"];

/// The settings that concern one of a job's tables.
pub struct OutputSettings {
    pub upsert: Settings,
    pub shaping: Shaping,
    pub replace: Option<Replace>,
    pub emit_changes: Option<String>,
    pub on_drift: Policies,
    /// Only the job's own table has one of these.
    pub since: Option<Since>,
    pub opaque: Option<Opaque>,
    /// For a child that mirrors its parent's list: the brake.
    pub mirror: Option<Limit>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Own,
    Also,
    Child,
}

impl OutputSettings {
    /// Passes over the other settings of a job.
    pub fn read(reader: &mut Reader, role: Role) -> Result<Self> {
        let (since, opaque) = match if role == Role::Own { Following::read(reader)? } else { None } {
            Some(Following::Column(since)) => (Some(since), None),
            Some(Following::Mark(opaque)) => (None, Some(opaque)),
            None => (None, None),
        };
        // A feed of changes has a record again for each, and may have only the fields that changed.
        let mut upsert = Settings::read(reader, role != Role::Also && opaque.is_none())?;
        upsert.merges_repeats =
            since.is_none() && upsert.on_absent == OnAbsent::Keep && upsert.on_key_clash == OnKeyClash::Last;
        // Two hosts must store the same.
        if !upsert.is_zone_given {
            upsert.zones = Zones { own: zone("UTC")?, rival: Some(Zone::of_session()).filter(|it| !it.is_utc()) };
        }
        upsert.waits_for_rows = true;
        // The column of `since` says which record is the newer.
        if since.is_some() && upsert.on_key_clash == OnKeyClash::Fail {
            upsert.on_key_clash = OnKeyClash::Last;
        }
        let mut mirror = None;
        if role == Role::Child {
            let at_most = reader.take("at_most", Limit::FORMS, Limit::read)?.unwrap_or(Limit::HALF);
            mirror = reader.flag("mirror", true)?.then_some(at_most);
        }
        let mut shaping = Shaping::read(reader)?;
        Ok(Self {
            upsert,
            replace: Replace::read(reader, &mut shaping.soft_delete)?,
            shaping,
            on_drift: Policies::read(reader)?,
            since,
            opaque,
            mirror,
            emit_changes: reader
                .parsed("emit_changes", outbox::TOPIC, |topic| outbox::is_topic(topic).then(|| topic.into()))?,
        })
    }

    /// A table's own settings, over those that it inherits from its job.
    pub fn inherited(job: &Map<String, Value>, own: Map<String, Value>, role: Role) -> Result<Self> {
        let inherited = job.clone().into_iter().filter(|(key, _)| !NOT_INHERITED.contains(&&**key));
        Self::read(&mut Reader::of(inherited.chain(own).collect()), role)
    }
}

/// The settings that concern a job's runs. The others are read by SQL.
pub struct RunSettings {
    pub pace: pace::Limits,
    pub refresh_every: Option<Duration>,
    pub permit: String,
    pub permit_wait: Duration,
    pub exclusive: bool,
    pub source: Option<String>,
    pub each_case: Option<String>,
    pub corrects: Option<String>,
    /// Each claim has the variable `now`.
    pub gives_now: bool,
    pub breaker: i32,
    pub page_time: Option<Duration>,
    /// The places that mean something else than they seem to.
    pub ignored: Vec<String>,
}

impl RunSettings {
    pub fn read(reader: &mut Reader) -> Result<Self> {
        Ok(Self {
            pace: pace::Limits::read(reader)?,
            refresh_every: reader.optional_duration("refresh_every", Duration::ZERO)?,
            permit: reader.text_or("permit", "default")?,
            permit_wait: reader.duration("permit_wait", Duration::ZERO, Duration::from_mins(10))?,
            exclusive: reader.flag("exclusive", false)?,
            source: reader.text("source")?,
            each_case: reader.text("each_case")?,
            corrects: reader.text("corrects")?,
            gives_now: reader.flag("now", false)?,
            breaker: reader.count_or("breaker", 1..=1_000_000_000, 10)? as i32,
            ignored: reader.names("paging_ignore")?.unwrap_or_default(),
            page_time: reader.optional_duration("page_time", Duration::from_millis(1))?,
        })
    }
}

pub fn resolve(mut reader: Reader) -> Result<Resolved> {
    let OutputSettings { since, opaque, .. } = OutputSettings::read(&mut reader, Role::Own)?;
    RunSettings::read(&mut reader)?;
    schedule::read(&mut reader)?;
    reader.duration("lease", Duration::from_secs(1), Duration::from_secs(45))?;
    reader.flag("followup", false)?;
    reader.names("follows")?;
    reader.duration("follows_wait", Duration::ZERO, Duration::from_hours(24))?;
    reader.text("question")?;
    reader.flag("keep_progress", false)?;
    reader.values_or_name("audit_scope")?;
    reader.values_or_name("audit_published")?;
    reader.duration("audit_stale_after", Duration::from_millis(1), Duration::from_hours(8 * 24))?;
    reader.optional_duration("expect_every", Duration::from_millis(1))?;
    reader.optional_duration("expect_changes_every", Duration::from_millis(1))?;
    reader.count_or("pending_days", 0..=10_000, 4)?;
    reader.count("max_runs", 1..=1_000_000)?;
    let mut resolved = reader.finish()?;
    let zone = sql_zone(resolved["time_zone"].as_str().unwrap_or("UTC"))?;
    resolved.insert("zone".into(), zone.into());
    resolved["since"] = since.as_ref().map(Since::resolved).or(opaque.as_ref().map(Opaque::resolved)).into();
    Ok(resolved)
}

/// What SQL has to know of a table's settings, however they are spelled.
pub fn resolve_deleting(mut reader: Reader) -> Result<Resolved> {
    let OutputSettings { replace, shaping, .. } = OutputSettings::read(&mut reader, Role::Own)?;
    let scope = json!(replace.map(|replace| replace.scope));
    Ok(Resolved::from_iter([("scope".into(), scope), ("is_soft".into(), shaping.soft_delete.is_some().into())]))
}

pub fn resolve_further(mut reader: Reader, role: Role) -> Result<Resolved> {
    if OutputSettings::read(&mut reader, role)?.replace.is_some() && role == Role::Child {
        return Err(Error::invalid("a child table takes no setting \"replace\"").hint("It mirrors its parent's list."));
    }
    reader.finish()
}

pub fn resolve_run(mut reader: Reader) -> Result<Resolved> {
    reader.duration("late_by", Duration::ZERO, Duration::ZERO)?;
    let (is_repair, is_refresh) = (reader.flag("repair", false)?, reader.flag("refresh", false)?);
    reader.flag("at_once", false)?;
    if reader.optional_duration("every", Duration::from_millis(1))?.is_some() | is_refresh && is_repair {
        return Err(Error::invalid("a repair takes neither every nor refresh"));
    }
    reader.finish()
}
