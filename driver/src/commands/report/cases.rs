//! The cases by group, those that were lately hidden, and the corrections that did nothing.

use config::values::plain;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::cells::{Cell, Kind, key, number, state, text, time, title};
use super::table;
use crate::base::console::rows;

const STATES: [&str; 7] = ["Active", "Suspected", "Vanished", "Withdrawn", "Postponed", "Retired", "Sold"];

fn case_title(row: &Value) -> Cell {
    title(row, format!("{} {}", key(&row["case_key"]), key(&row["case_row"])).trim_end())
}

fn group(group: &Value) -> Vec<(&'static str, Cell)> {
    let count = |state: &str| number(group["states"].get(state.to_lowercase()).unwrap_or(&json!(0)));
    let name = group["case_group"].as_str().unwrap_or("all groups");
    let first = [("Group", title(group, name)), ("Held back", number(&group["held"]))];
    first.into_iter().chain(STATES.map(|state| (state, count(state)))).collect()
}

fn hidden(row: &Value) -> Vec<(&'static str, Cell)> {
    let why = match row["evidence"].as_str().unwrap_or_default() {
        "absent" => "absent twice".into(),
        "released" => "absent twice, and released".into(),
        "overdue" => "no news since its due date".into(),
        "label" => "its rows came with that label".into(),
        _ => format!("correction: {}", plain(&row["detail"])),
    };
    vec![
        ("", state(&row["state"])),
        ("Case", case_title(row)),
        ("Hidden", time(&row["hidden_at"], "")),
        ("Why", text(&why.into())),
        ("", Kind::Below.of(html! { code.call { (plain(&row["restore"])) } })),
    ]
}

fn unmatched(row: &Value) -> Vec<(&'static str, Cell)> {
    vec![
        ("", state(&row["effect"])),
        ("Case", case_title(row)),
        ("Published", Kind::Short.of(html! { span.time { (plain(&row["published_on"])) } })),
        ("Text", text(&row["correction"])),
    ]
}

pub fn cases(report: &Value) -> Markup {
    let groups = rows(&report["cases"]);
    let is_notable = |row: &&Value| row["case_group"].is_null() || row["held"] != 0 || row["lately"] != 0;
    let (notable, quiet): (Vec<_>, Vec<_>) = groups.iter().partition(is_notable);
    html! {
        (table::first(7, &notable, &group))
        (table::folded("group(s) with nothing suspected or hidden in 7 days", &quiet, &group))
        (table::left_out(groups, "intake.cases"))
        (table::part("Hidden in the last 7 days", rows(&report["hidden"]), "intake.hidden_cases", &hidden))
        (table::part("Corrections that matched nothing", rows(&report["unmatched"]), "intake.corrections", &unmatched))
    }
}
