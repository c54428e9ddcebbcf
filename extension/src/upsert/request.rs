//! From a call's arguments to an open table and converted records.

use super::bad_record::BadRecord;
use super::convert::rows::Rows;
use super::page::Page;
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
}

impl<'a> Request<'a> {
    pub fn new(call: &Call, records: &'a str, settings: Settings) -> Result<Self> {
        Ok(Self {
            target: call.required(0, "target")?.as_oid(),
            records,
            key: call.value(2),
            columns: call.jsonb(3),
            settings,
        })
    }

    /// Opens the table and checks the key and the column rules against it.
    pub fn describe<T>(&self, work: impl FnOnce(&Spi, &Watchdog, &Target) -> Result<T>) -> Result<T> {
        let rules = columns::parse(self.columns.as_deref())?;
        let watchdog = Watchdog::start(self.settings.lock_timeout);
        spi::connect(|spi| {
            let table = watchdog.watch(None, || Ok(Table::open(self.target)))?.ok_or_else(|| {
                Error::new(SqlState::UNDEFINED_TABLE, "the target table no longer exists")
                    .hint("Create it, and define its job again.")
            })?;
            let result =
                work(spi, &watchdog, &Target::describe(spi, &table, self.key, rules, self.settings.time_zone)?)?;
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
            work(
                &mut Page {
                    spi,
                    watchdog,
                    settings,
                    target,
                    inputs: &inputs,
                    rows: &rows,
                    reached_insert: false.into(),
                    keepers: Default::default(),
                    returning: Default::default(),
                },
                rejects,
            )
        })
    }
}
