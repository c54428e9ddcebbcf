//! What a page shows about its mark.

use std::ops::Range;

use super::extent::{Extent, Scale};
use super::points::{Bounds, DAY, Points};
use super::setting::Since;
use crate::jobs::warnings::Warning;
use crate::pg;
use crate::pg::clock::Moment;
use crate::pg::error::Result;
use crate::upsert::page::Page;

#[derive(Default)]
pub struct Sighting {
    pub extent: Option<Extent>,
    /// In a second reading, the places in `Rows::keyed` of the records that the first should have had too.
    pub old: Vec<usize>,
    pub warnings: Vec<Warning>,
    /// Why no mark can rest on the page.
    pub objection: Option<String>,
    /// Under `order`, each record is older than `{since}`, and so is the rest of the list.
    pub is_below_since: bool,
}

impl Sighting {
    /// `keyed` has the page's places in `Rows::keyed`.
    pub fn of(page: &Page, keyed: Range<usize>, since: &Since, bounds: Bounds, ignored: &[String]) -> Result<Self> {
        let (points, name, mut sighting) = (Points::new(page, since)?, &since.column, Self::default());
        let (slot, scale) = (page.inputs.slot(points.column), points.scale);
        let point = |place: usize| {
            pg::safe_point();
            Some((points.of(page.rows.cells(page.rows.keyed[place])[slot?].value()?)?, place))
        };
        let all = Vec::from_iter(keyed.clone().filter_map(point));
        let median = (scale == Scale::Number && !all.is_empty())
            .then(|| all.clone().select_nth_unstable((all.len() - 1) / 2).1.0);
        let old = bounds.earlier_greatest.map(|greatest| if scale == Scale::Time { bounds.began } else { greatest });
        for &(point, place) in &all {
            if points.is_credible(point, bounds, median) {
                let one = Extent::one(point, scale, bounds.began);
                sighting.extent = Some(sighting.extent.map_or(one, |extent| extent.then(one)));
                sighting.old.extend(old.is_some_and(|old| point <= old).then_some(place));
            } else if let Some(median) = median.filter(|_| !ignored.contains(name)) {
                sighting.objection = Some(format!(
                    "\"{name}\", the column of since, has {point} among values such as {median}, as if in another unit; \
                     to keep such values from the mark, write paging.ignore = [\"{name}\"]"
                ));
            }
        }
        if since.is_wall_clock && !page.settings.is_zone_given && scale == Scale::Time {
            let in_other_zone = |&(point, place): &(i64, usize)| {
                let spelled = page.inputs.quote(page.rows.keyed[place], points.column)?;
                (offset_in(&spelled)? != page.settings.zones.own.offset_of(Moment(point))).then_some(spelled)
            };
            sighting.objection = all.first().into_iter().chain(all.last()).find_map(in_other_zone).map(|spelled| {
                format!("{{since}} is sent with no zone, and \"{name}\" has {spelled}; set time_zone to the source's")
            });
        }
        if points.are_zoneless() && page.settings.zones.rival.is_some() && !all.is_empty() {
            let said =
                format!("\"{name}\", the column of since, has no zone, and the session's is not UTC; set time_zone");
            sighting.objection = Some(said);
        }
        if !keyed.is_empty() {
            let warning = format!("no record has a value for \"{name}\", the column of since, so the mark stays");
            sighting.warnings.push(("since.column".into(), sighting.extent.is_none().then_some(warning)));
        }
        if since.is_newest_first {
            if !all.is_sorted_by(|earlier, later| earlier.0 >= later.0) {
                let mend = "have the request sort by it, or leave out since.order";
                sighting.objection = Some(format!("a page does not have the newest \"{name}\" first; {mend}"));
            }
            let is_below = |since| all.len() == keyed.len() && all.first().is_some_and(|newest| newest.0 < since);
            sighting.is_below_since = bounds.since.is_some_and(is_below);
            return Ok(sighting);
        }
        // A source may round to a day, in a zone of its own.
        let leeway = if scale == Scale::Time { 2 * DAY } else { 1 };
        if bounds.since.is_some_and(|since| all.iter().any(|&(point, _)| point < since.saturating_sub(leeway))) {
            let warning = "the source lists records from before {since}, so it may not know the request's parameter";
            sighting.warnings.push(("since".into(), Some(warning.into())));
        }
        Ok(sighting)
    }
}

/// The seconds east of UTC that a time ends with, as in `Z`, `-05:00` or `+0900`.
fn offset_in(spelled: &str) -> Option<i32> {
    let (_, time) = spelled.trim_end_matches(['"', ' ']).split_once(':')?;
    if ["Z", "GMT", "UTC"].iter().any(|name| time.ends_with(name)) {
        return Some(0);
    }
    let (sign, digits) = time.split_at(time.rfind(['+', '-'])? + 1);
    let digits: i32 = format!("{:0<4}", digits.replace(':', "")).parse().ok().filter(|digits| *digits < 2400)?;
    Some((digits / 100 * 60 + digits % 100) * if sign.ends_with('-') { -60 } else { 60 })
}
