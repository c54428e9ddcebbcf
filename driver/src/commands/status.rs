//! `pg-intake status`.

use anyhow::Result;
use config::Config;
use serde_json::Value;

use crate::base::console::{Console, minute, rows, table};
use crate::base::exit::Exit;
use crate::database::Database;

/// The most rows shown of each table, to keep the status to about one screen.
const MOST_ROWS: usize = 12;

pub async fn command(config: &Config, check: bool, console: Console) -> Result<Exit> {
    let status = Database::connect(config).await?.status().await?;
    console.show(&status, || describe(&status));
    let is_serious = |alert: &Value| alert["severity"] != "notice";
    Ok(if check && rows(&status["alerts"]).iter().any(is_serious) { Exit::Failed } else { Exit::Completed })
}

fn first_rows(rows: &[Value], columns: &[&str]) -> String {
    let shown = table(&rows[..rows.len().min(MOST_ROWS)], columns);
    match rows.len().saturating_sub(MOST_ROWS) {
        0 => shown,
        more => format!("{shown}\n and {more} more; see --json or `pg-intake report`"),
    }
}

fn describe_loss(loss: &Value) -> String {
    let (partitions, audited) = (&loss["partitions"], &loss["audited"]);
    match loss["lost"].as_u64() {
        Some(lost) => format!(" records lost: {lost} in {audited} of {partitions} partitions"),
        None => format!(" records lost: unknown, as none of {partitions} partition(s) has a current audit"),
    }
}

fn describe(status: &Value) -> String {
    let (alerts, mut jobs, sites) = (rows(&status["alerts"]), rows(&status["jobs"]).to_vec(), rows(&status["sites"]));
    let mut parts = Vec::new();
    if !alerts.is_empty() {
        parts.push(first_rows(alerts, &["severity", "subject", "name", "message"]));
    }
    for job in &mut jobs {
        job["last_completed"] = minute(&job["last_completed_at"]).unwrap_or("never".into()).into();
        job["followup"] = if job["followup_owed"] == true { "owed" } else { "" }.into();
    }
    let mut columns = vec!["job", "last_outcome", "partitions", "unfinished", "failed"];
    let is_used = |column: &&str| jobs.iter().any(|job| job[column].as_u64().is_some_and(|count| count > 0));
    columns.extend(["unsteady", "last_deleted", "held_deletions", "pending_deletions"].into_iter().filter(is_used));
    columns.extend(["followup", "last_completed"]);
    parts.push(match jobs[..] {
        [] => "no job has run yet".into(),
        _ => first_rows(&jobs, &columns),
    });
    if let sinks @ [_, ..] = rows(&status["outbox"]) {
        parts.push(first_rows(sinks, &["sink", "backlog", "held", "dead", "delivered", "relay"]));
    }
    if status["loss"][0]["partitions"] != 0 {
        parts.push(describe_loss(&status["loss"][0]));
    }
    if !sites.is_empty() {
        parts.push(format!(" sites: {}", super::check::tally(sites)));
    }
    parts.join("\n\n")
}
