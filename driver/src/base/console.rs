//! Everything that the driver prints passes through here, and has its secrets taken out.

use std::io::Write;
use std::sync::OnceLock;

use comfy_table::{Table, presets};
use config::values::plain;
use secrets::excerpt;
use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub struct Console {
    pub json: bool,
}

/// Set if the output is a log, in which each entry is one line with its time.
static LOG: OnceLock<Console> = OnceLock::new();

fn entry(text: String) -> String {
    let lines = || Vec::from_iter(text.lines().map(str::trim)).join("; ");
    if LOG.get().is_some() { format!("{:.3} {}", jiff::Timestamp::now(), lines()) } else { text }
}

fn json_entry(mut value: Value) -> String {
    if let Some(members) = value.as_object_mut().filter(|_| LOG.get().is_some()) {
        members.shift_insert(0, "time".into(), json!(jiff::Timestamp::now()));
    }
    value.to_string()
}

impl Console {
    pub fn keep_log(self) {
        LOG.get_or_init(|| self);
    }

    /// Prints one result, as `value` or as `text`.
    pub fn show(self, value: &Value, text: impl FnOnce() -> String) {
        self.show_hiding(&secrets::scrub, value, text);
    }

    /// Like `show`, for text from records. `hide` replaces the usual scrubbing, which could take data for a secret.
    pub fn show_hiding(self, hide: &impl Fn(&str) -> String, value: &Value, text: impl FnOnce() -> String) {
        let line =
            if self.json { json_entry(map_strings(value, hide)) } else { entry(without_controls(&hide(&text()))) };
        // A reader that has gone, such as `head`, is no reason to fail the work.
        let _ = writeln!(std::io::stdout(), "{line}");
    }
}

pub fn warn(text: &str) {
    let (text, is_json) = (printable(text), LOG.get().is_some_and(|log| log.json));
    let _ = writeln!(std::io::stderr(), "{}", if is_json { json_entry(json!({"message": text})) } else { entry(text) });
}

/// A remote site's words must not drive the terminal.
pub fn printable(text: &str) -> String {
    without_controls(&secrets::scrub(text))
}

fn without_controls(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', " ")
}

fn map_strings(value: &Value, change: &impl Fn(&str) -> String) -> Value {
    match value {
        Value::String(text) => change(text).into(),
        Value::Array(items) => items.iter().map(|item| map_strings(item, change)).collect(),
        Value::Object(members) => members.iter().map(|(key, item)| (key.clone(), map_strings(item, change))).collect(),
        other => other.clone(),
    }
}

pub fn rows(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A timestamp from the database, to the minute.
pub fn minute(time: &Value) -> Option<String> {
    Some(time.as_str()?.get(..16)?.replace('T', " "))
}

/// The named members of each row, under their names.
pub fn table(rows: &[Value], columns: &[&str]) -> String {
    table_of(rows, columns, |text| excerpt(text, 160))
}

pub fn table_of(rows: &[Value], columns: &[&str], cell: impl Fn(&str) -> String) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(columns.iter().map(|column| column.replace('_', " ").to_uppercase()));
    for row in rows {
        table.add_row(columns.iter().map(|column| cell(&plain(&row[column]))));
    }
    table.trim_fmt()
}
