//! The corrections in a reply: for each, its cases, its text and its date.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::base::console::{excerpt, plain};
use crate::config::cases::{Corrections, KeyPart};
use crate::config::template::{Place, Variables};

pub struct Correction {
    pub case_key: Vec<String>,
    pub text: String,
    pub date: jiff::civil::Date,
}

fn field(record: &Value, name: &str) -> String {
    let value = if name.starts_with('/') { record.pointer(name) } else { record.get(name) };
    value.map(plain).unwrap_or_default().replace('\0', "\u{FFFD}").trim().into()
}

fn date(text: &str) -> Option<jiff::civil::Date> {
    let date = year_first::read(text)?;
    jiff::civil::Date::new(date.year, date.month, date.day).ok()
}

/// A field that the pattern does not match is passed on whole, so that the database lists it as an unknown case.
fn values(part: &KeyPart, record: &Value, variables: &Variables) -> Result<Vec<String>> {
    Ok(match part {
        KeyPart::Value(template) => {
            vec![template.render(variables, Place::Value)?.context("a variable of corrections.case has no value")?]
        }
        KeyPart::Field(name, pattern) => {
            let text = field(record, name);
            let matches = pattern.iter().flat_map(|pattern| pattern.captures_iter(&text));
            let found: Vec<String> =
                matches.map(|found| found.get(1).unwrap_or(found.get_match()).as_str().into()).collect();
            if found.is_empty() { vec![text] } else { found }
        }
    })
}

/// Each field that the corrections are read from, and whether any of the records has it.
pub fn fields_found<'a>(config: &'a Corrections, records: &[Value]) -> Vec<(&'a str, bool)> {
    let parts =
        config.case.values().filter_map(|part| if let KeyPart::Field(name, _) = part { Some(name) } else { None });
    let is_found = |name: &str| records.iter().any(|record| !field(record, name).is_empty());
    parts.chain([&config.text]).filter(|_| !records.is_empty()).map(|name| (&**name, is_found(name))).collect()
}

pub fn read(config: &Corrections, records: &[Value], variables: &Variables) -> Result<Vec<Correction>> {
    let mut corrections = Vec::new();
    for record in records {
        let (text, spelled) = (field(record, &config.text), field(record, &config.date));
        let date = date(&spelled).with_context(|| {
            format!("a correction's {} is not a year-first date: \"{}\"", config.date, excerpt(&spelled, 40))
        })?;
        let parts = config.case.values().map(|part| values(part, record, variables)).collect::<Result<Vec<_>>>()?;
        let count = parts.iter().map(Vec::len).max().unwrap_or(0);
        anyhow::ensure!(
            parts.iter().all(|part| [1, count].contains(&part.len())),
            "the parts of a correction's cases do not pair up"
        );
        let key = |index: usize| parts.iter().map(|part| part[index % part.len()].clone()).collect();
        corrections.extend((0..count).map(|index| Correction { case_key: key(index), text: text.clone(), date }));
    }
    Ok(corrections)
}
