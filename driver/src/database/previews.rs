//! The calls of a preview.

use std::time::Duration;

use config::Config;
use config::job::{Job, Output, Partitions, Relation};
use config::source::Source;
use config::template::Variables;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::definitions::listed_partitions;
use super::{Database, Result};

#[derive(Serialize, Deserialize)]
pub struct Suggestion {
    pub target: String,
    pub present: bool,
    pub records: u64,
    pub sql: String,
}

impl Database {
    pub async fn has_table(&self, table: &str) -> Result<bool> {
        self.call("SELECT to_jsonb(to_regclass($1) IS NOT NULL)", &[&table]).await
    }

    pub async fn block_on(&self, source: &str) -> Result<Option<String>> {
        let sql = "SELECT to_jsonb(format('source \"%s\" is blocked until %s', source, blocked_until)) \
                   FROM intake.sources WHERE source = $1 AND blocked_until IS NOT NULL";
        self.call(sql, &[&source]).await
    }

    /// The variables of the first few partitions that a new job would take.
    pub async fn first_partitions(&self, config: &Config, job: &Job) -> anyhow::Result<Vec<Variables>> {
        let (windows, settings) = (job.windows.as_ref().map(|windows| &windows.0), job.output().settings);
        let found = if let Some(each_case) = &job.each_case {
            let case: Result<Option<_>> = self.call("SELECT intake.preview_case($1)", &[&each_case.of]).await;
            case.map(Vec::from_iter)
        } else if let Some(Partitions::Relation(Relation { from, key, version })) = &job.partitions {
            let sql = "SELECT to_jsonb(ARRAY(
                SELECT intake.preview_partitions(first, $5, $6)
                FROM intake.first_partitions_from($1::text::regclass, $2, $3, $4) first))";
            self.call(sql, &[from, &key.0, version, &job.partition_columns(), &windows, &settings]).await
        } else {
            let sql = "SELECT to_jsonb(ARRAY(SELECT intake.preview_partitions($1, $2, $3)))";
            self.call(sql, &[&listed_partitions(config, job)?, &windows, &settings]).await
        };
        Ok(found.map_err(|error| config.refused(job, &error.to_string()))?)
    }

    pub async fn preview(&self, output: &Output<'_>, records: &str, variables: &Variables) -> Result<Value> {
        let sql = "SELECT to_json(p) FROM intake.preview($1::text::regclass, $2, $3, $4, $5, $6) p";
        self.call(sql, &[&output.table, &records, &output.key, &output.columns, &output.settings, &json!(variables)])
            .await
    }

    /// Gives a suggestion for the output's table, and then one for each of `children`.
    pub async fn suggest_tables(
        &self,
        output: &Output<'_>,
        children: &Value,
        records: &str,
        variables: &Variables,
        schema: Option<&Value>,
    ) -> Result<Vec<Suggestion>> {
        let sql = "SELECT to_jsonb(ARRAY(SELECT intake.suggest_tables($1, $2, $3, $4, $5, $6, $7, $8)))";
        let Output { table, key, columns, settings } = output;
        self.call(sql, &[table, &records, key, columns, settings, &json!(variables), children, &schema]).await
    }

    /// The time between two requests.
    pub async fn spacing(&self, source: &Source) -> Result<Duration> {
        let sql = "SELECT to_jsonb(extract(epoch FROM intake.preview_source($1)))";
        self.call(sql, &[&source.settings()]).await.map(Duration::from_secs_f64)
    }
}
