//! The pieces that the report's tables are made of.

use maud::{Markup, html};
use serde_json::Value;

use crate::base::console::{minute, plain};

/// Nothing if there are no rows. A heading that begins with `#` stands over numbers.
pub fn section(id: &str, title: &str, headings: &[&str], rows: &[Value], row: impl Fn(&Value) -> Markup) -> Markup {
    html! {
        @if !rows.is_empty() {
            section #(id) {
                h2 { (title) }
                div.scroll { table {
                    thead { tr { @for heading in headings { th.number[heading.starts_with('#')] { (heading.trim_start_matches('#')) } } } }
                    tbody { @for each in rows { (row(each)) } }
                } }
            }
        }
    }
}

pub fn badge(word: &Value) -> Markup {
    let class = match word.as_str().unwrap_or_default() {
        "" => return html! {},
        "problem" | "loss" | "failed" | "incomplete" | "abandoned" | "down" | "held" => "problem",
        "unknown" | "unconfirmed" | "timeout" | "unfinished" => "unknown",
        "reachable" | "ok" | "none" | "completed" | "done" => "good",
        _ => "notice",
    };
    html! { span.badge.(class) { (plain(word).replace('_', " ")) } }
}

pub fn grouped(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// NULL is never shown as a number, or as nothing.
pub fn number(value: &Value) -> Markup {
    html! {
        @match value.as_u64() {
            Some(number) => td.number.zero[number == 0] { (grouped(number)) },
            None => td.number { (badge(&"unknown".into())) },
        }
    }
}

pub fn time(value: &Value, otherwise: &str) -> Markup {
    html! { td.time { (minute(value).unwrap_or(otherwise.into())) } }
}

pub fn text(value: &Value) -> Markup {
    html! { td.text { (plain(value)) } }
}
