//! Patterns such as `%d/%m/%Y`.

use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::tz::{self, TimeZone};

use super::{NO_YEAR, bad_date};
use crate::pg::error::Result;

pub struct Strftime {
    /// The pattern, and for `%z` the other spellings of an offset.
    spellings: Vec<String>,
}

impl Strftime {
    /// A pattern is sound if it can read what it writes.
    pub fn new(pattern: &str) -> Result<Self, String> {
        let mut spellings = ["%z", "%:z", "Z"].map(|offset| pattern.replace("%z", offset)).to_vec();
        spellings.dedup();
        let sample =
            jiff::Timestamp::constant(1_700_000_000, 500_000_000).to_zoned_datetime(TimeZone::fixed(tz::offset(9)));
        let written = strtime::format(pattern, &sample).map_err(|error| error.to_string())?;
        let read = BrokenDownTime::parse(pattern, written).map_err(|error| error.to_string())?;
        if read.year().is_none() && read.iso_week_year().is_none() && read.timestamp().is_none() {
            return Err(NO_YEAR.into());
        }
        if pattern.contains("%Q") || pattern.contains("%:Q") {
            return Err("a zone is read only as an offset, by %z".into());
        } else if read.day().is_none()
            && read.weekday().is_none()
            && ["%U", "%W", "%V"].iter().any(|week| pattern.contains(week))
        {
            return Err("a week needs its day".into());
        }
        Ok(Self { spellings })
    }

    /// Gives the value as ISO 8601 has it.
    pub fn respell(&self, text: &str) -> Result<String> {
        let mut readings = self.spellings.iter().map(|pattern| BrokenDownTime::parse(pattern, text));
        let first = readings.next().expect("the pattern itself");
        let parts = first.or_else(|error| readings.find_map(Result::ok).ok_or(error));
        let spelled = parts.and_then(|parts| iso(parts, text.ends_with('Z')));
        match spelled.map_err(|error| bad_date(format!("it does not fit its format: {error}")))? {
            spelled if spelled.starts_with(['0', '-']) => Err(bad_date("its year has fewer than four digits")),
            spelled => Ok(spelled),
        }
    }
}

fn iso(mut parts: BrokenDownTime, is_utc: bool) -> Result<String, jiff::Error> {
    if let Some(instant) = parts.timestamp() {
        return Ok(instant.to_string());
    }
    if parts.day().is_none() && parts.day_of_year().is_none() && parts.weekday().is_none() {
        parts.set_month(parts.month().or(Some(1)))?;
        parts.set_day(Some(1))?;
    }
    let offset = parts.offset().or(is_utc.then_some(tz::Offset::UTC));
    Ok(format!("{}{}", parts.to_datetime()?, offset.map_or(String::new(), |offset| offset.to_string())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_time_comes_back_from_any_pattern() {
        let mut random = fastrand::Rng::with_seed(41);
        for _ in 0..2000 {
            let time =
                jiff::Timestamp::from_second(random.i64(0..3_000_000_000)).unwrap().to_zoned_datetime(TimeZone::UTC);
            let date = ["%Y-%m-%d", "%m/%d/%Y", "%-d.%-m.%y", "%A, %d %B %Y", "%Y%j"][random.usize(..5)];
            let pattern = format!("{date} {}", ["%H:%M:%S", "%I:%M:%S %p", "%H%M%S"][random.usize(..3)]);
            let text = time.strftime(&pattern).to_string();
            assert_eq!(Strftime::new(&pattern).unwrap().respell(&text).unwrap(), time.datetime().to_string());
        }
    }
}
