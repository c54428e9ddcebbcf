//! Text to `date`, `timestamp` and `timestamptz`.

use pgrx::pg_sys;

use super::date_format::{Format, Template};
use super::{date_text, number};
use crate::base::error::{Error, Result, SqlState};
use crate::pg::clock::{WallTime, Zone};
use crate::pg::types::{Function, Type};
use crate::pg::{Oid, Value};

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

pub struct Dates {
    precision: Precision,
    zone: Zone,
    to_wall_time: Function,
    instant: Type,
    to_timestamp: Function,
    to_date: Function,
    round: Function,
}

impl Dates {
    pub fn new(precision: Precision, zone: Zone) -> Self {
        Self {
            precision,
            zone,
            to_wall_time: Function::new(pg_sys::F_TIMESTAMP_TIMESTAMPTZ),
            instant: Type::new(pg_sys::TIMESTAMPTZOID, -1),
            to_timestamp: Function::new(pg_sys::F_TO_TIMESTAMP_TEXT_TEXT),
            to_date: Function::new(pg_sys::F_TO_DATE),
            round: Function::new(pg_sys::F_TIMESTAMP_TIMESTAMP_INT4),
        }
    }

    pub fn read(&self, column: &Type, text: &str, format: Option<&Format>) -> Result<Option<Value>> {
        let value = match format {
            Some(Format::Seconds) => Some(self.count(text, SECOND)?),
            Some(Format::Milliseconds) => Some(self.count(text, 1000)?),
            Some(Format::Template(template)) => self.formatted(text, template)?,
            Some(Format::Strftime(pattern)) => Some(self.free(column, &pattern.respell(text)?)?),
            None => Some(self.free(column, text)?),
        };
        Ok(match value {
            Some(value) if column.modifier >= 0 => self.round.call(Oid::INVALID, [value, column.modifier.into()]),
            _ => value,
        })
    }

    fn free(&self, column: &Type, text: &str) -> Result<Value> {
        if let Some(value) = self.plain(text) {
            return Ok(value);
        }
        let text = date_text::unambiguous(text).ok_or_else(|| {
            Error::new(SqlState::INVALID_DATETIME, "not a date that can be read one way only")
                .hint(r#"Give the column a format, such as {"format": "DD/MM/YYYY"} or {"format": "epoch"}."#)
        })?;
        Ok(self.plain(&text).unwrap_or_else(|| match self.precision {
            Precision::Date => column.read(&text),
            _ => self.in_zone(|| self.instant.read(&text)),
        }))
    }

    fn plain(&self, text: &str) -> Option<Value> {
        let (time, offset) = date_text::plain(text)?;
        let days = days_since_2000(&time);
        let seconds = (time.hour * 60 + time.minute) * 60 + time.second;
        let wall = i64::from(days) * DAY + i64::from(seconds) * SECOND + i64::from(time.microsecond);
        let instant = |offset: i32| Value::from(wall - i64::from(offset) * SECOND);
        Some(match (self.precision, offset) {
            (Precision::Date, _) => days.into(),
            (Precision::Timestamp, None) => wall.into(),
            (Precision::Timestamp, Some(offset)) => self.on_the_wall(instant(offset)),
            (Precision::Instant, _) => instant(offset.unwrap_or_else(|| self.zone.offset_at(&time))),
        })
    }

    fn formatted(&self, text: &str, template: &Template) -> Result<Option<Value>> {
        let offset = template.inspect(text, self.precision != Precision::Date)?;
        let (text, pattern) = (Value::text(text), Value::text(&template.pattern));
        let call = |function: &Function| function.call(pg_sys::DEFAULT_COLLATION_OID, [text, pattern]);
        Ok(match (self.precision, offset) {
            (Precision::Date, _) => call(&self.to_date),
            (Precision::Instant, Some(offset)) => Zone::fixed(offset).apply(|| call(&self.to_timestamp)),
            _ => Some(self.in_zone(|| call(&self.to_timestamp).expect("to_timestamp gives no NULL"))),
        })
    }

    fn count(&self, text: &str, unit: i64) -> Result<Value> {
        const YEARS_1_TO_9999: std::ops::Range<i64> = -730_119 * DAY..2_921_940 * DAY;
        let microseconds = number::scaled(text, unit.ilog10() as i32).map(|(count, _)| count);
        let instant =
            microseconds.and_then(|count| count.checked_add(UNIX_EPOCH)).filter(|at| YEARS_1_TO_9999.contains(at));
        let instant = instant
            .ok_or_else(|| Error::new(SqlState::INVALID_DATETIME, "not a Unix time between the years 1 and 9999"))?;
        Ok(match self.precision {
            Precision::Instant => instant.into(),
            Precision::Timestamp => self.on_the_wall(instant.into()),
            Precision::Date => (self.on_the_wall(instant.into()).as_i64().div_euclid(DAY) as i32).into(),
        })
    }

    /// Gives what `read`, which yields a `timestamptz`, means for this column.
    fn in_zone(&self, read: impl Fn() -> Value) -> Value {
        if self.precision == Precision::Instant {
            return self.zone.apply(read);
        }
        // Text that names its zone reads the same in any. Text that names none is kept as written,
        // even an hour that the zone's clocks skip.
        let [at_greenwich, elsewhere] = [0, 3600].map(|offset| Zone::fixed(offset).apply(&read));
        if at_greenwich.as_i64() == elsewhere.as_i64() { self.on_the_wall(at_greenwich) } else { at_greenwich }
    }

    fn on_the_wall(&self, instant: Value) -> Value {
        self.zone.apply(|| self.to_wall_time.call(Oid::INVALID, [instant])).expect("the cast gives no NULL")
    }
}

fn days_since_2000(time: &WallTime) -> i32 {
    // With March as the first month, the leap day ends the year.
    let (year, month) = if time.month > 2 { (time.year, time.month - 3) } else { (time.year - 1, time.month + 9) };
    year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + time.day - 730_426
}
