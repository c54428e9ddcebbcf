//! From a call's arguments to an open table and converted records.

use std::rc::Rc;

use super::bad_record::BadRecord;
use super::convert::repeats;
use super::convert::rows::Rows;
use super::key::Key;
use super::page::{Keeper, NullFlag, Page};
use super::read::columns;
use super::read::flatten::flatten;
use super::read::inputs::{Inputs, Surroundings};
use super::read::records::Records;
use super::read::segments;
use super::settings::Settings;
use super::shaping::Shaping;
use super::spread::Spread;
use super::target::{Column, Target};
use crate::pg::call::Call;
use crate::pg::convert::JSON_GROWTH;
use crate::pg::error::{Error, Result, SqlState};
use crate::pg::spi::{self, Spi};
use crate::pg::watchdog::Watchdog;
use crate::pg::{self, Oid, reserve, row_hook, table};

/// The memory to reserve for sorting, counting and listing one record.
const BYTES_A_RECORD: usize = 128;

/// What every function that is built on the upsert is given.
pub struct Request<'a> {
    pub target: Oid,
    pub records: &'a str,
    pub key: Option<&'a [String]>,
    pub columns: Option<&'a str>,
    pub settings: Settings,
    pub shaping: &'a Shaping,
    /// For a child table, the columns that its parent feeds.
    pub link: Vec<&'a str>,
}

/// The argument `key`, in which a NULL is then reported as a column that does not exist.
pub fn key_of(call: &Call) -> Option<Vec<String>> {
    let or_null = |name: Option<String>| name.unwrap_or("NULL".into());
    Some(call.get::<Option<Vec<_>>>("key")?.into_iter().map(or_null).collect())
}

impl Request<'_> {
    /// Opens the table and checks the key and the column rules against it.
    pub fn describe<T>(&self, work: impl FnOnce(&Spi, &Watchdog, &Target) -> Result<T>) -> Result<T> {
        row_hook::install();
        let watchdog = Watchdog::start(self.settings.lock_timeout, self.settings.gives_way);
        spi::connect(|spi| self.describe_within(spi, &watchdog, |target| work(spi, &watchdog, target)))
    }

    /// Like `describe`, in the middle of the work on another table.
    pub fn describe_within<T>(
        &self,
        spi: &Spi,
        watchdog: &Watchdog,
        work: impl FnOnce(&Target) -> Result<T>,
    ) -> Result<T> {
        let mut rules = columns::parse(self.columns)?;
        watchdog.watch(None, || {
            table::lock(self.target);
            Ok(())
        })?;
        let described = table::open(&spi.memory, self.target, |table| {
            let look = || Ok((Key::of(&spi.memory, table, self.key)?, Spread::of(spi, table)?));
            let (key, spread) = watchdog.watch(None, look)?;
            let has_column = |name: &str| table.shape.attributes.iter().any(|attribute| attribute.name == name);
            segments::add_rules(&self.link, has_column, &mut rules)?;
            work(&Target::describe(spi, table, spread, key, rules, self.shaping, self.settings.zones)?)
        });
        described.ok_or_else(|| {
            Error::new(SqlState::UNDEFINED_TABLE, "the target table no longer exists")
                .hint("Create it, and define its job again.")
        })?
    }

    /// Converts the records, and hands them to `work` with those that were set aside.
    pub fn convert<T>(
        &self,
        surroundings: &Surroundings,
        work: impl FnOnce(&mut Page, Vec<BadRecord>) -> Result<T>,
    ) -> Result<T> {
        pg::heap::keep_between_calls();
        self.describe(|spi, watchdog, target| {
            let mut records = Records::parse(self.records, pg::safe_point)?;
            reserve::add((records.len() + records.fields.len()) * BYTES_A_RECORD);
            let mut places = surroundings.taken.iter().chain(self.shaping.places());
            if self.shaping.flatten
                || target.columns.iter().any(Column::takes_values_apart)
                || places.any(|place| !place.path.is_empty())
            {
                reserve::add(records.longest_nested * JSON_GROWTH);
            }
            if self.shaping.flatten {
                flatten(&mut records, &target.namesakes())?;
            }
            let (inputs, settings, mut rejects) =
                (Inputs::new(target, &records, surroundings)?, &self.settings, Vec::new());
            let mut rows = Rows::convert(target, &inputs, settings.on_bad_record, &mut rejects)?;
            rows.repeats = repeats::find(target, &rows);
            if settings.merges_repeats {
                rows.merge_repeats();
            }
            let marked = target.marker.and_then(|marker| inputs.slot(marker.column));
            let mut page = Page {
                spi,
                watchdog,
                settings,
                target,
                inputs: &inputs,
                rows: &rows,
                reached_insert: false.into(),
                had_failed_copy: false.into(),
                blanks: vec![None; inputs.fed.len()],
                keepers: marked.into_iter().map(|slot| Rc::new(NullFlag(slot)) as Rc<dyn Keeper>).collect(),
                arbiter: None,
                lookout: None,
                events: Default::default(),
                foreseen: Default::default(),
                dependants: None,
            };
            page.prepare_blanks()?;
            work(&mut page, rejects)
        })
    }
}
