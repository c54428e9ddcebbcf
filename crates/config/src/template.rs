//! Text with `{variables}` and `${ENVIRONMENT}` values, each escaped for its place.

use std::sync::{LazyLock, OnceLock};

use anyhow::{Context, Result, bail};
use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{Offset, TimeZone};
use regex::Regex;
use secrets::escape_url;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::urls::extend_url;
use crate::values::plain;

pub type Variables = Map<String, Value>;

const NAMES: [&str; 13] = [
    "page",
    "offset",
    "offset_last",
    "size",
    "cursor",
    "since",
    "partition",
    "window.start",
    "window.end",
    "window.last",
    "now",
    "state_file",
    "catalog_file",
];
const PREFIXES: [&str; 3] = ["partition.", "case.", "before."];

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Text(String),
    Variable {
        name: String,
        /// Of `now`, such as `-7d`.
        shift: Option<String>,
        format: Option<String>,
        /// Spelled `{+name}`.
        keeps_slashes: bool,
    },
    Environment(String),
    /// Between a base URL and the rest, unless the base ends with one.
    Slash,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Template {
    pub source: String,
    parts: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// Escaped later, as a whole.
    Value,
    Url,
    JsonText,
}

impl serde::Serialize for Template {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&self.source)
    }
}

/// Values that stand in for variables which the user has yet to set.
pub static STAND_INS: OnceLock<Vec<(String, String)>> = OnceLock::new();

pub fn environment(name: &str) -> Result<String> {
    let stand_in = STAND_INS.get().into_iter().flatten().find(|(own, _)| own == name).map(|(_, value)| value.clone());
    stand_in.or_else(|| std::env::var(name).ok()).with_context(|| format!("the environment variable {name} is not set"))
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        // Other braces are text, so JSON and most GraphQL need no escaping.
        static MARK: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(concat!(
                r"\$(?<dollar>\$\{\w+\})|\$\{(?<environment>\w+)\}|\{(?<braces>\{\+?[\w.]+\})\}",
                r"|\{(?<plus>\+)?(?<name>(?:partition|case)\.[^{}:]+|[A-Za-z_][\w.]*)(?<shift>[-+]\d[\w ]*)?(?::(?<format>[^{}]*%[^{}]*))?\}"
            ))
            .unwrap()
        });
        // These look like ours, and no JSON or GraphQL has them.
        static MISSPELT: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(concat!(
                r"\$\{\s*\w+\s*[-:\s][^{}]*\}|\{(now|since|page|offset|cursor|size|window\.\w+)\s*[-+*/|][^{}]*\}",
                r"|\{(now|since|window\.\w+):[^{}%\x22$]*(yy|YY)[^{}]*\}"
            ))
            .unwrap()
        });
        if let Some(misspelt) = MISSPELT.find(&MARK.replace_all(&source, "")) {
            return Err(format!(
                "{} would be sent as it stands; write such as {{page}}, {{now-7d:%F}} or ${{NAME}}",
                misspelt.as_str()
            ));
        }
        let (mut parts, mut end) = (Vec::new(), 0);
        for mark in MARK.captures_iter(&source) {
            let group = |name| mark.name(name).map(|found| found.as_str().to_owned());
            parts.push(Part::Text(source[end..mark.get_match().start()].into()));
            end = mark.get_match().end();
            parts.push(match (group("name"), group("environment")) {
                (Some(name), _) => variable(name, group("shift"), group("format"), group("plus").is_some())?,
                (_, Some(name)) => Part::Environment(name),
                _ => Part::Text(group("dollar").or(group("braces")).unwrap_or_default()),
            });
        }
        parts.push(Part::Text(source[end..].into()));
        parts.retain(|part| *part != Part::Text(String::new()));
        Ok(Self { source, parts })
    }
}

fn variable(name: String, shift: Option<String>, format: Option<String>, keeps_slashes: bool) -> Result<Part, String> {
    if !NAMES.contains(&&*name) && !PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
        return Err(format!(
            "unknown variable {{{name}}}: choose from {}, partition.COLUMN, case.COLUMN and before.NAME, or write {{{{{name}}}}} for the text itself",
            NAMES.join(", ")
        ));
    }
    if let Some(format) = &format {
        format_time("2000-01-01", format, false)
            .map_err(|error| format!("invalid format in {{{name}:{format}}}: {error:#}"))?;
    }
    if let Some(shift) = shift.as_ref().filter(|shift| name != "now" || shifted("2000-01-01T00:00Z", shift).is_err()) {
        return Err(format!(
            "{{{name}{shift}}} is not valid; only now can be shifted, as in {{now-7d}} or {{now+90m}}"
        ));
    }
    Ok(Part::Variable { name, shift, format, keeps_slashes })
}

fn zoned(text: &str) -> Result<jiff::ZonedDateTime> {
    let pieces = Pieces::parse(text).with_context(|| format!("\"{text}\" is not a date or time"))?;
    let zone = TimeZone::fixed(pieces.to_numeric_offset().unwrap_or(Offset::UTC));
    Ok(pieces.date().to_datetime(pieces.time().unwrap_or_default()).to_zoned_datetime(zone)?)
}

fn shifted(time: &str, shift: &str) -> Result<String> {
    Ok(strtime::format("%FT%T%:z", &zoned(time)?.checked_add(shift.parse::<jiff::Span>()?)?)?)
}

/// With `heeds_z`, a format that ends in a plain Z gives UTC, as that claims.
fn format_time(text: &str, format: &str, heeds_z: bool) -> Result<String> {
    let time = zoned(text)?;
    let is_utc = heeds_z && format.ends_with('Z') && !format.ends_with("%Z");
    Ok(strtime::format(format, &if is_utc { time.with_time_zone(TimeZone::UTC) } else { time })?)
}

impl Template {
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| if let Part::Variable { name, .. } = part { Some(&**name) } else { None })
    }

    /// Whether it gives that time in a format that does not say which moment it is.
    pub fn drops_zone_of(&self, variable: &str) -> bool {
        static ZONE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"%[-_0^#:.\d]*[zZsQ+]|Z$").unwrap());
        let drops = |part: &Part| matches!(part, Part::Variable { name, format: Some(it), .. } if name == variable && !ZONE.is_match(it));
        self.parts.iter().any(drops)
    }

    pub fn environment_names(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| if let Part::Environment(name) = part { Some(&**name) } else { None })
    }

    /// Its text, if that is all that it has.
    pub fn literal(&self) -> Option<String> {
        let is_literal = self.parts.iter().all(|part| matches!(part, Part::Text(_)));
        self.expand(Place::Value).ok().filter(|_| is_literal)
    }

    /// A variable whose slash is escaped in the path of this URL.
    pub fn escaped_slash(&self, variables: &Variables) -> Option<&str> {
        let path = self.parts.iter().skip(1).take_while(|part| !matches!(part, Part::Text(text) if text.contains('?')));
        path.into_iter().find_map(|part| match part {
            Part::Variable { name, format: None, keeps_slashes: false, .. } => {
                variables.get(name)?.as_str()?.contains('/').then_some(&**name)
            }
            _ => None,
        })
    }

    /// Whether it is a whole URL, or may be one once it is filled in.
    pub fn is_absolute(&self) -> bool {
        let start = self.source.trim_start().to_lowercase();
        ["http://", "https://", "$", "{"].iter().any(|prefix| start.starts_with(prefix))
    }

    /// Whether this URL begins with what a reply has given, and so may lead anywhere.
    pub fn is_link(&self) -> bool {
        matches!(self.parts.first(), Some(Part::Variable { name, .. }) if name == "since" || name.starts_with("before."))
    }

    pub fn begins_with_variable(&self) -> bool {
        matches!(self.parts.first(), Some(Part::Variable { .. }))
    }

    pub fn is_one_variable(&self) -> bool {
        self.begins_with_variable() && self.parts.len() == 1
    }

    /// This URL after `base`, unless it is whole.
    pub fn under(&self, base: &Self) -> Self {
        if self.is_absolute() && !self.source.starts_with("{+") {
            return self.clone();
        }
        let rest = Self::try_from(self.source.trim_start_matches('/').to_owned()).expect("parsed with the slash");
        let has_path = !self.source.is_empty() && !self.source.starts_with('?');
        let slash = if has_path && !base.source.ends_with('/') { "/" } else { "" };
        let parts = base.parts.iter().cloned().chain(has_path.then_some(Part::Slash)).chain(rest.parts).collect();
        Self { source: format!("{}{slash}{}", base.source, rest.source), parts }
    }

    /// For a place that has no variables.
    pub fn expand(&self, place: Place) -> Result<String> {
        self.render(&Variables::new(), place)?.context("a {variable} has no value here")
    }

    /// `None` if a variable has no value yet.
    pub fn render(&self, variables: &Variables, place: Place) -> Result<Option<String>> {
        let mut text = String::new();
        for part in &self.parts {
            let value = match part {
                Part::Text(literal) => {
                    text += literal;
                    continue;
                }
                Part::Slash => {
                    text += if text.ends_with('/') { "" } else { "/" };
                    continue;
                }
                Part::Environment(name) => environment(name)?,
                Part::Variable { name, shift, format, .. } => {
                    let Some(value) = variables.get(name).filter(|value| !value.is_null()).map(plain) else {
                        return Ok(None);
                    };
                    let value = shift.as_ref().map_or_else(|| Ok(value.clone()), |shift| shifted(&value, shift))?;
                    match format {
                        Some(format) => format_time(&value, format, name == "since" || name == "now")?,
                        None => value,
                    }
                }
            };
            // What begins a URL is its base. Before the query, the environment may also give a port or a path.
            let is_structure = text.is_empty()
                || matches!(part, Part::Environment(_)) && !text.contains('?') && !self.is_userinfo(&text);
            match place {
                Place::Url if matches!(part, Part::Variable { keeps_slashes: true, .. }) => {
                    text = extend_url(&text, &value)?
                }
                Place::Url if !is_structure && !text.contains('?') && (value == "." || value == "..") => {
                    bail!("\"{value}\" cannot be part of a URL's path")
                }
                Place::Url if !is_structure => text += &escape_url(&value),
                Place::JsonText => {
                    let quoted = Value::from(value).to_string();
                    text += &quoted[1..quoted.len() - 1];
                }
                _ => text += &value,
            }
        }
        Ok(Some(text))
    }

    fn is_userinfo(&self, rendered: &str) -> bool {
        let has_userinfo = self.source.split('/').nth(2).is_some_and(|authority| authority.contains('@'));
        has_userinfo && !rendered.contains('@')
    }

    /// A template that is one bare variable keeps that variable's JSON type.
    pub fn render_json(&self, variables: &Variables) -> Result<Option<Value>> {
        match &self.parts[..] {
            [Part::Variable { name, shift: None, format: None, .. }] => {
                Ok(variables.get(name).filter(|value| !value.is_null()).cloned())
            }
            _ => Ok(self.render(variables, Place::Value)?.map(Value::from)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(source: &str, variables: Value, place: Place) -> Option<String> {
        Template::try_from(source.to_owned()).unwrap().render(variables.as_object().unwrap(), place).unwrap()
    }

    #[test]
    fn any_value_stays_a_value_in_a_url_and_in_json() {
        let mut random = fastrand::Rng::with_seed(12);
        let alphabet: Vec<char> = "a/?&=#%+ \"\\\n{}$가".chars().collect();
        for _ in 0..2000 {
            let value: String = (0..random.usize(1..9)).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
            let url = render("http://h/{partition}/x?q={partition}", json!({"partition": value}), Place::Url).unwrap();
            let url = url::Url::parse(&url).unwrap();
            assert_eq!(url.path_segments().unwrap().count(), 2);
            assert_eq!(url.query_pairs().map(|(_, value)| value).collect::<Vec<_>>(), [&*value]);
            let body = render(r#"{"a":{"q":"{partition}"}}"#, json!({"partition": value}), Place::JsonText).unwrap();
            assert_eq!(serde_json::from_str::<Value>(&body).unwrap(), json!({"a": {"q": value}}));
        }
    }

    #[test]
    fn no_value_takes_a_url_that_keeps_its_slashes_to_another_origin_or_up_its_path() {
        let mut random = fastrand::Rng::with_seed(13);
        let pieces = ["/", "//", "..", "%2e", ".", "@", ":", "8", "evil", "http://", "h", "\\", "#", "?", "\t", " "];
        let (base, mut taken) = (Template::try_from("http://h/api".to_owned()).unwrap(), 0);
        for _ in 0..4000 {
            let value = String::from_iter((0..random.usize(1..6)).map(|_| pieces[random.usize(..pieces.len())]));
            let source = ["http://h{+partition}", "http://h/api/{+partition}/x", "{+partition}/x"][random.usize(..3)];
            let template = Template::try_from(source.to_owned()).unwrap().under(&base);
            if let Ok(url) = template.render(json!({"partition": value}).as_object().unwrap(), Place::Url) {
                let url = url::Url::parse(&url.unwrap()).unwrap();
                assert_eq!(url.origin().ascii_serialization(), "http://h", "{source} with {value}");
                assert!(!source.contains("/api/") || value.starts_with("http://") || url.path().starts_with("/api/"));
                taken += 1;
            }
        }
        assert!(taken > 1000);
    }

    #[test]
    fn formats_times_and_leaves_escapes_as_text() {
        let window = json!({"window.last": "2026-01-31T23:59:59+09:00"});
        assert_eq!(render("{window.last:%Y%m%d%H%M %z}", window, Place::Value).unwrap(), "202601312359 +0900");
        assert_eq!(render("{{id}} $${HOME} { a }", json!({}), Place::Value).unwrap(), "{id} ${HOME} { a }");
        assert_eq!(render("after:{cursor}", json!({}), Place::Value), None);
        let now = json!({"now": "2026-03-31T08:00:00+09:00"});
        let times = render("{now} {now-7d:%F} {now-1mo} {now+90m:%FT%RZ}", now, Place::Value);
        assert_eq!(times.unwrap(), "2026-03-31T08:00:00+09:00 2026-03-24 2026-02-28T08:00:00+09:00 2026-03-31T00:30Z");
        for misspelt in ["{now-7}", "{now - 7d}", "{page+1}", "{since:YYYY-MM-DD}", "${KEY:-x}", "{since|date}"] {
            assert!(Template::try_from(misspelt.to_owned()).is_err(), "{misspelt}");
        }
        assert!(Template::try_from("{pgae}".to_owned()).unwrap_err().contains("unknown variable {pgae}"));
    }
}
