//! A case is a group of rows with one status, such as the lots of an auction. This module has the settings of tracking,
//! and the functions by which SQL asks for a case's transitions.

pub mod answers;
mod labels;
pub mod pages;
mod state;
mod transition;
mod versions;
mod wordings;

use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use self::labels::Labels;
use self::state::State;
use self::transition::{Case, Day, Rows, transition};
use self::wordings::{POSTPONED, WITHDRAWN};
use crate::base::settings::{Reader, Resolved};
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::error::{Error, Result};

sql_function!("intake_resolve_labels", resolve_labels);
sql_function!("intake_transitions", transitions);

pub fn resolve(mut reader: Reader) -> Result<Resolved> {
    reader.duration("confirm_after", Duration::ZERO, Duration::from_hours(3))?;
    reader.duration("retire_after", Duration::ZERO, Duration::from_hours(30 * 24))?;
    reader.count_or("absent_percent", 1..=100, 50)?;
    reader.count_or("absent_minimum", 1..=1_000_000_000, 10)?;
    reader.text("group")?;
    reader.text_or("withdrawn_pattern", &WITHDRAWN)?;
    reader.text_or("postponed_pattern", &POSTPONED)?;
    reader.choice("corrections_hide", &[("any", ()), ("absent", ())])?;
    reader.duration("corrections_reach", Duration::ZERO, Duration::from_hours(14 * 24))?;
    reader.finish()
}

fn resolve_labels(call: &Call) -> Answer<'_> {
    let labels = Labels::read(call.json("labels").as_deref())?;
    Ok(Some(call.memory.jsonb(&json!({"labels": labels, "hidden_labels": labels.hidden_labels()}))))
}

fn parse<T: DeserializeOwned>(json: Option<&str>) -> Result<T> {
    serde_json::from_str(json.unwrap_or("[]")).map_err(|error| Error::invalid(format!("invalid evidence: {error}")))
}

/// A case's rows, and what is stored of it.
#[derive(Deserialize)]
struct Given {
    labels: Vec<Option<String>>,
    due: Option<Day>,
    stored: Option<Case>,
    hidden_row: Option<State>,
}

fn transitions(call: &Call) -> Answer<'_> {
    let (rules, evidence) = (parse(call.json("rules").as_deref())?, parse(call.json("evidence").as_deref())?);
    let decide = |Given { labels, due, stored, hidden_row }| {
        transition(stored, &Rows { labels, due, hidden_row }, evidence, &rules)
    };
    let decisions: Vec<_> = parse::<Vec<Given>>(call.json("cases").as_deref())?.into_iter().map(decide).collect();
    Ok(Some(call.memory.text(&serde_json::to_string(&decisions).expect("plain data"))))
}
