//! The corrections in a reply: for each, its cases and rows, its text and its date.

use anyhow::{Context, Result};
use config::cases::{Corrections, KeyPart};
use config::template::{Place, Variables};
use config::values::plain;
use indexmap::IndexMap;
use secrets::excerpt;
use serde::Serialize;
use serde_json::Value;

/// As `intake.apply_page` takes it.
#[derive(Serialize)]
pub struct Correction {
    case_key: Vec<String>,
    /// `None` for the whole case.
    case_row: Option<Value>,
    correction: String,
    published_on: jiff::civil::Date,
}

fn member<'a>(record: &'a Value, name: &str) -> Option<&'a Value> {
    if name.starts_with('/') { record.pointer(name) } else { record.get(name) }
}

fn field(record: &Value, name: &str) -> String {
    member(record, name).map(plain).unwrap_or_default().replace('\0', "\u{FFFD}").trim().into()
}

fn date(text: &str) -> Option<jiff::civil::Date> {
    let date = year_first::read(text)?;
    jiff::civil::Date::new(date.year, date.month, date.day).ok()
}

/// A field that the pattern does not match is passed on whole, so that the database lists it as an unknown case.
fn values(part: &KeyPart, record: &Value, variables: &Variables) -> Result<Vec<String>> {
    Ok(match part {
        KeyPart::Value(template) => {
            vec![template.render(variables, Place::Value)?.context("a variable of corrections has no value")?]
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
pub fn fields_found(config: &Corrections, records: &[Value]) -> Vec<(String, bool)> {
    let is_filled = |name: &String| records.iter().any(|record| !field(record, name).is_empty());
    let name_of = |part: &KeyPart| if let KeyPart::Field(name, _) = part { Some(name.clone()) } else { None };
    let of_case = config.case.values().filter_map(name_of).map(|name| (name.clone(), is_filled(&name)));
    let text = (config.text.0.join(" or "), config.text.0.iter().any(is_filled));
    of_case.chain([text]).filter(|_| !records.is_empty()).collect()
}

/// The values of the columns, for each case or row that the record names.
fn keys(columns: &IndexMap<String, KeyPart>, record: &Value, variables: &Variables) -> Result<Vec<Vec<String>>> {
    let parts = columns.values().map(|part| values(part, record, variables)).collect::<Result<Vec<_>>>()?;
    let count = parts.iter().map(Vec::len).max().unwrap_or(0);
    anyhow::ensure!(
        parts.iter().all(|part| [1, count].contains(&part.len())),
        "the parts of a correction's cases do not pair up"
    );
    Ok((0..count).map(|index| parts.iter().map(|part| part[index % part.len()].clone()).collect()).collect())
}

fn rows(config: &Corrections, record: &Value, variables: &Variables) -> Result<Vec<Option<Value>>> {
    // Only a field that is there and empty speaks of the whole case.
    for part in config.row.values() {
        if let KeyPart::Field(name, _) = part {
            let advice = "correct corrections.row, or leave it out if every correction is about a whole case";
            anyhow::ensure!(member(record, name).is_some(), "a correction has no field \"{name}\"; {advice}");
        }
    }
    let named = |values: Vec<String>| {
        let members = config.row.keys().zip(values).filter(|(_, value)| !value.is_empty());
        let members: serde_json::Map<_, _> = members.map(|(column, value)| (column.clone(), value.into())).collect();
        (!members.is_empty()).then(|| members.into())
    };
    Ok(if config.row.is_empty() {
        vec![None]
    } else {
        keys(&config.row, record, variables)?.into_iter().map(named).collect()
    })
}

pub fn read(config: &Corrections, records: &[Value], variables: &Variables) -> Result<Vec<Correction>> {
    let mut corrections = Vec::new();
    for record in records {
        let text =
            config.text.0.iter().map(|name| field(record, name)).find(|text| !text.is_empty()).unwrap_or_default();
        let spelled = field(record, &config.date);
        let date = date(&spelled).with_context(|| {
            format!("a correction's {} is not a year-first date: \"{}\"", config.date, excerpt(&spelled, 40))
        })?;
        let rows = rows(config, record, variables)?;
        for case_key in keys(&config.case, record, variables)? {
            let of_row = |row: &Option<Value>| Correction {
                case_key: case_key.clone(),
                case_row: row.clone(),
                correction: text.clone(),
                published_on: date,
            };
            corrections.extend(rows.iter().map(of_row));
        }
    }
    Ok(corrections)
}
