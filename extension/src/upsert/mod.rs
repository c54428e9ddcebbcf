//! `intake.upsert`. A record flows one way: `records` → `inputs` → `convert` → `duplicates` →
//! `writer` → `compare` → `batch`.

mod audit;
mod bad_record;
mod batch;
pub mod batch_size;
mod changes;
mod columns;
mod compare;
mod convert;
mod duplicates;
pub mod inputs;
pub mod json;
mod key;
pub mod matching;
pub mod page;
mod preview;
pub mod protection;
mod records;
pub mod replace;
mod rows;
mod scanner;
pub mod settings;
mod statements;
mod stored;
mod target;
mod writer;

use self::bad_record::BadRecord;
use self::batch_size::BatchSize;
use self::inputs::{Inputs, Surroundings};
use self::page::Page;
use self::records::Records;
use self::rows::Rows;
use self::settings::Settings;
use self::target::Target;
use self::writer::{Tally, Writer};
use crate::error::{Error, Result, SqlState};
use crate::pg::call::{Call, sql_function};
use crate::pg::spi::{self, Spi};
use crate::pg::table::Table;
use crate::pg::watchdog::Watchdog;
use crate::pg::{Oid, Value};
use crate::settings::Reader;

sql_function!("intake_upsert", upsert_text);
sql_function!("intake_upsert_jsonb", upsert_jsonb);

fn upsert_text(call: &Call) -> Result<Option<Value>> {
    upsert(call, call.required(1, "records")?.as_str(call))
}

fn upsert_jsonb(call: &Call) -> Result<Option<Value>> {
    upsert(call, &call.required(1, "records")?.spelled(pgrx::pg_sys::JSONBOID))
}

fn upsert(call: &Call, records: &str) -> Result<Option<Value>> {
    let mut reader = Reader::new(call.jsonb(4).as_deref())?;
    let settings = Settings::read(&mut reader)?;
    reader.finish()?;
    let request = Request::new(call, records, settings)?;
    let mut size = BatchSize::new(settings.batching, None);
    let outcome = request.convert(&Surroundings::default(), |page, rejects| write(page, rejects, &mut size))?;
    Ok(Some(call.row(&outcome.values())))
}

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
        work: impl FnOnce(&Page, Vec<BadRecord>) -> Result<T>,
    ) -> Result<T> {
        let records = Records::parse(self.records)?;
        self.describe(|spi, watchdog, target| {
            let (inputs, settings, mut rejects) =
                (Inputs::new(target, &records, surroundings)?, &self.settings, Vec::new());
            let rows = Rows::convert(target, &inputs, settings.on_bad_record, &mut rejects)?;
            work(
                &Page {
                    spi,
                    watchdog,
                    settings,
                    target,
                    inputs: &inputs,
                    rows: &rows,
                    reached_insert: false.into(),
                    protection: Default::default(),
                    topic: Default::default(),
                },
                rejects,
            )
        })
    }
}

impl<'a> Surroundings<'a> {
    /// `variables` is the text of a `jsonb` argument.
    pub fn new(variables: Option<&'a str>, records_before: usize) -> Self {
        let variables = variables.and_then(|text| json::Json::well_formed(text).members()).unwrap_or_default();
        Self { variables, records_before, keys_only: false }
    }
}

pub struct Outcome {
    received: usize,
    tally: Tally,
    timeouts: usize,
    unknown_fields: Vec<String>,
    rejects: Vec<serde_json::Value>,
}

pub fn write(page: &Page, mut rejects: Vec<BadRecord>, size: &mut BatchSize) -> Result<Outcome> {
    let distinct = duplicates::resolve(page, &mut rejects)?;
    let mut writer = Writer::new(page, distinct, size);
    writer.write()?;
    rejects.append(&mut writer.progress.rejects);
    rejects.sort_by_key(|reject| reject.record);
    Ok(Outcome {
        received: page.inputs.records.len(),
        tally: std::mem::take(&mut writer.progress.tally),
        timeouts: writer.timeouts,
        unknown_fields: page.rows.unknown_fields.clone(),
        rejects: rejects.iter().map(|reject| reject.to_json(page.inputs.records)).collect(),
    })
}

impl Outcome {
    /// The records that were sent to be written.
    pub fn written(&self) -> &[usize] {
        &self.tally.written
    }

    /// The attributes of `intake.upsert_result`.
    pub fn values(self) -> Vec<Option<Value>> {
        let Tally { inserted, updated, unchanged, batches, .. } = self.tally;
        let rejected = self.rejects.len();
        let duplicates = self.received - inserted - updated - unchanged - rejected;
        let counts = [self.received, inserted, updated, unchanged, duplicates, rejected, batches, self.timeouts];
        let lists = [Value::texts(&self.unknown_fields), Value::jsonb(&self.rejects.into())];
        counts.map(Value::from).into_iter().chain(lists).map(Some).collect()
    }
}
