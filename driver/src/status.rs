//! `pg-intake status`.

use anyhow::Result;
use serde_json::{Value, json};

use crate::config::Config;
use crate::database::Database;
use crate::exit::Exit;
use crate::output::{Output, plain, table};

pub async fn command(config: &Config, output: Output) -> Result<Exit> {
    let jobs = Database::connect(config).await?.backlog().await?;
    let columns = [
        "job",
        "last_outcome",
        "partitions",
        "unfinished",
        "failed",
        "followup_owed",
        "deferred_in_a_row",
        "last_completed_at",
    ];
    let reason = |job: &Value| job["last_reason"].as_str().map(|reason| format!("\n{}: {reason}", plain(&job["job"])));
    output.show(&json!({"jobs": jobs}), || {
        if jobs.is_empty() {
            "no job has run yet".into()
        } else {
            table(&jobs, &columns) + &jobs.iter().filter_map(reason).collect::<String>()
        }
    });
    Ok(Exit::Completed)
}
