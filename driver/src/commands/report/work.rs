//! What the jobs have done, and have left to do.

use config::values::plain;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::cells::{Kind, badge, key, name, number, state, text, time, title};
use super::{plot, table};
use crate::base::console::rows;

fn plots(run: &Value) -> Markup {
    let (pages, probes) = (rows(&run["page_points"]), rows(&run["probe_points"]));
    html! { @if pages.len() + probes.len() > 1 {
        details open[run["outcome"] == "stopped"] {
            summary { "Batch size, pauses and probe latency" }
            (plot::run(pages, probes))
        }
    } }
}

fn did_nothing(run: &Value) -> bool {
    let has_no_counts = ["inserted", "updated", "deleted", "rejected"].iter().all(|count| run[count] == 0);
    let is_quiet = run["outcome"] == "completed" && run["reason"].is_null() || run["outcome"] == "deferred";
    has_no_counts && is_quiet && run["followup"] != "done"
}

pub fn runs(runs: &[Value]) -> Markup {
    let layout = |run: &Value| {
        let written: u64 = ["inserted", "updated"].iter().filter_map(|name| run[name].as_u64()).sum();
        let id = html! { (name(&plain(&run["job"]))) " " small { "#" (plain(&run["id"])) @if run["repair"] == true { " repair" } } };
        vec![
            ("", state(&run["outcome"])),
            ("Run", Kind::Title.of(id)),
            ("Started", time(&run["started_at"], "")),
            ("Took", Kind::Number.of(html! { (run["seconds"].as_f64().map(plot::seconds).unwrap_or_default()) })),
            ("Fetched", number(&run["fetched"])),
            ("Written", number(&json!(written))),
            ("Deleted", number(&run["deleted"])),
            ("Rejected", number(&run["rejected"])),
            ("Follow-up", state(if run["followup"] == "none" { &Value::Null } else { &run["followup"] })),
            ("Reason", text(&run["reason"])),
            ("", Kind::Below.of(plots(run))),
        ]
    };
    let (idle, busy): (Vec<_>, Vec<_>) = runs.iter().partition(|run| did_nothing(run));
    html! { (table::first(5, &busy, &layout)) (table::folded("that changed nothing", &idle, &layout)) }
}

pub fn backlog(jobs: &[Value]) -> Markup {
    table::first(8, &Vec::from_iter(jobs), &|job| {
        vec![
            ("Job", Kind::Title.of(name(&plain(&job["job"])))),
            ("Partitions", number(&job["partitions"])),
            ("Unfinished", number(&job["unfinished"])),
            ("Failed", number(&job["failed"])),
            ("Unsteady", number(&job["unsteady"])),
            ("Due", number(&job["due"])),
            ("To delete", number(&job["pending_deletions"])),
            ("Deferred in a row", number(&job["deferred_in_a_row"])),
            ("Follow-up", Kind::Short.of(badge(if job["followup_owed"] == true { "owed" } else { "" }))),
            ("Last complete", time(&job["last_completed_at"], "never")),
        ]
    })
}

pub fn held_deletions(held: &[Value]) -> Markup {
    table::first(5, &Vec::from_iter(held), &|row| {
        vec![
            ("", Kind::Short.of(badge(if row["released"] == true { "released" } else { "held" }))),
            ("Partition", title(row, format!("{} {}", plain(&row["partition"]), key(&row["case_key"])).trim_end())),
            ("Table", Kind::Short.of(name(&plain(&row["target"])))),
            ("Not listed", number(&row["unlisted"])),
            ("Of", number(&row["in_scope"])),
            ("Held", time(&row["held_at"], "")),
            ("Why", text(&row["reason"])),
        ]
    })
}

pub fn outbox(sinks: &[Value]) -> Markup {
    table::first(8, &Vec::from_iter(sinks), &|sink| {
        let own = html! { (name(sink["sink"].as_str().unwrap_or("(none)"))) @if sink["down"] == true { " " (badge("down")) } };
        vec![
            ("Sink", Kind::Title.of(own)),
            ("Relay", Kind::Short.of(html! { @if sink["relay"].is_null() { "none" } @else { "active" } })),
            ("Backlog", number(&sink["backlog"])),
            ("Held", number(&sink["held"])),
            ("Dead", number(&sink["dead"])),
            ("Delivered", number(&sink["delivered"])),
            ("Oldest event", time(&sink["oldest_emitted_at"], "")),
            ("Last delivery", time(&sink["last_delivered_at"], "never")),
            ("Last error", text(&sink["last_error"])),
        ]
    })
}
