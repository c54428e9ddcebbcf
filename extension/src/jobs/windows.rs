//! The settings of a job's date windows.

use std::time::Duration;

use crate::base::settings::{Reader, Resolved};
use crate::pg::error::{Error, Result, SqlState, excerpt};

pub fn resolve(mut reader: Reader) -> Result<Resolved> {
    let (from, until) = (bound(&mut reader, "from")?, bound(&mut reader, "until")?);
    let step = reader.parsed("step", r#"a whole number and a unit, such as "1 month" or "6 hours""#, step)?;
    reader.optional_duration("lookback", Duration::ZERO)?;
    reader.choice("order", &[("oldest", ()), ("newest", ())])?;
    let mut resolved = reader.finish()?;
    (resolved["from"], resolved["until"], resolved["step"]) = (from.into(), until.into(), step.into());
    Ok(resolved)
}

fn bound(reader: &mut Reader, key: &str) -> Result<Option<String>> {
    let respell = |given: String| {
        year_first::read(given.trim()).map(|date| date.to_string()).ok_or_else(|| {
            Error::new(
                SqlState::INVALID_DATETIME,
                format!("invalid value for setting \"{key}\": \"{}\"", excerpt(&given)),
            )
            .hint(r#"Give a date with the year first, such as "2026-01-01"."#)
        })
    };
    reader.text(key)?.map(respell).transpose()
}

/// An SQL interval that keeps its calendar unit, since months and days vary in length.
fn step(text: &str) -> Option<String> {
    let text = text.trim();
    let (count, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    let unit = match &*unit.trim().to_lowercase() {
        "min" | "mins" | "minute" | "minutes" => "minutes",
        "h" | "hour" | "hours" => "hours",
        "d" | "day" | "days" => "days",
        "w" | "week" | "weeks" => "weeks",
        "month" | "months" => "months",
        "y" | "year" | "years" => "years",
        _ => return None,
    };
    count.parse::<u16>().ok().filter(|&count| count > 0).map(|count| format!("{count} {unit}"))
}
