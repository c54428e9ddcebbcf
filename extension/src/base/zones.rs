//! Time zones, as settings name them.

use crate::pg::clock::Zone;
use crate::pg::error::{Error, Result, excerpt};

/// The seconds east of Greenwich of `+09:00` or `-5`.
pub fn offset(text: &str) -> Option<i32> {
    let east = if text.starts_with('-') { -1 } else { 1 };
    let digits = text.strip_prefix(['+', '-'])?;
    let (hours, minutes) = digits.split_once(':').unwrap_or((digits, "0"));
    let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok()?);
    (hours < 16 && minutes < 60).then(|| east * (i32::from(hours) * 60 + i32::from(minutes)) * 60)
}

/// PostgreSQL takes any other name with a digit for a POSIX zone, in which "UTC+9" lies west.
pub fn zone(name: &str) -> Result<Zone> {
    let is_name = name.starts_with("Etc/") || !name.contains(|c: char| c.is_ascii_digit());
    if is_name { Zone::named(name) } else { offset(name).map(Zone::fixed) }.ok_or_else(|| {
        Error::invalid(format!("unknown time zone \"{}\"", excerpt(name)))
            .hint(r#"Give a name such as "Asia/Seoul", or an offset such as "+09:00"."#)
    })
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
