//! The settings of a source.

use std::time::Duration;

use crate::base::settings::{Reader, Resolved, interval};
use crate::base::zones::sql_zone;
use crate::pg::error::Result;

pub fn resolve(mut reader: Reader) -> Result<Resolved> {
    let spacing = reader.parsed("rate", r#"requests and the time that they may take, such as "5/1s""#, spacing)?;
    reader.count("budget", 0..=i32::MAX as usize)?;
    reader.choice("budget_per", &[("source", ()), ("path", ())])?;
    let reset = reader.parsed("budget_resets", r#"a time of day and its zone, such as "00:00 Asia/Seoul""#, reset)?;
    reader.duration("blocked_for", Duration::ZERO, Duration::from_hours(1))?;
    reader.duration("longest_wait", Duration::ZERO, Duration::from_mins(2))?;
    let (time, zone) = reset.unwrap_or(("00:00".into(), "UTC".into()));
    let mut resolved = reader.finish()?;
    resolved.insert("spacing".into(), spacing.map(interval).into());
    resolved.insert("reset_time".into(), time.into());
    resolved.insert("reset_zone".into(), sql_zone(&zone)?.into());
    Ok(resolved)
}

/// The time between two requests at a rate such as "5/1s" or "100/min".
fn spacing(rate: &str) -> Option<Duration> {
    let (requests, period) = rate.split_once('/')?;
    let period = period.trim();
    let count = if period.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "1" };
    let period = humantime::parse_duration(&format!("{count}{period}")).ok()?;
    period.checked_div(requests.trim().parse().ok()?).filter(|_| period <= Duration::from_hours(24))
}

fn reset(text: &str) -> Option<(String, String)> {
    let (time, zone) = text.trim().split_once(' ')?;
    let (hour, minute) = time.split_once(':')?;
    let (hour, minute) = (hour.parse::<u8>().ok()?, minute.parse::<u8>().ok()?);
    (hour < 24 && minute < 60).then(|| (format!("{hour}:{minute:02}"), zone.trim().to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_spread_evenly_over_its_period() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..1000 {
            let (requests, seconds) = (random.u32(1..10_000), random.u64(1..86_400));
            let rate = format!("{requests}{0}/{0}{seconds}{0}s", [" ", ""][random.usize(..2)]);
            assert_eq!(spacing(&rate), Some(Duration::from_secs(seconds) / requests), "{rate}");
        }
        assert_eq!(spacing("30/min"), Some(Duration::from_secs(2)));
        for wrong in ["5", "0/1s", "-1/s", "5/", "/s", "1.5/s", "1/2 days"] {
            assert_eq!(spacing(wrong), None, "{wrong}");
        }
    }
}
