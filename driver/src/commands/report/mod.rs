//! `pg-intake report`: one HTML page, with no script and nothing to fetch.

mod cells;
mod coverage;
mod plot;
mod work;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::Value;

use self::cells::{badge, grouped, section, text};
use crate::base::console::{minute, plain, rows};
use crate::base::exit::Exit;
use crate::config::Config;
use crate::database::Database;

const MOST_ALERTS: usize = 8;

pub async fn command(config: &Config, path: Option<&Path>) -> Result<Exit> {
    let page = page(&Database::connect(config).await?.report().await?).into_string();
    match path {
        Some(path) => std::fs::write(path, page).with_context(|| format!("cannot write {}", path.display()))?,
        None => std::io::stdout().write_all(page.as_bytes())?,
    }
    Ok(Exit::Completed)
}

fn page(report: &Value) -> Markup {
    let (header, alerts) = (&report["header"][0], rows(&report["alerts"]));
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
                (tiles(report))
                (section("alerts", "Needs a look", &["", "What", ""], &alerts[..alerts.len().min(MOST_ALERTS)], |alert| html! {
                    tr { td { (badge(&alert["severity"])) } th { (plain(&alert["subject"])) " " (plain(&alert["name"])) } (text(&alert["message"])) }
                }))
                @if alerts.len() > MOST_ALERTS { p.note { "And " (alerts.len() - MOST_ALERTS) " more, below." } }
                (work::held_deletions(rows(&report["held"])))
                (coverage::failures(rows(&report["failures"])))
                (coverage::sites(rows(&report["sites"])))
                (work::runs(rows(&report["runs"])))
                (work::backlog(rows(&report["jobs"])))
                (work::cases(rows(&report["cases"])))
                (work::outbox(rows(&report["outbox"])))
                (coverage::figures(rows(&report["figures"])))
            }
        }
    }
}

fn tiles(report: &Value) -> Markup {
    let open = |impact: &str, column: &str| {
        rows(&report["open"])
            .iter()
            .find(|row| row["impact"] == impact)
            .and_then(|row| row[column].as_u64())
            .unwrap_or(0)
    };
    let count = |list: &str, column: &str, value: &str| {
        rows(&report[list]).iter().filter(|row| row[column] == value).count() as u64
    };
    let tile = |class: &str, number: Option<u64>, label: &str| {
        html! { div.tile.(if number == Some(0) { "" } else { class }) { b { (number.map_or("unknown".into(), grouped)) } (label) } }
    };
    // With no audit at all, or none where it matters, no loss is known, which is not to say that there is none.
    let audited = &report["audited"][0];
    let is_known = open("loss", "lost") > 0
        || audited["partitions"] != 0 && audited["partial"] == 0 && open("unknown", "partitions") == 0;
    html! {
        div.tiles {
            (tile(if is_known { "problem" } else { "unknown" }, is_known.then(|| open("loss", "lost")), "records lost"))
            (tile("unknown", Some(open("unknown", "partitions")), "failures not audited"))
            @if !rows(&report["sites"]).is_empty() {
                (tile("problem", Some(count("sites", "status", "problem")), "sites with a problem"))
                (tile("unknown", Some(count("sites", "status", "unconfirmed")), "sites unconfirmed"))
                (tile("good", Some(count("sites", "status", "reachable")), "sites reachable"))
            }
            (tile("good", Some(count("jobs", "last_outcome", "completed")), &format!("of {} jobs completed", rows(&report["jobs"]).len())))
        }
    }
}
