//! The first screen: how much is covered, and what needs action.

use config::values::plain;
use maud::{Markup, Render, html};
use serde_json::Value;

use super::cells::{Kind, grouped, name, state, text};
use super::table;
use crate::base::console::rows;

fn tile(class: &str, target: &str, figure: impl Render, label: &str) -> Markup {
    html! { a.tile.(class) href={ "#" (target) } { b { (figure) } (label) } }
}

fn count_tile(class: &str, target: &str, count: u64, label: &str) -> Markup {
    tile(if count == 0 { "" } else { class }, target, grouped(count), label)
}

/// Loss is known only of the partitions that have a current audit.
fn loss_tile(loss: &Value) -> Markup {
    let [audited, partitions] = ["audited", "partitions"].map(|name| loss[name].as_u64().unwrap_or(0));
    let cover = format!("in {} of {}", grouped(audited), grouped(partitions));
    let (class, target) = match loss["lost"].as_u64() {
        None => return tile("unknown", "coverage", "unknown", "records lost: no current audit"),
        Some(0) if audited < partitions => ("unknown", "coverage"),
        Some(0) => ("good", "coverage"),
        Some(_) => ("problem", "failures"),
    };
    let lost = grouped(loss["lost"].as_u64().unwrap_or(0));
    tile(class, target, html! { (lost) " " small { (cover) } }, "records lost, in the partitions audited")
}

pub fn tiles(report: &Value) -> Markup {
    let count = |list: &str, column: &str, value: &str| {
        rows(&report[list]).iter().filter(|row| row[column] == value).count() as u64
    };
    let share = |list: &str, column: &str, value: &str, target: &str, label: &str| {
        let (part, whole) = (count(list, column, value), rows(&report[list]).len() as u64);
        let figure = format!("{} of {}", grouped(part), grouped(whole));
        html! { @if whole > 0 { (tile(if part == whole { "good" } else { "" }, target, figure, label)) } }
    };
    let unknown_failures = report["unknown"][0]["failures"].as_u64().unwrap_or(0);
    html! {
        div.tiles {
            (count_tile("problem", "alerts", count("alerts", "severity", "problem"), "problems"))
            (loss_tile(&report["loss"][0]))
            @if unknown_failures > 0 { (count_tile("unknown", "failures", unknown_failures, "failures of unknown impact")) }
            (share("jobs", "last_outcome", "completed", "backlog", "jobs completed their last run"))
            (share("sites", "status", "reachable", "sites", "sites reachable"))
            @if !rows(&report["cases"]).is_empty() {
                (count_tile("notice", "cases", report["hidden"][0]["total"].as_u64().unwrap_or(0), "cases or rows hidden in 7 days"))
            }
        }
    }
}

pub fn alerts(alerts: &[Value]) -> Markup {
    let layout = |alert: &Value| {
        let subject = html! { small { (plain(&alert["subject"])) } " " (name(&plain(&alert["name"]))) };
        vec![("", state(&alert["severity"])), ("", Kind::Title.of(subject)), ("", text(&alert["message"]))]
    };
    let (notices, serious): (Vec<_>, Vec<_>) = alerts.iter().partition(|alert| alert["severity"] == "notice");
    html! {
        @if serious.is_empty() { p.note { "Nothing that is watched needs action." } }
        (table::first(8, &serious, &layout))
        (table::folded("notice(s)", &notices, &layout))
    }
}
