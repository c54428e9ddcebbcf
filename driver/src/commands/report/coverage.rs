//! What is lost, and what is not known.

use maud::{Markup, html};
use serde_json::Value;

use super::cells::{badge, number, section, text, time};
use crate::base::console::{minute, plain};

pub fn failures(failures: &[Value]) -> Markup {
    let headings = ["Impact", "Partition", "#Missing", "#Unpublished", "Audited", "Failure", "Failed", "Detail"];
    let total = failures.first().and_then(|first| first["total"].as_u64()).unwrap_or(0) as usize;
    html! {
        (section("failures", "Failures and loss", &headings, failures, |row| {
            // The counts of an audit that is older than the failure say nothing about it.
            let count = |name: &str| number(if row["impact"] == "unknown" { &Value::Null } else { &row[name] });
            html! { tr {
                td { (badge(&row["impact"])) }
                th { small { (plain(&row["job"])) } " " (plain(&row["partition"])) }
                (count("missing")) (count("unpublished")) (time(&row["audited_at"], "never"))
                td { (row["kind"].as_str().unwrap_or("no failure")) @if !row["resolved_at"].is_null() { " " small { "resolved" } } }
                (time(&row["failed_at"], "")) (text(&row["detail"]))
            } }
        }))
        @if total > failures.len() { p.note { "And " (total - failures.len()) " more, in the view intake.failures." } }
    }
}

pub fn sites(sites: &[Value]) -> Markup {
    let headings = ["Status", "Site", "Routes", "Checked", "Last confirmed", "Detail"];
    let row = |site: &Value| {
        html! { tr {
            td { (badge(&site["status"])) }
            th { (plain(&site["site"])) }
            td { @for (route, result) in site["routes"].as_object().into_iter().flatten() { span.route { (route) " " (badge(result)) } } }
            (time(&site["checked_at"], ""))
            td.time { (site["last_confirmed"].as_str().unwrap_or("never")) " " (minute(&site["last_confirmed_at"]).unwrap_or_default()) }
            (text(&site["detail"]))
        } }
    };
    let (others, reachable) = sites.split_at(sites.partition_point(|site| site["status"] != "reachable"));
    html! {
        @if reachable.len() <= 10 {
            (section("sites", "Sites", &headings, sites, row))
        } @else {
            (section("sites", "Sites", &headings, others, row))
            details { summary { (reachable.len()) " reachable sites" } (section("reachable", "Reachable sites", &headings, reachable, row)) }
        }
    }
}

pub fn figures(figures: &[Value]) -> Markup {
    section("figures", "The last seven days", &["", "#Share", "#Count", "#Of", "#Not known yet"], figures, |row| {
        let label = match row["figure"].as_str() {
            Some("timeouts_confirmed") => "Timeouts later confirmed as problems".into(),
            Some("failures_unaudited") => "Failures with no audit".into(),
            _ => format!("Failures of kind “{}” with loss", plain(&row["kind"])),
        };
        html! { tr {
            th { (label) }
            @match row["share"].as_f64() {
                Some(share) => td.number { (format!("{:.0}%", share * 100.0)) },
                None if row["unknown"] == 0 => td.number.zero { "nothing to count" },
                None => (number(&Value::Null)),
            }
            (number(&row["part"])) (number(&row["whole"])) (number(&row["unknown"]))
        } }
    })
}
