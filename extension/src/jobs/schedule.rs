//! The setting `schedule`, which reads as in Vixie cron.

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use jiff::SignedDuration;
use jiff::civil::{DateTime, date};

use crate::base::settings::Reader;
use crate::pg::Value;
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::clock::{Moment, Zone};
use crate::pg::error::Result;

sql_function!("intake_cron_time", cron_time);

const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);
const LONGEST_PATTERN: usize = 1000;
/// Times are in seconds since 1970. Those on a wall are counted as if its clock showed UTC.
const DAY: i64 = 86_400;

pub struct Schedule {
    cron: Cron,
    /// It names its hour and its minute, and so comes once a day whatever the clocks do. Any other follows the clocks.
    is_fixed: bool,
}

impl Schedule {
    fn parse(pattern: &str) -> Option<Self> {
        let has_star = |place| pattern.split_whitespace().nth(place).is_some_and(|field| field.starts_with(['*', '?']));
        // Programs disagree on what a sixth field is.
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
        let parser = parser.dom_and_dow(has_star(2) || has_star(4)).build();
        let is_fixed = !(has_star(0) || has_star(1) || pattern.trim().eq_ignore_ascii_case("@hourly"));
        Some(Self { cron: (pattern.len() <= LONGEST_PATTERN).then(|| parser.parse(pattern).ok())??, is_fixed })
    }

    /// The nearest time on the wall after that one, or with `sign` -1 before it.
    fn wall_time_beyond(&self, wall: i64, sign: i64) -> Option<i64> {
        let from = EPOCH.checked_add(SignedDuration::from_secs(wall)).ok()?;
        let found = match sign {
            1 => self.cron.find_next_occurrence(&from, false),
            _ => self.cron.find_previous_occurrence(&from, false),
        };
        Some(found.ok()?.duration_since(EPOCH).as_secs())
    }

    /// When a scheduled time on the wall comes: the clocks may show it twice, or skip it.
    fn moments(&self, wall: i64, offset: &impl Fn(i64) -> i64) -> Vec<i64> {
        let guesses = [wall - offset(wall - DAY), wall - offset(wall + DAY)];
        let mut shown = guesses.into_iter().filter(|&moment| moment + offset(moment) == wall);
        if self.is_fixed { vec![shown.next().unwrap_or(guesses[0])] } else { shown.collect() }
    }

    /// The nearest scheduled moment after that one, or with `sign` -1 before it.
    fn beyond(&self, moment: i64, sign: i64, offset: impl Fn(i64) -> i64) -> Option<i64> {
        // Near a change of the clocks, times that lie this far apart on the wall may come in the other order.
        let shift = |around: i64| (offset(around - DAY) - offset(around + DAY)).abs();
        let (mut wall, mut nearest) = (moment + offset(moment) - sign * shift(moment), None::<i64>);
        while let Some(next) = self.wall_time_beyond(wall, sign) {
            wall = next;
            let beyond = self.moments(wall, &offset).into_iter().filter(|found| sign * (found - moment) > 0);
            nearest = beyond.chain(nearest).min_by_key(|found| sign * found);
            if nearest.is_some_and(|found| sign * (wall - offset(found) - found) >= shift(found)) {
                break;
            }
        }
        nearest
    }
}

pub fn read(reader: &mut Reader) -> Result<Option<Schedule>> {
    const FORMS: &str = r#"the five fields of cron, such as "0 3 * * *", for a time that comes"#;
    reader
        .parsed("schedule", FORMS, |pattern| Schedule::parse(pattern).filter(|it| it.wall_time_beyond(0, 1).is_some()))
}

/// See `intake._cron_time`.
fn cron_time(call: &Call) -> Answer<'_> {
    let (zone, moment) =
        (Zone::named(call.required_text("zone")?), call.get::<Moment>("moment").0.div_euclid(1_000_000));
    let at = |seconds: i64| Moment(seconds.saturating_mul(1_000_000));
    let (from, sign) = if call.get("is_next") { (moment, 1) } else { (moment + 1, -1) };
    let found = call.text("schedule").and_then(Schedule::parse).zip(zone);
    let found = found.and_then(|(schedule, zone)| schedule.beyond(from, sign, |it| zone.offset_of(at(it)).into()));
    Ok(found.map(|seconds| Value::timestamptz(at(seconds).0 - Moment::YEAR_2000.0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Cron itself wakes each minute, and looks at the clock.
    #[test]
    fn a_schedule_comes_when_a_daemon_that_wakes_each_minute_would_run_it() {
        let mut random = fastrand::Rng::with_seed(31);
        for _ in 0..60 {
            let (change, shift) = (20_000 * DAY + 3600 * random.i64(0..24), [-3600_i64, 1800, 3600][random.usize(..3)]);
            let offset = |moment: i64| if moment < change { -18_000 } else { shift - 18_000 };
            let hour = ((change - 18_000) / 3600 + random.i64(-1..1)) % 24;
            let pattern =
                ["*/15 * * * *", "30 * * * *", "*/20 H * * *", "30 H * * *", "10,40 H * * *"][random.usize(..5)];
            let schedule = Schedule::parse(&pattern.replace('H', &hour.to_string())).unwrap();
            let is_listed = |wall: i64| schedule.wall_time_beyond(wall - 1, 1) == Some(wall);
            let runs = Vec::from_iter((change - 3 * DAY..change + 3 * DAY).step_by(300).filter(|&moment| {
                let is_just_after = (change..change + shift.abs()).contains(&moment) && schedule.is_fixed;
                let (wall, old_wall) = (moment + offset(moment), moment - 18_000);
                is_listed(wall) && !(is_just_after && shift < 0) || is_just_after && shift > 0 && is_listed(old_wall)
            }));
            for _ in 0..20 {
                let moment = change + 60 * random.i64(-200..200);
                let (next, last) = (runs.iter().find(|&&it| it > moment), runs.iter().rfind(|&&it| it < moment));
                let found = [1, -1].map(|sign| schedule.beyond(moment, sign, offset));
                assert_eq!(found, [next.copied(), last.copied()], "{pattern} at {hour}, {shift}, {}", moment - change);
            }
        }
    }
}
