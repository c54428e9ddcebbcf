//! How long a reply asks us to wait.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use regex::Regex;
use reqwest::header::{DATE, RETRY_AFTER};

use super::Response;

/// A number above this is a Unix time, and one below it a count of seconds.
const YEAR_2001: f64 = 1e9;

impl Response {
    /// By `Retry-After`, or by a rate limit that is used up.
    pub fn asked_wait(&self) -> Option<Duration> {
        self.header(RETRY_AFTER).and_then(|value| self.time_until(value)).or_else(|| self.time_until_reset())
    }

    /// Sources send these headers with every reply, so they count only beside a refusal that nothing else explains.
    fn time_until_reset(&self) -> Option<Duration> {
        let remaining = self.limit_field("remaining", "r").and_then(|count| count.parse::<f64>().ok());
        if !matches!(self.status.as_u16(), 403 | 429) || remaining.is_some_and(|count| count > 0.0) {
            return None;
        }
        self.time_until(self.limit_field("reset-after", "t").or(self.limit_field("reset", "t"))?)
    }

    /// From a header of its own, or from the one `RateLimit` header, which may abbreviate it.
    fn limit_field(&self, name: &str, letter: &str) -> Option<&str> {
        static PARAMETER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(\w+)=([\d.]+)").unwrap());
        let own = ["ratelimit", "x-ratelimit", "x-rate-limit"].map(|prefix| self.header(format!("{prefix}-{name}")));
        own.into_iter().flatten().next().or_else(|| {
            let policies: Vec<_> = self.header("ratelimit")?.split_inclusive(",").collect();
            // Of several policies, the one that is used up.
            let text = policies.into_iter().find(|policy| policy.contains(";r=0")).or(self.header("ratelimit"))?;
            let found = PARAMETER.captures_iter(text).find(|found| [name, letter].contains(&&found[1]))?;
            Some(found.get(2)?.as_str())
        })
    }

    /// Takes seconds, a Unix time in seconds or milliseconds, or a date.
    fn time_until(&self, value: &str) -> Option<Duration> {
        let (value, date) = (value.trim(), |text| httpdate::parse_http_date(text).ok());
        let moment = match value.parse::<f64>() {
            Ok(seconds) if seconds < YEAR_2001 => return Duration::try_from_secs_f64(seconds).ok(),
            Ok(time) => {
                let seconds = if time < YEAR_2001 * 1000.0 { time } else { time / 1000.0 };
                UNIX_EPOCH + Duration::try_from_secs_f64(seconds.clamp(0.0, YEAR_2001 * 4.0)).ok()?
            }
            Err(_) => date(value).or_else(|| value.parse::<jiff::Timestamp>().ok()?.try_into().ok())?,
        };
        // Counted from the server's own clock, which may differ from ours.
        let now = self.header(DATE).and_then(date).unwrap_or_else(SystemTime::now);
        Some(moment.duration_since(now).unwrap_or_default())
    }
}
