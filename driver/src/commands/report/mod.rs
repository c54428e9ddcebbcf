//! `pg-intake report`: one HTML page, with no script and nothing to fetch.

mod cases;
mod cells;
mod coverage;
mod plot;
mod summary;
mod table;
mod work;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use config::Config;
use config::values::plain;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::Value;

use crate::base::console::{minute, rows};
use crate::base::exit::Exit;
use crate::database::Database;

pub async fn command(config: &Config, path: Option<&Path>) -> Result<Exit> {
    let page = page(&Database::connect(config).await?.report().await?).into_string();
    match path {
        Some(path) => std::fs::write(path, page).with_context(|| format!("cannot write {}", path.display()))?,
        None => std::io::stdout().write_all(page.as_bytes())?,
    }
    Ok(Exit::Completed)
}

pub fn page(report: &Value) -> Markup {
    let (header, list) = (&report["header"][0], |name: &str| rows(&report[name]));
    let mut sections = vec![
        ("alerts", "Needs action", summary::alerts(list("alerts"))),
        ("held", "Held deletions", work::held_deletions(list("held"))),
        ("failures", "Failures and loss", coverage::failures(list("failures"))),
        ("coverage", "Coverage", coverage::audits(list("coverage"), list("audit_gaps"))),
        ("cases", "Cases", cases::cases(report)),
        ("sites", "Sites", coverage::sites(list("sites"))),
        ("runs", "Runs", work::runs(list("runs"))),
        ("backlog", "Backlog", work::backlog(list("jobs"))),
        ("outbox", "Outbox", work::outbox(list("outbox"))),
        ("figures", "The last seven days", coverage::figures(list("figures"))),
    ];
    sections.retain(|(_, _, content)| !content.0.is_empty());
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "pg_intake: " (plain(&header["database"])) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                header {
                    h1 { "pg_intake " span { (plain(&header["database"])) } }
                    p { (minute(&header["now"]).unwrap_or_default()) " " (plain(&header["zone"])) }
                }
                (summary::tiles(report))
                nav { @for (id, title, _) in &sections { a href={ "#" (id) } { (title) } " " } }
                @for (id, title, content) in &sections { section #(id) { h2 { (title) } (content) } }
            }
        }
    }
}
