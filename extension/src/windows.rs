//! The settings of a job's date windows.

use std::time::Duration;

use crate::error::Result;
use crate::settings::{Reader, Resolved};
use crate::upsert::settings::zone;

pub fn resolve(mut reader: Reader) -> Result<Resolved> {
    reader.text("from")?;
    reader.text("until")?;
    let step = reader.parsed("step", r#"a whole number and a unit, such as "1 month" or "6 hours""#, step)?;
    reader.duration("lookback", Duration::ZERO, Duration::ZERO)?;
    reader.choice("order", &[("oldest", ()), ("newest", ())])?;
    let mut resolved = reader.finish()?;
    resolved["step"] = step.into();
    Ok(resolved)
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

/// The zone as `AT TIME ZONE` needs it, which would take a bare "+09:00" to lie west.
pub fn sql_zone(name: &str) -> Result<String> {
    zone(name)?;
    Ok(match name.split_at_checked(1) {
        Some(("+", offset)) => format!("UTC-{offset}"),
        Some(("-", offset)) => format!("UTC+{offset}"),
        _ => name.to_owned(),
    })
}
