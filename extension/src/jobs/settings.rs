//! The settings of a job.

use std::time::Duration;

use super::context::Context;
use super::drift::Policies;
use super::replace::Replace;
use super::schedule;
use super::since::Since;
use crate::base::error::{Error, Result};
use crate::base::settings::{Reader, Resolved};
use crate::base::zones::sql_zone;
use crate::outbox;
use crate::pg::call::Call;
use crate::protection::pace;
use crate::upsert::Request;
use crate::upsert::settings::Settings;
use crate::upsert::shaping::Shaping;

/// The settings that concern one of a job's tables.
pub struct OutputSettings {
    pub upsert: Settings,
    pub shaping: Shaping,
    pub replace: Option<Replace>,
    pub emit_changes: Option<String>,
    pub on_drift: Policies,
    /// Only the job's own table has it.
    pub since: Option<Since>,
    pub context: Context,
}

impl OutputSettings {
    fn read(reader: &mut Reader) -> Result<Self> {
        let upsert = Settings { waits_for_rows: true, ..Settings::read(reader)? };
        let (mut shaping, replace) = (Shaping::read(reader)?, Replace::read(reader)?);
        if let Some(column) = replace.as_ref().and_then(|replace| replace.soft_delete.as_ref())
            && shaping.soft_delete.get_or_insert_with(|| column.clone()) != column
        {
            return Err(Error::invalid("soft_delete names one column in replace, and another in the settings")
                .hint("Give it once."));
        }
        Ok(Self {
            upsert,
            shaping,
            replace,
            on_drift: Policies::read(reader)?,
            since: None,
            context: Context::default(),
            emit_changes: reader
                .parsed("emit_changes", outbox::TOPIC, |topic| outbox::is_topic(topic).then(|| topic.into()))?,
        })
    }

    /// Passes over the other settings of a job.
    pub fn of(call: &Call) -> Result<Self> {
        Self::parse(call.json(4).as_deref())
    }

    pub fn parse(settings: Option<&str>) -> Result<Self> {
        let reader = &mut Reader::new(settings)?;
        let mut settings = Self { since: Since::read(reader)?, context: Context::read(reader)?, ..Self::read(reader)? };
        settings.upsert.only_inserts = settings.context.only_inserts;
        settings.replace.take_if(|_| settings.context.is_partial);
        Ok(settings)
    }

    pub fn link(&self) -> Vec<&str> {
        self.context.parent.keys().map(String::as_str).collect()
    }

    /// The upsert that the call's first arguments describe.
    pub fn request<'a>(&'a self, call: &Call, records: &'a str) -> Result<Request<'a>> {
        Ok(Request { link: self.link(), ..Request::new(call, records, self.upsert, &self.shaping)? })
    }
}

pub fn page_time(reader: &mut Reader) -> Result<Option<Duration>> {
    reader.optional_duration("page_time", Duration::from_millis(1))
}

pub fn resolve(mut reader: Reader) -> Result<Resolved> {
    OutputSettings::read(&mut reader)?;
    pace::Limits::read(&mut reader)?;
    let since = Since::read(&mut reader)?;
    schedule::read(&mut reader)?;
    reader.optional_duration("refresh_every", Duration::ZERO)?;
    reader.text_or("permit", "default")?;
    reader.duration("permit_wait", Duration::ZERO, Duration::from_mins(10))?;
    reader.flag("exclusive", false)?;
    reader.duration("lease", Duration::from_secs(1), Duration::from_secs(45))?;
    reader.text("source")?;
    reader.flag("followup", false)?;
    reader.names("follows")?;
    reader.duration("follows_wait", Duration::ZERO, Duration::from_hours(24))?;
    reader.text("each_case")?;
    reader.text("corrects")?;
    reader.values_or_name("audit_scope")?;
    reader.values_or_name("audit_published")?;
    reader.duration("audit_stale_after", Duration::from_millis(1), Duration::from_hours(8 * 24))?;
    reader.optional_duration("expect_every", Duration::from_millis(1))?;
    reader.optional_duration("expect_changes_every", Duration::from_millis(1))?;
    reader.count_or("pending_days", 0..=10_000, 4)?;
    reader.count_or("breaker", 1..=1_000_000_000, 10)?;
    page_time(&mut reader)?;
    reader.count("max_runs", 1..=1_000_000)?;
    let mut resolved = reader.finish()?;
    // Not the session's zone: two hosts must cut the same windows.
    let zone = sql_zone(resolved["time_zone"].as_str().unwrap_or("UTC"))?;
    resolved.insert("zone".into(), zone.into());
    resolved["since"] = since.map(Since::resolved).into();
    Ok(resolved)
}

pub fn resolve_also(mut reader: Reader) -> Result<Resolved> {
    OutputSettings::read(&mut reader)?;
    reader.finish()
}

pub fn resolve_child(reader: Reader) -> Result<Resolved> {
    let resolved = resolve_also(reader)?;
    if resolved["replace"].is_null() {
        return Ok(resolved);
    }
    Err(Error::invalid("a child table takes no setting \"replace\"").hint("It always mirrors its parent's list."))
}

pub fn resolve_run(mut reader: Reader) -> Result<Resolved> {
    reader.duration("late_by", Duration::ZERO, Duration::ZERO)?;
    reader.flag("repair", false)?;
    reader.finish()
}
