//! What a connection string, its service and the `PG*` variables come to, by libpq's rules. The crates that read one of
//! these each drop or refuse parameters that decide which server is believed, so they are read here.

mod keywords;
pub mod passwords;
mod service;
mod string;

use std::collections::HashMap;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Result, anyhow, ensure};

pub use self::string::past_the_password;

/// `None` also if it is empty.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// A path in the home directory.
pub fn home(path: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(path))
}

struct Setting {
    value: String,
    variable: Option<&'static str>,
}

pub struct Settings(HashMap<String, Setting>);

impl Settings {
    pub fn resolve(string: &str) -> Result<Self> {
        let mut settings = Self(HashMap::new());
        for (keyword, value) in string::parse(string)?.into_iter().rev() {
            if keyword == "requiressl" {
                settings.fill("sslmode", if value.starts_with('1') { "require" } else { "prefer" }.into(), None);
                continue;
            }
            // Anything but a word may be a piece of a password, or of a URL with another scheme.
            let is_word = keyword.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
            ensure!(is_word, "it is neither a postgresql:// URL nor key=value pairs");
            ensure!(keywords::is_known(&keyword), "there is no connection parameter \"{keyword}\"");
            settings.fill(&keyword, value, None);
        }
        if let Some(service) = settings.get("service").map(String::from).or_else(|| variable("PGSERVICE")) {
            service::find(&service)?.into_iter().for_each(|(keyword, value)| settings.fill(&keyword, value, None));
        }
        for (keyword, name) in keywords::WITH_VARIABLES {
            variable(name).into_iter().for_each(|value| settings.fill(keyword, value, Some(name)));
        }
        if variable("PGREQUIRESSL").is_some_and(|value| value.starts_with('1')) {
            settings.fill("sslmode", "require".into(), Some("PGREQUIRESSL"));
        }
        Ok(settings)
    }

    fn fill(&mut self, keyword: &str, value: String, variable: Option<&'static str>) {
        self.0.entry(keyword.into()).or_insert(Setting { value, variable });
    }

    /// An empty value asks for the default, whatever the variables say.
    pub fn get(&self, keyword: &str) -> Option<&str> {
        debug_assert!(keywords::is_known(keyword), "{keyword}");
        self.0.get(keyword).map(|setting| &*setting.value).filter(|value| !value.is_empty())
    }

    /// The keyword, or the variable that its value came from.
    pub fn name<'a>(&self, keyword: &'a str) -> &'a str {
        self.0.get(keyword).and_then(|setting| setting.variable).unwrap_or(keyword)
    }

    pub fn number<T: FromStr>(&self, keyword: &str) -> Result<Option<T>> {
        let parse = |value: &str| value.trim().parse().map_err(|_| anyhow!("\"{}\" is no number", self.name(keyword)));
        self.get(keyword).map(parse).transpose()
    }

    /// What the value means. The first of `choices` is the default.
    pub fn choice<T: Copy>(&self, keyword: &str, choices: &[(&str, T)]) -> Result<T> {
        let given = self.get(keyword).unwrap_or(choices[0].0);
        choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(given)).map(|(_, meaning)| *meaning).ok_or_else(
            || {
                let words = Vec::from_iter(choices.iter().map(|(word, _)| *word));
                anyhow!("\"{}\" must be one of: {}", self.name(keyword), words.join(", "))
            },
        )
    }
}
