//! The first keys of a job that is made from a URL or a file.

use std::path::Path;

use regex::Regex;

use super::amendment::Amendment;
use super::reply::Format;
use super::secrecy::looks_generated;
use super::values::plain;
use crate::BadConfig;

const LONGEST_NAME: usize = 50;

pub enum Address<'a> {
    Url(&'a str),
    /// A path or a pattern, from the working directory.
    File(&'a str),
}

/// Braces in what was pasted are its own, and no variable of ours.
fn without_variables(text: &str, replacement: &str) -> String {
    Regex::new(r"(^|[^$])\{([\w.]+)\}").unwrap().replace_all(text, replacement).into()
}

/// The last word of a path, as a name that needs no quotes.
pub fn name_after(path: &str) -> String {
    let mut words = path.rsplit('/').map(|segment| segment.split('.').next().unwrap_or_default());
    let is_word = |word: &&str| word.starts_with(|c: char| c.is_ascii_alphabetic()) && !looks_generated(word);
    let word = words.find(is_word).unwrap_or("records");
    let name = word.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    name[..name.len().min(LONGEST_NAME)].trim_end_matches('_').into()
}

impl<'a> Address<'a> {
    pub fn of(text: &'a str) -> Self {
        if text.contains("://") { Self::Url(text) } else { Self::File(text) }
    }

    fn path(&self) -> Result<String, BadConfig> {
        match self {
            Self::Url(url) => url::Url::parse(url)
                .map(|url| url.path().to_owned())
                .map_err(|error| BadConfig(format!("the URL is not valid: {error}"))),
            Self::File(path) => Ok((*path).into()),
        }
    }

    pub fn name(&self) -> Result<String, BadConfig> {
        Ok(name_after(&self.path()?))
    }

    /// `directory` is where the configuration's paths begin.
    pub fn keys(&self, table: &str, directory: &Path) -> Result<Amendment, BadConfig> {
        let keys = Amendment::default().with("table", table);
        let keys = match self {
            Self::Url(url) => keys.with("request.url", without_variables(url, "$1%7B$2%7D")),
            Self::File(path) => keys.with("request.file", without_variables(&pattern(path, directory)?, "$1{{$2}}")),
        };
        // A large file can be read only as what it is, so this cannot wait for its first reply.
        let format = Format::of_name(&self.path()?).map(|format| plain(&serde_json::json!(format)));
        Ok(format.into_iter().fold(keys, |keys, format| keys.with("reply.format", format)))
    }
}

fn pattern(path: &str, directory: &Path) -> Result<String, BadConfig> {
    let pattern = if Path::new(path).is_file() { glob::Pattern::escape(path) } else { path.into() };
    if !glob::glob(&pattern).is_ok_and(|mut found| found.next().is_some()) {
        return Err(BadConfig("there is no file of that name, and a URL begins with http:// or https://".into()));
    } else if directory.as_os_str().is_empty() {
        return Ok(pattern);
    }
    let here = std::env::current_dir().map_err(|error| BadConfig(format!("cannot find {path}: {error}")))?;
    Ok(Path::new(&glob::Pattern::escape(&here.to_string_lossy())).join(pattern).to_string_lossy().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_the_last_word_of_a_path() {
        let paths = ["/v2/Line-Items/", "/orders/17.json", "exports/stock-*.csv.gz", "exports/*.csv", "/", "/주문"];
        assert_eq!(paths.map(name_after), ["line_items", "orders", "stock", "exports", "records", "records"]);
    }
}
