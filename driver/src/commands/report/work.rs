//! What the jobs have done, and have left to do.

use maud::{Markup, html};
use serde_json::{Value, json};

use super::cells::{badge, number, section, text, time};
use super::plot;
use crate::base::console::{plain, rows};

pub fn runs(runs: &[Value]) -> Markup {
    let headings =
        ["Outcome", "Run", "Started", "#Took", "#Fetched", "#Written", "#Deleted", "#Rejected", "Follow-up", "Reason"];
    section("runs", "Runs", &headings, runs, |run| {
        let written: u64 = ["inserted", "updated"].iter().filter_map(|name| run[name].as_u64()).sum();
        let (pages, probes) = (rows(&run["page_points"]), rows(&run["probe_points"]));
        html! {
            tr {
                td { (badge(&run["outcome"])) }
                th { (plain(&run["job"])) " " small { "#" (plain(&run["id"])) @if run["repair"] == true { " repair" } } }
                (time(&run["started_at"], ""))
                td.number { (run["seconds"].as_f64().map(plot::seconds).unwrap_or_default()) }
                (number(&run["fetched"])) (number(&json!(written))) (number(&run["deleted"])) (number(&run["rejected"]))
                td { @if run["followup"] != "none" { (badge(&run["followup"])) } }
                (text(&run["reason"]))
            }
            @if pages.len() + probes.len() > 1 {
                tr.plots { td colspan=(headings.len()) {
                    details open[run["age"] == 1 || run["outcome"] == "stopped"] {
                        summary { "Batch size, pauses and probe latency" }
                        (plot::run(pages, probes))
                    }
                } }
            }
        }
    })
}

pub fn backlog(jobs: &[Value]) -> Markup {
    let headings = [
        "Job",
        "#Partitions",
        "#Unfinished",
        "#Failed",
        "#Unsteady",
        "#Due",
        "#To delete",
        "#Deferred in a row",
        "Follow-up",
        "Last complete",
    ];
    section("backlog", "Backlog", &headings, jobs, |job| {
        html! { tr {
            th { (plain(&job["job"])) }
            @for name in ["partitions", "unfinished", "failed", "unsteady", "due", "pending_deletions", "deferred_in_a_row"] { (number(&job[name])) }
            td { @if job["followup_owed"] == true { (badge(&"owed".into())) } }
            (time(&job["last_completed_at"], "never"))
        } }
    })
}

pub fn held_deletions(held: &[Value]) -> Markup {
    section("held", "Held deletions", &["", "Partition", "Table", "#Not listed", "#Of", "Held", "Why"], held, |row| {
        let case: Vec<_> = rows(&row["case_key"]).iter().map(plain).collect();
        html! { tr {
            td { (badge(&json!(if row["released"] == true { "released" } else { "held" }))) }
            th { small { (plain(&row["job"])) } " " (plain(&row["partition"])) " " (case.join("/")) }
            td { (plain(&row["target"])) }
            (number(&row["unlisted"])) (number(&row["in_scope"])) (time(&row["held_at"], "")) (text(&row["reason"]))
        } }
    })
}

pub fn cases(jobs: &[Value]) -> Markup {
    let headings =
        ["Job", "#Held back", "#Active", "#Suspected", "#Vanished", "#Withdrawn", "#Postponed", "#Retired", "#Sold"];
    section("cases", "Cases", &headings, jobs, |job| {
        html! { tr {
            th { (plain(&job["job"])) }
            (number(&job["held"]))
            @for state in &headings[2..] { (number(job["states"].get(state[1..].to_lowercase()).unwrap_or(&json!(0)))) }
        } }
    })
}

pub fn outbox(sinks: &[Value]) -> Markup {
    let headings =
        ["Sink", "Relay", "#Backlog", "#Held", "#Dead", "#Delivered", "Oldest event", "Last delivery", "Last error"];
    section("outbox", "Outbox", &headings, sinks, |sink| {
        html! { tr {
            th { (sink["sink"].as_str().unwrap_or("(none)")) @if sink["down"] == true { " " (badge(&"down".into())) } }
            td { @if sink["relay"].is_null() { "none" } @else { "active" } }
            @for name in ["backlog", "held", "dead", "delivered"] { (number(&sink[name])) }
            (time(&sink["oldest_emitted_at"], "")) (time(&sink["last_delivered_at"], "never")) (text(&sink["last_error"]))
        } }
    })
}
