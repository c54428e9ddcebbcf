//! Keys to set in a job, as `preview` suggests them.

use std::io::{ErrorKind, Write};

use toml::{Table, Value};

use super::Config;
use super::file::File;
use crate::BadConfig;

#[derive(Clone, Default)]
pub struct Amendment(Vec<(String, Value)>);

impl Amendment {
    /// `key` has dots between its steps. A later value takes the place of an earlier one.
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.0.retain(|(earlier, _)| earlier != key);
        self.0.push((key.into(), value.into()));
        self
    }

    pub fn and(self, more: &Self) -> Self {
        more.0.iter().fold(self, |all, (key, value)| all.with(key, value.clone()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// As they would stand under `[jobs.X]`.
    pub fn lines(&self) -> Vec<String> {
        let line = |(key, value): &(String, Value)| {
            // JSON's spelling of a string is TOML's too, and keeps to one line.
            let value = value.as_str().map_or(value.to_string(), |text| serde_json::json!(text).to_string());
            format!("{} = {value}", key.split('.').map(spell).collect::<Vec<_>>().join("."))
        };
        self.0.iter().map(line).collect()
    }

    /// As those of a new job, under its heading.
    pub fn section(&self, job: &str) -> Vec<String> {
        [vec![format!("[jobs.{}]", spell(job))], self.lines()].concat()
    }
}

fn spell(step: &str) -> String {
    let is_bare = !step.is_empty() && step.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if is_bare { step.to_owned() } else { serde_json::json!(step).to_string() }
}

fn set(table: &mut Table, steps: &[&str], value: Value) {
    let [step, rest @ ..] = steps else { return };
    if rest.is_empty() {
        table.insert((*step).into(), value);
    } else if let Value::Table(inner) = table.entry(*step).or_insert_with(|| Table::new().into()) {
        set(inner, rest, value);
    }
}

impl Config {
    /// The configuration as it would be with those keys written into the job, which need not exist yet.
    pub fn amended(&self, job: &str, amendment: &Amendment) -> Result<Self, BadConfig> {
        let mut document: Table = self.file.parse()?;
        for (key, value) in &amendment.0 {
            set(&mut document, &["jobs", job].into_iter().chain(key.split('.')).collect::<Vec<_>>(), value.clone());
        }
        Self::of(File { path: self.file.path.clone(), text: document.to_string() })
    }

    /// Writes a new job at the end of the file, and leaves every earlier byte as it is.
    pub fn append_job(&self, job: &str, keys: &Amendment) -> Result<(), BadConfig> {
        let path = &self.file.path;
        let failed = |error: std::io::Error| BadConfig(format!("cannot add the job to {}: {error}", path.display()));
        // It may have been edited while the source was read.
        let text = match std::fs::read_to_string(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            read => read.map_err(failed)?,
        };
        let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
        let gap = if text.is_empty() {
            0
        } else if text.ends_with('\n') {
            1
        } else {
            2
        };
        let added = line_end.repeat(gap) + &keys.section(job).join(line_end) + line_end;
        let whole = format!("{}{added}", text.trim_start_matches('\u{FEFF}'));
        Self::of(File { path: path.clone(), text: whole }).map_err(|BadConfig(problem)| {
            BadConfig(format!("the job cannot be added to the file as it is: {problem}"))
        })?;
        let file = std::fs::OpenOptions::new().create(true).append(true).open(path);
        file.and_then(|mut file| file.write_all(added.as_bytes())).map_err(failed)
    }
}
