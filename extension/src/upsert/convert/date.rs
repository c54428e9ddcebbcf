//! Text to `date`, `timestamp` and `timestamptz`.

use pgrx::pg_sys;

use super::date_format::{Format, Template};
use super::{date_text, number, zone_names};
use crate::pg::clock::{WallTime, Zone};
use crate::pg::error::{Error, Result, SqlState};
use crate::pg::function::Function;
use crate::pg::types::Type;
use crate::pg::value::BaseType;
use crate::pg::{Memory, Oid, Value};

const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;
/// PostgreSQL counts from 2000-01-01.
const UNIX_EPOCH: i64 = -10_957 * DAY;

#[derive(Clone, Copy, PartialEq)]
pub enum Precision {
    Date,
    Timestamp,
    Instant,
}

pub struct Dates<'m> {
    precision: Precision,
    zone: Zone,
    memory: &'m Memory,
    to_wall_time: Function<'m, 1>,
    instant: Type<'m>,
    /// `to_date` or `to_timestamp`.
    by_template: Function<'m, 2>,
    round: Option<Function<'m, 2>>,
}

impl<'m> Dates<'m> {
    pub fn new(memory: &'m Memory, precision: Precision, zone: Zone) -> Self {
        let (by_template, round) = match precision {
            Precision::Date => (pg_sys::F_TO_DATE, None),
            Precision::Timestamp => {
                (pg_sys::F_TO_TIMESTAMP_TEXT_TEXT, Some((pg_sys::F_TIMESTAMP_TIMESTAMP_INT4, BaseType::TIMESTAMP)))
            }
            Precision::Instant => (
                pg_sys::F_TO_TIMESTAMP_TEXT_TEXT,
                Some((pg_sys::F_TIMESTAMPTZ_TIMESTAMPTZ_INT4, BaseType::TIMESTAMPTZ)),
            ),
        };
        Self {
            precision,
            zone,
            memory,
            to_wall_time: Function::new(memory, pg_sys::F_TIMESTAMP_TIMESTAMPTZ, [BaseType::TIMESTAMPTZ]),
            instant: Type::new(memory, pg_sys::TIMESTAMPTZOID, -1),
            by_template: Function::new(memory, by_template, [BaseType::TEXT; 2]),
            round: round.map(|(function, base)| Function::new(memory, function, [base, BaseType::INT4])),
        }
    }

    /// The value has every digit that the type can hold, whatever the column's own precision.
    pub fn read(&self, column: &Type<'m>, text: &str, format: Option<&Format>) -> Result<Option<Value<'m>>> {
        Ok(match format {
            Some(Format::Seconds) => Some(self.count(text, SECOND)?),
            Some(Format::Milliseconds) => Some(self.count(text, 1000)?),
            Some(Format::Spreadsheet) => Some(self.free(column, &of_day_number(text)?)?),
            Some(Format::Template(template)) => self.formatted(text, template)?,
            Some(Format::Strftime(pattern)) => Some(self.free(column, &pattern.respell(text)?)?),
            None => Some(self.free(column, text)?),
        })
    }

    pub fn rounded(&self, column: &Type<'m>, value: Value<'m>) -> Option<Value<'m>> {
        match self.round.as_ref().filter(|_| column.modifier() >= 0) {
            Some(round) => round.call(Oid::INVALID, [value, column.modifier().into()]),
            None => Some(value),
        }
    }

    /// For a `time` column, with the precision `Timestamp`. One that names a zone is stored as our clocks show it.
    pub fn time_of_day(&self, column: &Type<'m>, text: &str) -> Result<Value<'m>> {
        if text.bytes().all(|byte| matches!(byte, b'0'..=b':' | b'.')) {
            return Ok(column.read(text));
        }
        let (text, zoned) = (&zone_names::resolve(text, self.zone)?, Type::new(self.memory, pg_sys::TIMETZOID, -1));
        let [at_greenwich, elsewhere] = [0, 3600].map(|offset| Zone::fixed(offset).apply(|| zoned.read(text)));
        if !at_greenwich.is_identical(elsewhere) {
            return Ok(column.read(text));
        }
        let on = |day: &str| {
            let dated = if date_text::unambiguous(text).is_some() { text.to_string() } else { format!("{day} {text}") };
            Ok::<_, Error>(self.free(&self.instant, &dated)?.since_2000().rem_euclid(DAY))
        };
        let time = on("2026-01-15")?;
        if time != on("2026-07-15")? {
            return Err(Error::new(SqlState::INVALID_DATETIME, "it has no date, and time_zone has summer time")
                .hint("Give the column the type timetz, or set time_zone to an offset."));
        }
        let seconds = time / SECOND;
        Ok(column.read(&format!(
            "{}:{:02}:{:02}.{:06}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60,
            time % SECOND
        )))
    }

    fn free(&self, column: &Type<'m>, text: &str) -> Result<Value<'m>> {
        if let Some(value) = self.plain(text) {
            return Ok(value);
        }
        let text = &if self.precision == Precision::Date { text.into() } else { zone_names::resolve(text, self.zone)? };
        let text = date_text::unambiguous(text).ok_or_else(|| {
            let error = Error::new(SqlState::INVALID_DATETIME, "not a date that can be read one way only");
            if text.contains(|c: char| c.is_ascii_digit()) { error.hint(date_text::advice(text)) } else { error }
        })?;
        Ok(self.plain(&text).unwrap_or_else(|| match self.precision {
            Precision::Date => column.read(&text),
            _ => self.in_zone(|| self.instant.read(&text)),
        }))
    }

    fn plain(&self, text: &str) -> Option<Value<'m>> {
        let (time, offset) = date_text::plain(text)?;
        let days = days_since_2000(&time);
        let seconds = (time.hour * 60 + time.minute) * 60 + time.second;
        let wall = i64::from(days) * DAY + i64::from(seconds) * SECOND + i64::from(time.microsecond);
        let instant = |offset: i32| Value::timestamptz(wall - i64::from(offset) * SECOND);
        Some(match (self.precision, offset) {
            (Precision::Date, _) => Value::date(days),
            (Precision::Timestamp, None) => Value::timestamp(wall),
            (Precision::Timestamp, Some(offset)) => self.on_the_wall(instant(offset)),
            (Precision::Instant, _) => instant(offset.unwrap_or_else(|| self.zone.offset_at(&time))),
        })
    }

    fn formatted(&self, text: &str, template: &Template) -> Result<Option<Value<'m>>> {
        let offset = template.inspect(text, self.precision != Precision::Date)?;
        let arguments = [text, &template.pattern].map(|text| self.memory.text(text));
        let call = || self.by_template.call(pg_sys::DEFAULT_COLLATION_OID, arguments);
        Ok(match (self.precision, offset) {
            (Precision::Date, _) => call(),
            (Precision::Instant, Some(offset)) => Zone::fixed(offset).apply(call),
            _ => Some(self.in_zone(|| call().expect("to_timestamp gives no NULL"))),
        })
    }

    fn count(&self, text: &str, unit: i64) -> Result<Value<'m>> {
        const YEARS_1_TO_9999: std::ops::Range<i64> = -730_119 * DAY..2_921_940 * DAY;
        let microseconds = number::scaled(text, unit.ilog10() as i32).map(|(count, _)| count);
        let instant =
            microseconds.and_then(|count| count.checked_add(UNIX_EPOCH)).filter(|at| YEARS_1_TO_9999.contains(at));
        let instant = instant
            .map(Value::timestamptz)
            .ok_or_else(|| Error::new(SqlState::INVALID_DATETIME, "not a Unix time between the years 1 and 9999"))?;
        Ok(match self.precision {
            Precision::Instant => instant,
            Precision::Timestamp => self.on_the_wall(instant),
            Precision::Date => Value::date(self.on_the_wall(instant).since_2000().div_euclid(DAY) as i32),
        })
    }

    /// Gives what `read`, which yields a `timestamptz`, means for this column.
    fn in_zone(&self, read: impl Fn() -> Value<'m>) -> Value<'m> {
        if self.precision == Precision::Instant {
            return self.zone.apply(read);
        }
        // Read it in two zones. If the results agree, the text names its own zone and is converted to ours. Otherwise
        // it is kept as written, even an hour that our zone's clocks skip.
        let [at_greenwich, elsewhere] = [0, 3600].map(|offset| Zone::fixed(offset).apply(&read));
        if at_greenwich.since_2000() == elsewhere.since_2000() {
            self.on_the_wall(at_greenwich)
        } else {
            Value::timestamp(at_greenwich.since_2000())
        }
    }

    fn on_the_wall(&self, instant: Value<'m>) -> Value<'m> {
        self.zone.apply(|| self.to_wall_time.call(Oid::INVALID, [instant])).expect("the cast gives no NULL")
    }
}

fn days_since_2000(time: &WallTime) -> i32 {
    // With March as the first month, the leap day ends the year.
    let (year, month) = if time.month > 2 { (time.year, time.month - 3) } else { (time.year - 1, time.month + 9) };
    year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + time.day - 730_426
}

/// Spreadsheets count days from 1899-12-30, but for their first two months. A time is right to about a millisecond.
fn of_day_number(text: &str) -> Result<String> {
    let days = text.replace(',', ".").parse::<f64>().ok().filter(|days| (61.0..2_958_466.0).contains(days));
    let days =
        days.ok_or_else(|| Error::new(SqlState::INVALID_DATETIME, "not a spreadsheet's day from March 1900 on"))?;
    let since_start = jiff::SignedDuration::from_millis((days * 86_400_000.0).round() as i64);
    Ok(jiff::civil::date(1899, 12, 30).at(0, 0, 0, 0).saturating_add(since_start).to_string())
}
