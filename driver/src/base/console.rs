//! Everything that the driver prints passes through here, and has its secrets taken out.

use std::io::Write;

use comfy_table::{Table, presets};
use config::values::plain;
use secrets::excerpt;
use serde_json::Value;

#[derive(Clone, Copy)]
pub struct Console {
    pub json: bool,
}

impl Console {
    /// Prints one result, as `value` or as `text`.
    pub fn show(self, value: &Value, text: impl FnOnce() -> String) {
        self.show_hiding(&secrets::scrub, value, text);
    }

    /// Like `show`, for text from records. `hide` replaces the usual scrubbing, which could take data for a secret.
    pub fn show_hiding(self, hide: &impl Fn(&str) -> String, value: &Value, text: impl FnOnce() -> String) {
        let line = if self.json { map_strings(value, hide).to_string() } else { without_controls(&hide(&text())) };
        // A reader that has gone, such as `head`, is no reason to fail the work.
        let _ = writeln!(std::io::stdout(), "{line}");
    }
}

pub fn warn(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", printable(text));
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
