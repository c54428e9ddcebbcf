//! A TOML file, and errors that point into it.

use std::path::{Path, PathBuf};

use regex::Regex;
use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use super::secrecy::Secret;
use crate::BadConfig;

#[derive(Default)]
pub struct File {
    pub path: PathBuf,
    pub text: String,
}

impl File {
    pub fn read(path: &Path) -> Result<Self, BadConfig> {
        let bytes =
            std::fs::read(path).map_err(|error| BadConfig(format!("cannot read {}: {error}", path.display())))?;
        let (text, _, is_damaged) = readers::charset::UTF_8.decode(&bytes);
        let file = Self { path: path.into(), text: text.into() };
        if is_damaged {
            return Err(file.error(file.text.find('\u{FFFD}').unwrap_or(0), "the file is not UTF-8; save it as UTF-8"));
        }
        // Before anything can go wrong, so that no message has them.
        for mark in Regex::new(r"\$\{(\w+)\}").unwrap().captures_iter(&file.text) {
            Secret::of_variable(&mark[1], std::env::var(&mark[1]).unwrap_or_default()).register();
        }
        Ok(file)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, BadConfig> {
        toml::from_str(&self.text)
            .map_err(|error| self.error(error.span().map_or(0, |span| span.start), &explain(error.message())))
    }

    /// Points at as much of the key as the file has. A number in it is a place in an array.
    pub fn error_at<S: AsRef<str>>(&self, key: &[S], message: &str) -> BadConfig {
        let root = DeValue::Table(DeTable::parse_recoverable(&self.text).0.into_inner());
        let (mut value, mut offset) = (&root, 0);
        for step in key.iter().map(AsRef::as_ref) {
            let in_table = value.as_table().and_then(|table| table.iter().find(|(name, _)| name.get_ref() == step));
            let in_array = step.parse::<usize>().ok().and_then(|place| value.get(place));
            (value, offset) = match (in_table, in_array) {
                (Some((name, inner)), _) => (inner.get_ref(), name.span().start),
                (_, Some(inner)) => (inner.get_ref(), inner.span().start),
                _ => break,
            };
        }
        self.error(offset, message)
    }

    /// The line itself is not shown, since it may hold a key.
    pub fn error(&self, offset: usize, message: &str) -> BadConfig {
        let line = self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        BadConfig(format!("{}, line {line}: {message}", self.path.display()))
    }
}

/// Keys of other tools, and ours in the wrong section: the names, a key of the section that they were found in, and
/// what to write.
const STRAYS: [(&[&str], &str, &str); 15] = [
    (&["path", "endpoint", "uri", "base_url"], "decode_first", "write the whole address in `url`"),
    (&["params", "parameters"], "decode_first", "did you mean `query`?"),
    (&["json", "data", "payload"], "decode_first", "did you mean `body`?"),
    (&["url", "path", "endpoint"], "also", "write the whole address in `request.url`"),
    (&["method", "query", "headers", "body", "form", "timeout", "retries"], "also", "it goes under `request`"),
    (&["format", "records", "total", "envelope", "fields", "rules"], "also", "it goes under `reply`"),
    (&["rate", "budget", "proxy", "auth"], "also", "it goes in a [sources.NAME], which the job names in `source`"),
    (&["incremental", "cursor_path"], "also", "did you mean `since`?"),
    (&["request", "reply", "paging", "settings"], "warm_up", "it goes under `defaults`"),
    (&["primary_key"], "also", "did you mean `key`?"),
    (&["paginator", "pagination"], "also", "did you mean `paging`?"),
    (&["response"], "also", "did you mean `reply`?"),
    (&["data_selector", "record_path", "path", "items"], "envelope", "did you mean `records`?"),
    (&["next", "has_more"], "envelope", "it goes under `paging`"),
    (&["total", "records"], "on_repeat", "it goes under `reply`"),
];

/// Drops any string that the parser quotes, and suggests a name for a misspelt one.
fn explain(message: &str) -> String {
    let message = Regex::new(r#"string "(?:[^"\\]|\\.)*""#).unwrap().replace_all(message.trim(), "a string");
    let names: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    let [wrong, known @ ..] = &names[..] else { return message.into() };
    let stray = STRAYS.iter().find(|(names, beside, _)| names.contains(wrong) && known.contains(beside));
    if let Some((_, _, advice)) = stray.filter(|_| message.starts_with("unknown field")) {
        return format!("unknown field `{wrong}`; {advice}");
    }
    let likeness = |name: &str| strsim::jaro_winkler(&wrong.to_lowercase(), &name.to_lowercase());
    let said = match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if message.starts_with("unknown") && likeness(nearest) > 0.8 => {
            format!("{}; did you mean `{nearest}`?", message.split(',').next().unwrap_or_default())
        }
        _ => message.to_string(),
    };
    // Only the extension knows the names of the settings.
    if message.starts_with("unknown field") && known.contains(&"settings") {
        return said + " (a setting goes under `settings`)";
    }
    said
}
