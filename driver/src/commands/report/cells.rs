//! The pieces that the report's tables are made of.

use config::values::plain;
use maud::{Markup, html};
use serde_json::Value;

use crate::base::console::{minute, rows};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// What the row is about.
    Title,
    Short,
    Number,
    /// It takes the room that is left.
    Text,
    /// It has a line of its own under the row.
    Below,
}

pub struct Cell {
    pub kind: Kind,
    pub content: Markup,
}

impl Kind {
    pub fn of(self, content: Markup) -> Cell {
        Cell { kind: self, content }
    }
}

pub fn badge(word: &str) -> Markup {
    let class = match word {
        "" => return html! {},
        "problem" | "loss" | "failed" | "incomplete" | "abandoned" | "down" | "held" => "problem",
        "unknown" | "unconfirmed" | "timeout" | "unfinished" => "unknown",
        "audit failed" | "crawl failed" | "lapsed" | "partial" => "unknown",
        "reachable" | "ok" | "none" | "completed" | "done" => "good",
        _ => "notice",
    };
    html! { span.badge.(class) { (word.replace('_', " ")) } }
}

pub fn state(word: &Value) -> Cell {
    Kind::Short.of(badge(&plain(word)))
}

pub fn grouped(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// NULL is never shown as a number, or as nothing.
pub fn number(value: &Value) -> Cell {
    Kind::Number
        .of(value.as_u64().map_or(badge("unknown"), |number| html! { span.zero[number == 0] { (grouped(number)) } }))
}

pub fn time(value: &Value, otherwise: &str) -> Cell {
    let shown = minute(value).unwrap_or(otherwise.into());
    Kind::Short.of(html! { @if !shown.is_empty() { span.time { (shown) } } })
}

/// Lines break between its words, and not at a hyphen or a syllable within one.
pub fn name(name: &str) -> Markup {
    html! { @for word in name.split_inclusive(' ') { span.name { (word.trim_end()) } @if word.ends_with(' ') { " " } } }
}

/// With the job that it belongs to in front.
pub fn title(row: &Value, own: &str) -> Cell {
    Kind::Title.of(html! { small { (name(&plain(&row["job"]))) } " " (name(own)) })
}

pub fn text(value: &Value) -> Cell {
    Kind::Text.of(html! { (plain(value)) })
}

/// A row's `detail`, and a link to its `url`. Only HTTP is linked, since any role that may report a failure can have
/// written the URL.
pub fn detail_with_link(row: &Value) -> Markup {
    let is_page = |url: &&str| ["http://", "https://"].iter().any(|start| url.to_lowercase().starts_with(start));
    html! {
        (plain(&row["detail"]))
        @if let Some(url) = row["url"].as_str().filter(is_page) { " " a.name href=(url) rel="noreferrer" { "open the page" } }
    }
}

/// The values of an array, or the members of an object.
pub fn key(key: &Value) -> String {
    let members = key.as_object().into_iter().flatten().map(|(column, value)| format!("{column}={}", plain(value)));
    rows(key).iter().map(plain).chain(members).collect::<Vec<_>>().join(" ")
}
