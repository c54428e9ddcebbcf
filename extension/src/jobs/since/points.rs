//! The values of the column of `since`, as points.

use std::ops::Range;

use pgrx::pg_sys;

use super::extent::Scale;
use super::setting::Since;
use crate::pg::clock::{Moment, Zone};
use crate::pg::error::Result;
use crate::pg::function::Function;
use crate::pg::value::BaseType;
use crate::pg::{Oid, Value};
use crate::upsert::convert::number;
use crate::upsert::page::Page;

pub const DAY: i64 = 86_400_000_000;
/// A `Date` header shows no part of a second.
const CLOCK_LEEWAY: i64 = 2_000_000;
/// Among small numbers, such as a table's first ids, a jump means nothing.
const SMALLEST_USUAL: i64 = 1000;

/// The points that a page's records are compared with.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// What the pass asks for.
    pub since: Option<i64>,
    /// When the pass began and what time it is, on the source's clock.
    pub began: i64,
    pub now: i64,
    /// In a second reading: the greatest of the first.
    pub earlier_greatest: Option<i64>,
}

pub struct Points<'a> {
    pub column: usize,
    pub scale: Scale,
    to_instant: Option<Function<'a, 1>>,
    zone: Zone,
}

impl<'a> Points<'a> {
    pub fn new(page: &Page<'a>, since: &Since) -> Result<Self> {
        let (column, scale) = since.scale(page.target)?;
        let base = page.target.columns[column].attribute.base;
        let to_instant = match base {
            BaseType::DATE => Some(pg_sys::F_TIMESTAMPTZ_DATE),
            BaseType::TIMESTAMP => Some(pg_sys::F_TIMESTAMPTZ_TIMESTAMP),
            _ => None,
        };
        let to_instant = to_instant.map(|function| Function::new(page.target.memory, function, [base]));
        Ok(Self { column, scale, to_instant, zone: page.settings.zones.own })
    }

    /// Whether the column's values are times with no zone.
    pub fn are_zoneless(&self) -> bool {
        self.to_instant.is_some()
    }

    pub fn of(&self, value: Value) -> Option<i64> {
        match (&self.to_instant, self.scale) {
            (_, Scale::Number) => number_point(value),
            (None, Scale::Time) => time_point(value),
            (Some(cast), Scale::Time) => time_point(self.zone.apply(|| cast.call(Oid::INVALID, [value]))?),
        }
    }

    /// The point, and what orders the values that share it.
    pub fn rank(&self, value: Value) -> Option<(i64, i64)> {
        let has_fraction = self.scale == Scale::Number && !matches!(value.base(), BaseType::INT4 | BaseType::INT8);
        let millionths = has_fraction.then(|| number::scaled(&value.spelled(), 6)).flatten();
        Some((self.of(value)?, millionths.map_or(0, |(millionths, _)| millionths)))
    }

    /// Not a time that is still to come, nor milliseconds among seconds. `usual` is a number to compare with.
    pub fn is_credible(&self, point: i64, bounds: Bounds, usual: Option<i64>) -> bool {
        match self.scale {
            Scale::Time => point <= bounds.now + CLOCK_LEEWAY,
            Scale::Number => point / 100 <= bounds.since.max(usual).unwrap_or(0).max(SMALLEST_USUAL),
        }
    }
}

/// `None` for the infinities, and for the years that stand for "never".
fn time_point(instant: Value) -> Option<i64> {
    const YEARS_1000_TO_9000: Range<i64> = -365_242 * DAY..2_556_697 * DAY;
    YEARS_1000_TO_9000.contains(&instant.since_2000()).then(|| Moment::from_2000(instant.since_2000()).0)
}

fn number_point(value: Value) -> Option<i64> {
    match value.base() {
        BaseType::INT8 => Some(value.as_i64()),
        BaseType::INT4 => Some(value.as_i32().into()),
        _ => {
            let text = value.spelled();
            let (whole, is_exact) = number::scaled(&text, 0)?;
            whole.checked_sub((!is_exact && text.starts_with('-')).into())
        }
    }
}
