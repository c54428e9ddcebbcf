//! Keys to set in a job, as `preview` suggests them.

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
        let is_bare = |step: &str| step.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        let spell = |step: &str| if is_bare(step) { step.to_owned() } else { Value::from(step).to_string() };
        let line = |(key, value): &(String, Value)| {
            // JSON's spelling of a string is TOML's too, and keeps to one line.
            let value = value.as_str().map_or(value.to_string(), |text| serde_json::json!(text).to_string());
            format!("{} = {value}", key.split('.').map(spell).collect::<Vec<_>>().join("."))
        };
        self.0.iter().map(line).collect()
    }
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
}
