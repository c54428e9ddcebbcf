//! From a call's arguments to an open table and converted records.

use super::bad_record::BadRecord;
use super::convert::rows::Rows;
use super::marker::{Marker, NullFlag};
use super::page::{Keeper, Page};
use super::read::columns;
use super::read::inputs::{Inputs, Surroundings};
use super::read::records::Records;
use super::settings::Settings;
use super::target::Target;
use crate::base::error::{Error, Result, SqlState};
use crate::pg::call::Call;
use crate::pg::spi::{self, Spi};
use crate::pg::table::Table;
use crate::pg::watchdog::Watchdog;
use crate::pg::{Oid, Value};

/// The arguments that every function with an upsert at its heart begins with.
pub struct Request<'a> {
    target: Oid,
    records: &'a str,
    key: Option<Value>,
    columns: Option<String>,
    settings: Settings,
    marker: Option<&'a str>,
}

impl<'a> Request<'a> {
    pub fn new(call: &Call, records: &'a str, settings: Settings) -> Result<Self> {
        Ok(Self {
            target: call.required(0, "target")?.as_oid(),
            records,
            key: call.value(2),
            columns: call.jsonb(3),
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
        let watchdog = Watchdog::start(self.settings.lock_timeout);
        spi::connect(|spi| {
            let table = watchdog.watch(None, || Ok(Table::open(self.target)))?.ok_or_else(|| {
                Error::new(SqlState::UNDEFINED_TABLE, "the target table no longer exists")
                    .hint("Create it, and define its job again.")
            })?;
            let marker = self.marker.map(|name| Marker::add(&table, name, &mut rules)).transpose()?;
            let target = Target::describe(spi, &table, self.key, rules, marker, self.settings.time_zone)?;
            let result = work(spi, &watchdog, &target)?;
            drop(target);
            table.close();
            Ok(result)
        })
    }

    /// Converts the records, and hands them to `work` with those that were set aside.
    pub fn convert<T>(
        &self,
        surroundings: &Surroundings,
        work: impl FnOnce(&mut Page, Vec<BadRecord>) -> Result<T>,
    ) -> Result<T> {
        let records = Records::parse(self.records)?;
        self.describe(|spi, watchdog, target| {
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
                    returning: Default::default(),
                },
                rejects,
            )
        })
    }
}
