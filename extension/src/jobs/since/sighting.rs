//! What a page shows about its mark.

use std::ops::Range;

use pgrx::pg_sys;

use super::extent::{Extent, Scale};
use super::setting::Since;
use crate::jobs::warnings::Warning;
use crate::pg::clock::Moment;
use crate::pg::error::Result;
use crate::pg::function::Function;
use crate::pg::value::BaseType;
use crate::pg::{self, Oid, Value};
use crate::upsert::page::Page;

const DAY: i64 = 86_400_000_000;

/// The points that a page's records are compared with.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// What the pass asks for.
    pub since: Option<i64>,
    /// When the pass began, on the source's clock.
    pub began: i64,
    /// In a second reading: the greatest of the first.
    pub earlier_greatest: Option<i64>,
}

#[derive(Default)]
pub struct Sighting {
    pub extent: Option<Extent>,
    /// In a second reading, the places in `Rows::keyed` of the records that the first should have had too.
    pub old: Vec<usize>,
    pub warnings: Vec<Warning>,
}

impl Sighting {
    /// `keyed` has the page's places in `Rows::keyed`.
    pub fn of(page: &Page, keyed: Range<usize>, since: &Since, bounds: Bounds) -> Result<Self> {
        let (column, scale) = since.scale(page.target)?;
        let base = page.target.columns[column].attribute.base;
        let to_instant = match base {
            BaseType::DATE => Some(pg_sys::F_TIMESTAMPTZ_DATE),
            BaseType::TIMESTAMP => Some(pg_sys::F_TIMESTAMPTZ_TIMESTAMP),
            _ => None,
        };
        let to_instant = to_instant.map(|function| Function::new(page.target.memory, function, [base]));
        let point = |value: Value| match (&to_instant, scale) {
            (_, Scale::Number) => number_point(value),
            (None, Scale::Time) => time_point(value),
            (Some(cast), Scale::Time) => {
                time_point(page.settings.time_zone.apply(|| cast.call(Oid::INVALID, [value]))?)
            }
        };
        let (mut sighting, mut least) = (Self::default(), i64::MAX);
        let old = bounds.earlier_greatest.map(|greatest| if scale == Scale::Time { bounds.began } else { greatest });
        let slot = page.inputs.slot(column);
        for place in keyed.clone() {
            let record = page.rows.keyed[place];
            pg::safe_point();
            let Some(point) = slot.and_then(|slot| page.rows.cells(record)[slot].value()).and_then(point) else {
                continue;
            };
            let one = Extent::one(point, scale, bounds.began);
            sighting.extent = Some(sighting.extent.map_or(one, |extent| extent.then(one)));
            sighting.old.extend(old.is_some_and(|old| point <= old).then_some(place));
            least = least.min(point);
        }
        if !keyed.is_empty() {
            let warning =
                format!("no record has a value for \"{}\", the column of since, so the mark stays", since.column);
            sighting.warnings.push(("since.column".into(), sighting.extent.is_none().then_some(warning)));
        }
        // A source may round to a day, in a zone of its own.
        let leeway = if scale == Scale::Time { 2 * DAY } else { 1 };
        if bounds.since.is_some_and(|since| least < since.saturating_sub(leeway)) {
            let warning = "the source lists records from before {since}, so it may not know the request's parameter";
            sighting.warnings.push(("since".into(), Some(warning.into())));
        }
        Ok(sighting)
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
            let (whole, is_exact) = crate::upsert::convert::number::scaled(&text, 0)?;
            whole.checked_sub((!is_exact && text.starts_with('-')).into())
        }
    }
}
