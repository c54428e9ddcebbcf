//! How long a reply asks us to wait.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::header::{DATE, RETRY_AFTER};
use sfv::{BareItem, Dictionary, Item, List, ListEntry, Parser};

use crate::Response;

/// A number above this is a Unix time, and one below it a count of seconds.
const YEAR_2001: f64 = 1e9;

struct Limit {
    remaining: Option<f64>,
    reset: Option<String>,
}

fn item(entry: &ListEntry) -> Option<&Item> {
    if let ListEntry::Item(item) = entry { Some(item) } else { None }
}

fn number(item: &BareItem) -> Option<f64> {
    item.as_integer().map(|it| i64::from(it) as f64).or(item.as_decimal().map(f64::from))
}

impl Response {
    /// By `Retry-After`, or by a rate limit that is used up.
    pub fn asked_wait(&self) -> Option<Duration> {
        self.header(RETRY_AFTER).and_then(|value| self.time_until(value)).or_else(|| self.time_until_reset())
    }

    /// Sources send these headers with every reply, so they count only beside a refusal that nothing else explains.
    fn time_until_reset(&self) -> Option<Duration> {
        let limits = self.limits().into_iter().filter(|_| matches!(self.status.as_u16(), 403 | 429));
        let used_up = limits.filter(|limit| limit.remaining.is_none_or(|count| count <= 0.0));
        used_up.filter_map(|limit| self.time_until(&limit.reset?)).max()
    }

    /// From headers of their own, and from `RateLimit`: a list of policies, or in earlier drafts a dictionary.
    fn limits(&self) -> Vec<Limit> {
        let own = |name: &str| {
            ["ratelimit", "x-ratelimit", "x-rate-limit"]
                .iter()
                .find_map(|prefix| self.header(format!("{prefix}-{name}")))
        };
        let remaining = own("remaining").and_then(|count| count.trim().parse().ok());
        let mut limits = vec![Limit { remaining, reset: own("reset-after").or(own("reset")).map(String::from) }];

        let lines = self.headers.get_all("ratelimit").iter().filter_map(|line| line.to_str().ok());
        let field = Vec::from_iter(lines).join(", ");
        let limit = |remaining: Option<&BareItem>, reset: Option<&BareItem>| Limit {
            remaining: remaining.and_then(number),
            reset: reset.and_then(number).map(|seconds| seconds.to_string()),
        };
        for policy in Parser::new(&field).parse::<List>().unwrap_or_default().iter().filter_map(item) {
            limits.push(limit(policy.params.get("r"), policy.params.get("t")));
        }
        let members = Parser::new(&field).parse::<Dictionary>().unwrap_or_default();
        let member = |name| members.get(name).and_then(item).map(|it| &it.bare_item);
        limits.push(limit(member("remaining"), member("reset")));
        limits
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
