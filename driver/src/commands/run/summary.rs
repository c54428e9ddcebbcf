//! What is printed of a finished run.

use anyhow::Result;
use config::values::plain;
use serde::Deserialize;
use serde_json::Value;

use crate::base::console::{Console, rows};
use crate::base::exit::Exit;
use crate::database::Outcome;

pub fn conclude(row: &Value, console: Console) -> Result<Exit> {
    console.show(row, || {
        let counts = [
            "pages",
            "fetched",
            "inserted",
            "updated",
            "unchanged",
            "outdated",
            "duplicates",
            "rejected",
            "skipped",
            "deleted",
            "masked",
            "pending",
        ];
        let shown = counts.into_iter().enumerate().filter(|(place, name)| *place < 5 || row[name] != 0);
        let counts: Vec<_> = shown.map(|(_, name)| format!("{} {name}", row[name])).collect();
        let kind = if row["refresh"] == true { "refresh" } else { "run" };
        let mut text =
            format!("{}: {} ({kind} {}): {}", plain(&row["job"]), plain(&row["outcome"]), row["id"], counts.join(", "));
        let unknown: Vec<_> = row["unknown_fields"].as_array().into_iter().flatten().map(plain).collect();
        let followup =
            if row["followup"] == "none" { String::new() } else { plain(&row["followup"]).replace('_', " ") };
        let unknown = secrets::excerpt(&unknown.join(", "), 300);
        for (label, note) in
            [("reason", plain(&row["reason"])), ("follow-up", followup), ("fields with no column", unknown)]
        {
            if !note.is_empty() {
                text += &format!("\n  {label}: {note}");
            }
        }
        for table in rows(&row["tables"]) {
            let counts = ["inserted", "updated", "unchanged", "rejected", "skipped", "deleted"].into_iter().enumerate();
            let shown = counts.filter(|(place, name)| *place < 3 || table[name] != 0);
            let counts: Vec<_> = shown.map(|(_, name)| format!("{} {name}", table[name])).collect();
            text += &format!("\n  {}: {}", plain(&table["target"]), counts.join(", "));
        }
        for warning in rows(&row["warnings"]) {
            text += &format!("\n  warning: {}", plain(warning));
        }
        text
    });
    Ok(match Outcome::deserialize(&row["outcome"])? {
        Outcome::Completed => Exit::Completed,
        Outcome::Deferred | Outcome::Stopped => Exit::TryLater,
        Outcome::Incomplete | Outcome::Failed => Exit::Failed,
    })
}
