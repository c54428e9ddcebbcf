//! Reads a flat `settings` object. Each subject takes its own keys; what is left over is an error.

use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::time::Duration;

use serde_json::{Map, Value};

use super::sql_text::list;
use crate::pg::error::{Error, Result, excerpt};

pub const LONGEST_DURATION: Duration = Duration::from_hours(100 * 366 * 24);

pub type Resolved = Map<String, Value>;

pub struct Reader {
    given: Map<String, Value>,
    /// Every key asked for, with its default filled in and durations as SQL intervals.
    resolved: Resolved,
}

impl Reader {
    pub fn new(settings: Option<&str>) -> Result<Self> {
        let given = serde_json::from_str::<Option<Map<String, Value>>>(settings.unwrap_or("null"))
            .map_err(|_| Error::invalid("settings must be a JSON object").hint(r#"For example: {"batch_max": 200}"#))?;
        Ok(Self::of(given.unwrap_or_default()))
    }

    pub fn of(given: Map<String, Value>) -> Self {
        Self { given, resolved: Map::new() }
    }

    /// The settings that nobody has taken.
    pub fn into_given(self) -> Map<String, Value> {
        self.given
    }

    /// A value of any shape. `read` gives `None` if it is not what is `expected`.
    pub fn take<T>(
        &mut self,
        key: &str,
        expected: impl Display,
        read: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let value = self.given.remove(key).unwrap_or_default();
        let result = match &value {
            Value::Null => None,
            given => Some(read(given).ok_or_else(|| {
                Error::invalid(format!("invalid value for setting \"{key}\": {}", excerpt(&given.to_string())))
                    .hint(format!("Give {expected}."))
            })?),
        };
        self.resolved.insert(key.to_owned(), value);
        Ok(result)
    }

    /// Reads the members of a setting that is an object.
    pub fn within<T>(key: &str, object: &Value, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut reader = Self::of(object.as_object().cloned().unwrap_or_default());
        let result = read(&mut reader).and_then(|result| reader.finish().map(|_| result));
        result.map_err(|error| Error { message: format!("in setting \"{key}\": {}", error.message), ..error })
    }

    pub fn count(&mut self, key: &str, range: RangeInclusive<usize>) -> Result<Option<usize>> {
        let expected = fmt::from_fn(|f| write!(f, "a whole number from {} to {}", range.start(), range.end()));
        self.take(key, expected, |value| usize::try_from(value.as_u64()?).ok().filter(|n| range.contains(n)))
    }

    pub fn count_or(&mut self, key: &str, range: RangeInclusive<usize>, default: usize) -> Result<usize> {
        let count = self.count(key, range)?.unwrap_or(default);
        self.resolved[key] = count.into();
        Ok(count)
    }

    pub fn flag(&mut self, key: &str, default: bool) -> Result<bool> {
        let flag = self.take(key, "true or false", Value::as_bool)?.unwrap_or(default);
        self.resolved[key] = flag.into();
        Ok(flag)
    }

    pub fn text(&mut self, key: &str) -> Result<Option<String>> {
        self.take(key, "a string", |value| value.as_str().map(str::to_owned))
    }

    pub fn text_or(&mut self, key: &str, default: &str) -> Result<String> {
        let expected = "a string of 1 to 1000 bytes";
        let read = |value: &Value| value.as_str().filter(|text| (1..=1000).contains(&text.len())).map(str::to_owned);
        let text = self.take(key, expected, read)?.unwrap_or_else(|| default.to_owned());
        self.resolved[key] = text.as_str().into();
        Ok(text)
    }

    /// A string in a notation of its own.
    pub fn parsed<T>(&mut self, key: &str, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>> {
        self.take(key, expected, |value| parse(value.as_str()?))
    }

    pub fn names(&mut self, key: &str) -> Result<Option<Vec<String>>> {
        self.take(key, "an array of strings", |value| serde_json::from_value(value.clone()).ok())
    }

    /// Only checks the value's form, since it is SQL that uses the value.
    pub fn values_or_name(&mut self, key: &str) -> Result<()> {
        let fits = |value: &Value| (value.is_string() || value.is_object()).then_some(());
        self.take(key, "a name, or an object of columns and their values", fits).map(drop)
    }

    /// The first choice is the default.
    pub fn choice<T: Copy>(&mut self, key: &str, choices: &[(&str, T)]) -> Result<T> {
        let names = fmt::from_fn(|f| f.write_str(&list(choices.iter().map(|(name, _)| format!("\"{name}\"")), " or ")));
        let find = |value: &Value| {
            let given = value.as_str()?;
            choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(given))
        };
        let (name, choice) = self.take(key, names, find)?.unwrap_or(&choices[0]);
        self.resolved[key] = (*name).into();
        Ok(*choice)
    }

    pub fn optional_duration(&mut self, key: &str, shortest: Duration) -> Result<Option<Duration>> {
        let expected = fmt::from_fn(|f| {
            f.write_str(r#"a duration with its unit, such as "250ms" or "3 days""#)?;
            if shortest.is_zero() {
                Ok(())
            } else {
                write!(f, ", of at least {}", humantime::format_duration(shortest))
            }
        });
        let duration = self.take(key, expected, |value| {
            let duration = match value {
                Value::String(text) if text == "never" => LONGEST_DURATION,
                Value::String(text) => humantime::parse_duration(text).ok()?,
                zero if *zero == 0 => Duration::ZERO,
                _ => return None,
            };
            (shortest..=LONGEST_DURATION).contains(&duration).then_some(duration)
        })?;
        self.resolved[key] = duration.map(interval).into();
        Ok(duration)
    }

    pub fn duration(&mut self, key: &str, shortest: Duration, default: Duration) -> Result<Duration> {
        let duration = self.optional_duration(key, shortest)?.unwrap_or(default);
        self.resolved[key] = interval(duration).into();
        Ok(duration)
    }

    /// Refuses any key that nobody took, and returns the resolved settings.
    pub fn finish(self) -> Result<Resolved> {
        self.require_no_other().map(|()| self.resolved)
    }

    pub fn require_no_other(&self) -> Result<()> {
        match self.given.keys().next() {
            None => Ok(()),
            Some(key) => Err(Error::invalid(format!("unknown setting \"{}\"", excerpt(key)))
                .suggest(key, self.resolved.keys().map(String::as_str))),
        }
    }
}

pub fn interval(duration: Duration) -> String {
    format!("{} microseconds", duration.as_micros())
}
