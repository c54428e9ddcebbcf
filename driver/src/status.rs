//! `pg-intake status`.

use anyhow::Result;
use serde_json::json;

use crate::config::Config;
use crate::database::Database;
use crate::exit::Exit;
use crate::output::{Output, table};

pub async fn command(config: &Config, output: Output) -> Result<Exit> {
    let jobs = Database::connect(config).await?.backlog().await?;
    let columns = ["job", "last_outcome", "partitions", "unfinished", "failed", "followup_owed", "deferred_in_a_row", "last_completed_at", "last_reason"];
    output.show(&json!({"jobs": jobs}), || if jobs.is_empty() { "no job has run yet".into() } else { table(&jobs, &columns) });
    Ok(Exit::Completed)
}
