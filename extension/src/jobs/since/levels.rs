//! The levels that a page, or a reading, has listed. A level is a value of the `since` column, as a whole number.

use pgrx::pg_sys;
use serde::{Deserialize, Serialize};

use super::{Bounds, Scale, Since};
use crate::base::error::Result;
use crate::jobs::doubts::Doubt;
use crate::pg::function::Function;
use crate::pg::value::BaseType;
use crate::pg::{self, Oid, Value};
use crate::upsert::page::Page;

const DAY: i64 = 86_400_000_000;
/// PostgreSQL counts from 2000-01-01.
const UNIX_EPOCH: i64 = -10_957 * DAY;

/// It is stored, so a new field needs a default.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Levels {
    pub is_time: bool,
    first: i64,
    last: i64,
    pub greatest: i64,
    rises: bool,
    falls: bool,
    /// The records whose time is after the pass began.
    pub late: u64,
}

impl Levels {
    pub fn one(level: i64, scale: Scale, began: i64) -> Self {
        let is_time = scale == Scale::Time;
        let late = (is_time && level > began).into();
        Self { is_time, first: level, last: level, greatest: level, rises: false, falls: false, late }
    }

    pub fn then(self, next: Self) -> Self {
        Self {
            last: next.last,
            greatest: self.greatest.max(next.greatest),
            rises: self.rises || next.rises || next.first > self.last,
            falls: self.falls || next.falls || next.first < self.last,
            late: self.late + next.late,
            ..self
        }
    }

    pub fn are_in_order(self) -> bool {
        !(self.rises && self.falls)
    }
}

/// What a page shows about its mark.
#[derive(Default)]
pub struct Sighting {
    pub levels: Option<Levels>,
    /// In a second reading, the places in `Rows::keyed` of the records that the first should have had too.
    pub old: Vec<usize>,
    pub doubts: Vec<Doubt>,
}

impl Sighting {
    pub fn of(page: &Page, since: &Since, bounds: Bounds) -> Result<Self> {
        let ((column, scale), keyed) = (since.scale(page.target)?, &page.rows.keyed);
        let base = page.target.columns[column].attribute.base;
        let to_instant = match base {
            BaseType::DATE => Some(pg_sys::F_TIMESTAMPTZ_DATE),
            BaseType::TIMESTAMP => Some(pg_sys::F_TIMESTAMPTZ_TIMESTAMP),
            _ => None,
        };
        let to_instant = to_instant.map(|function| Function::new(page.target.memory, function, [base]));
        let level = |value: Value| match (&to_instant, scale) {
            (_, Scale::Number) => number_level(value),
            (None, Scale::Time) => time_level(value),
            (Some(cast), Scale::Time) => {
                time_level(page.settings.time_zone.apply(|| cast.call(Oid::INVALID, [value]))?)
            }
        };
        let (mut sighting, mut least) = (Self::default(), i64::MAX);
        let old = bounds.earlier_greatest.map(|greatest| if scale == Scale::Time { bounds.began } else { greatest });
        let slot = page.inputs.slot(column);
        for (place, &record) in keyed.iter().enumerate() {
            pg::safe_point();
            let Some(level) = slot.and_then(|slot| page.rows.cells(record)[slot].value()).and_then(level) else {
                continue;
            };
            let one = Levels::one(level, scale, bounds.began);
            sighting.levels = Some(sighting.levels.map_or(one, |levels| levels.then(one)));
            sighting.old.extend(old.is_some_and(|old| level <= old).then_some(place));
            least = least.min(level);
        }
        if !keyed.is_empty() {
            let warning =
                format!("no record has a value for \"{}\", the column of since, so the mark stays", since.column);
            sighting.doubts.push(("since.column".into(), sighting.levels.is_none().then_some(warning)));
        }
        // A source may round to a day, in a zone of its own.
        let leeway = if scale == Scale::Time { 2 * DAY } else { 1 };
        if bounds.since.is_some_and(|since| least < since.saturating_sub(leeway)) {
            let warning = "the source lists records from before {since}, so it may not know the request's parameter";
            sighting.doubts.push(("since".into(), Some(warning.into())));
        }
        Ok(sighting)
    }
}

/// `None` for the infinities, and for the years that stand for "never".
fn time_level(instant: Value) -> Option<i64> {
    const YEARS_1000_TO_9000: std::ops::Range<i64> = -365_242 * DAY..2_556_697 * DAY;
    YEARS_1000_TO_9000.contains(&instant.since_2000()).then(|| instant.since_2000() - UNIX_EPOCH)
}

fn number_level(value: Value) -> Option<i64> {
    match value.base() {
        BaseType::INT8 => Some(value.as_i64()),
        BaseType::INT4 => Some(value.as_i32().into()),
        _ => {
            let text = value.spelled();
            let (whole, is_exact) = crate::upsert::convert::number::scaled(&text, 0)?;
            whole.checked_sub((!is_exact && text.starts_with('-')).into())
        }
    }
}
