//! From a call's arguments to an open table and converted records.

use super::bad_record::BadRecord;
use super::convert::rows::Rows;
use super::key::Key;
use super::marker::{Marker, NullFlag};
use super::page::{Keeper, Page};
use super::read::columns;
use super::read::inputs::{Inputs, Surroundings};
use super::read::records::Records;
use super::settings::Settings;
use super::target::{Column, Target};
use crate::base::error::{Error, Result, SqlState};
use crate::pg::call::{Call, JSON_GROWTH};
use crate::pg::spi::{self, Spi};
use crate::pg::watchdog::Watchdog;
use crate::pg::{self, Oid, reserve, table};

/// What sorting, counting and listing a record can take.
const BYTES_A_RECORD: usize = 128;

/// The arguments that every function with an upsert at its heart begins with.
pub struct Request<'a> {
    target: Oid,
    records: &'a str,
    key: Option<Vec<String>>,
    columns: Option<String>,
    settings: Settings,
    marker: Option<&'a str>,
}

impl<'a> Request<'a> {
    pub fn new(call: &Call, records: &'a str, settings: Settings) -> Result<Self> {
        let or_null = |name: Option<String>| name.unwrap_or("NULL".into());
        Ok(Self {
            target: call.required(0, "target")?.as_oid(),
            records,
            key: call.value(2).map(|names| names.as_texts().into_iter().map(or_null).collect()),
            columns: call.json(3),
            settings,
            marker: None,
        })
    }

    pub fn with_marker(self, marker: Option<&'a str>) -> Self {
        Self { marker, ..self }
    }

    /// Opens the table and checks the key and the column rules against it.
    pub fn describe<T>(&self, work: impl FnOnce(&Spi, &Watchdog, &Target) -> Result<T>) -> Result<T> {
        let mut rules = columns::parse(self.columns.as_deref())?;
        let watchdog = Watchdog::start(self.settings.lock_timeout, self.settings.gives_way);
        spi::connect(|spi| {
            watchdog.watch(None, || {
                table::lock(self.target);
                Ok(())
            })?;
            let described = table::open(&spi.memory, self.target, |table| {
                let key = watchdog.watch(None, || Key::of(&spi.memory, table, self.key.as_deref()))?;
                let marker = self.marker.map(|name| Marker::add(table, name, &mut rules)).transpose()?;
                work(
                    spi,
                    &watchdog,
                    &Target::describe(&spi.memory, table, key, rules, marker, self.settings.time_zone)?,
                )
            });
            described.ok_or_else(|| {
                Error::new(SqlState::UNDEFINED_TABLE, "the target table no longer exists")
                    .hint("Create it, and define its job again.")
            })?
        })
    }

    /// Converts the records, and hands them to `work` with those that were set aside.
    pub fn convert<T>(
        &self,
        surroundings: &Surroundings,
        work: impl FnOnce(&mut Page, Vec<BadRecord>) -> Result<T>,
    ) -> Result<T> {
        self.describe(|spi, watchdog, target| {
            let records = Records::parse(self.records, pg::safe_point)?;
            reserve::add((records.len() + records.fields.len()) * BYTES_A_RECORD);
            if target.columns.iter().any(Column::takes_values_apart) {
                reserve::add(records.longest_nested * JSON_GROWTH);
            }
            let (inputs, settings, mut rejects) =
                (Inputs::new(target, &records, surroundings)?, &self.settings, Vec::new());
            let rows = Rows::convert(target, &inputs, settings.on_bad_record, &mut rejects)?;
            let marked = target.marker.and_then(|marker| inputs.slot(marker.column));
            work(
                &mut Page {
                    spi,
                    watchdog,
                    settings,
                    target,
                    inputs: &inputs,
                    rows: &rows,
                    reached_insert: false.into(),
                    keepers: marked.into_iter().map(|slot| Box::new(NullFlag(slot)) as Box<dyn Keeper>).collect(),
                    lookout: None,
                    returning: Default::default(),
                },
                rejects,
            )
        })
    }
}
