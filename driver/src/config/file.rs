//! A TOML file, and errors that point into it.

use std::path::{Path, PathBuf};

use regex::Regex;
use serde::de::DeserializeOwned;

use crate::base::exit::BadConfig;
use crate::base::secrets;

#[derive(Default)]
pub struct File {
    pub path: PathBuf,
    pub text: String,
}

impl File {
    pub fn read(path: &Path) -> Result<Self, BadConfig> {
        let bytes =
            std::fs::read(path).map_err(|error| BadConfig(format!("cannot read {}: {error}", path.display())))?;
        let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
        let file = Self { path: path.into(), text: text.into() };
        if is_damaged {
            return Err(file.error(file.text.find('\u{FFFD}').unwrap_or(0), "the file is not UTF-8; save it as UTF-8"));
        }
        // Before anything can go wrong, so that no message has them.
        for mark in Regex::new(r"\$\{(\w+)\}").unwrap().captures_iter(&file.text) {
            secrets::register(
                &mark[0],
                &std::env::var(&mark[1]).unwrap_or_default(),
                secrets::names_a_credential(&mark[1]),
            );
        }
        Ok(file)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, BadConfig> {
        toml::from_str(&self.text)
            .map_err(|error| self.error(error.span().map_or(0, |span| span.start), &explain(error.message())))
    }

    /// The line itself is not shown, since it may hold a key.
    pub fn error(&self, offset: usize, message: &str) -> BadConfig {
        let line = self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        BadConfig(format!("{}, line {line}: {message}", self.path.display()))
    }
}

/// Drops any string that the parser quotes, and suggests a name for a misspelt one.
fn explain(message: &str) -> String {
    let message = Regex::new(r#"string "(?:[^"\\]|\\.)*""#).unwrap().replace_all(message.trim(), "a string");
    let names: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    let [wrong, known @ ..] = &names[..] else { return message.into() };
    let likeness = |name: &str| strsim::jaro_winkler(&wrong.to_lowercase(), &name.to_lowercase());
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if message.starts_with("unknown") && likeness(nearest) > 0.8 => {
            format!("{}; did you mean `{nearest}`?", message.split(',').next().unwrap_or_default())
        }
        _ => message.into(),
    }
}
