//! What is lost, and what is not known.

use std::collections::BTreeMap;

use config::values::plain;
use maud::{Markup, html};
use serde_json::Value;

use super::cells::{Kind, badge, detail_with_link, grouped, key, name, number, state, text, time, title};
use super::table;
use crate::base::console::{minute, rows};

fn lost_keys(failure: &Value) -> Markup {
    let keys = rows(&failure["keys"]);
    let lost: u64 = ["missing", "unpublished"].iter().filter_map(|count| failure[count].as_u64()).sum();
    let more = lost.saturating_sub(keys.len() as u64);
    html! { @if !keys.is_empty() {
        details.keys open[keys.len() <= 3] {
            summary { "The keys" }
            @for lost in keys { code { (name(&key(&lost["key"]))) @if lost["loss"] != "missing" { " (unpublished)" } } " " }
            @if more > 0 { small { "and " (grouped(more)) " more, in the view intake.lost_keys" } }
        }
    } }
}

pub fn failures(failures: &[Value]) -> Markup {
    let layout = |row: &Value| {
        let kind = html! { (name(row["kind"].as_str().unwrap_or("none"))) @if !row["resolved_at"].is_null() { " " small { "resolved" } } };
        vec![
            ("", state(&row["impact"])),
            ("Partition", title(row, &plain(&row["partition"]))),
            ("Missing", number(&row["missing"])),
            ("Unpublished", number(&row["unpublished"])),
            ("Audited", time(&row["audited_at"], "never")),
            ("Failure", Kind::Short.of(kind)),
            ("Failed", time(&row["failed_at"], "")),
            ("Detail", Kind::Text.of(detail_with_link(row))),
            ("", Kind::Below.of(lost_keys(row))),
        ]
    };
    let those = |wanted: fn(&&Value) -> bool| Vec::from_iter(failures.iter().filter(wanted));
    let open = those(|row| row["impact"] == "loss" || row["impact"] == "unknown" && row["resolved_at"].is_null());
    let resolved = those(|row| row["impact"] == "unknown" && !row["resolved_at"].is_null());
    html! {
        (table::first(8, &open, &layout))
        (table::folded("that a retry resolved, with no audit since", &resolved, &layout))
        (table::folded("that lost nothing", &those(|row| row["impact"] == "none"), &layout))
        (table::left_out(failures, "intake.failures"))
    }
}

pub fn audits(jobs: &[Value], gaps: &[Value]) -> Markup {
    let of_job = |job: &Value| {
        let mut gaps = BTreeMap::<String, u64>::new();
        rows(&job["gaps"]).iter().for_each(|gap| *gaps.entry(plain(gap)).or_default() += 1);
        let gaps: Vec<_> = gaps.into_iter().map(|(gap, count)| format!("{gap}: {}", grouped(count))).collect();
        vec![
            ("Job", Kind::Title.of(name(&plain(&job["job"])))),
            ("Partitions", number(&job["partitions"])),
            ("With a current audit", number(&job["audited"])),
            ("Missing in those", number(&job["missing"])),
            ("Unpublished in those", number(&job["unpublished"])),
            ("Oldest audit", time(&job["oldest"], "")),
            ("Gaps", text(&gaps.join(", ").into())),
        ]
    };
    let of_partition = |row: &Value| {
        vec![
            ("", Kind::Short.of(badge(row["gap"].as_str().unwrap_or("in doubt")))),
            ("Partition", title(row, &plain(&row["partition"]))),
            ("Last audit", time(&row["audited_at"], "never")),
            ("Detail", Kind::Text.of(detail_with_link(row))),
        ]
    };
    html! {
        (table::first(8, &Vec::from_iter(jobs), &of_job))
        (table::part("Audits that do not hold", gaps, "intake.coverage", &of_partition))
    }
}

pub fn sites(sites: &[Value]) -> Markup {
    let layout = |site: &Value| {
        let routes = site["routes"].as_object().into_iter().flatten();
        let routes =
            html! { @for (route, result) in routes { span.route { (route) " " (badge(&plain(result))) } " " } };
        let confirmed = html! { span.time {
            (site["last_confirmed"].as_str().unwrap_or("never")) " " (minute(&site["last_confirmed_at"]).unwrap_or_default())
        } };
        vec![
            ("", state(&site["status"])),
            ("Site", Kind::Title.of(name(&plain(&site["site"])))),
            ("Routes", Kind::Short.of(routes)),
            ("Checked", time(&site["checked_at"], "")),
            ("Last confirmed", Kind::Short.of(confirmed)),
            ("Detail", text(&site["detail"])),
        ]
    };
    let (reachable, others): (Vec<_>, Vec<_>) = sites.iter().partition(|site| site["status"] == "reachable");
    html! { (table::first(5, &others, &layout)) (table::folded("reachable", &reachable, &layout)) }
}

pub fn figures(figures: &[Value]) -> Markup {
    let layout = |row: &Value| {
        let label = match row["figure"].as_str() {
            Some("timeouts_confirmed") => "Timeouts later confirmed as problems".into(),
            Some("failures_unaudited") => "Failures with no audit".into(),
            _ => format!("Failures of kind “{}” with loss", plain(&row["kind"])),
        };
        let share = row["share"].as_f64().map(|share| html! { (format!("{:.0}%", share * 100.0)) });
        let part = if share.is_some() { &row["part"] } else { &Value::Null };
        vec![
            ("", Kind::Title.of(html! { (label) })),
            ("Share", Kind::Number.of(share.unwrap_or(badge("unknown")))),
            ("Count", number(part)),
            ("Of", number(&row["whole"])),
            ("Not known yet", number(&row["unknown"])),
        ]
    };
    table::all(&Vec::from_iter(figures.iter().filter(|row| row["whole"] != 0 || row["unknown"] != 0)), &layout)
}
