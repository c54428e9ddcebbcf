//! Cases: their settings, and the way from SQL to their transitions.

mod labels;
pub mod pages;
mod transition;

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::json;

use self::labels::Labels;
use self::transition::{Case, Day, Rows, transition};
use crate::base::error::{Error, Result};
use crate::base::settings::{Reader, Resolved};
use crate::pg::call::{Answer, Call, sql_function};

sql_function!("intake_resolve_labels", resolve_labels);
sql_function!("intake_transitions", transitions);

pub fn resolve(mut reader: Reader) -> Result<Resolved> {
    reader.duration("confirm_after", Duration::ZERO, Duration::from_hours(3))?;
    reader.duration("retire_after", Duration::ZERO, Duration::from_hours(30 * 24))?;
    reader.count_or("absent_percent", 1..=100, 50)?;
    reader.count_or("absent_minimum", 1..=1_000_000_000, 10)?;
    reader.text("group")?;
    reader.text_or("withdrawn_pattern", "취하|취소|기각|withdraw|cancel")?;
    reader.text_or("postponed_pattern", r"변경|연기|추후\s*지정|postpone|adjourn")?;
    reader.finish()
}

fn resolve_labels(call: &Call) -> Answer<'_> {
    let labels = Labels::read(call.json(0).as_deref())?;
    Ok(Some(call.memory.jsonb(&json!({"labels": labels, "hidden_labels": labels.hidden_labels()}))))
}

fn parse<T: DeserializeOwned>(json: Option<&str>) -> Result<T> {
    serde_json::from_str(json.unwrap_or("[]")).map_err(|error| Error::invalid(format!("invalid evidence: {error}")))
}

fn transitions(call: &Call) -> Answer<'_> {
    type Given = (Vec<Option<String>>, Option<Day>, Option<Case>);
    let (rules, evidence) = (parse(call.json(0).as_deref())?, parse(call.json(1).as_deref())?);
    let decide = |(labels, due, stored): Given| transition(stored, &Rows { labels, due }, evidence, &rules);
    let decisions: Vec<_> = parse::<Vec<Given>>(call.json(2).as_deref())?.into_iter().map(decide).collect();
    Ok(Some(call.memory.text(&serde_json::to_string(&decisions).expect("plain data"))))
}
