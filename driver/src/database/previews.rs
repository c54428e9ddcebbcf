//! The calls of a preview.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Database, Result};
use crate::config::job::{Job, Output, Partitions};
use crate::config::source::Source;
use crate::config::template::Variables;

impl Database {
    pub async fn has_table(&self, table: &str) -> Result<bool> {
        self.call("SELECT to_jsonb(to_regclass($1) IS NOT NULL)", &[&table]).await
    }

    pub async fn block_on(&self, source: &str) -> Result<Option<String>> {
        let sql = "SELECT to_jsonb(format('source \"%s\" is blocked until %s', source, blocked_until)) \
                   FROM intake.sources WHERE source = $1 AND blocked_until IS NOT NULL";
        self.call(sql, &[&source]).await
    }

    /// The variables of the partition that a new job would take first; `None` if it has none.
    pub async fn first_partition(&self, job: &Job) -> Result<Option<Variables>> {
        let (windows, settings) = (job.windows.as_ref().map(|windows| &windows.0), job.output().settings);
        if let Some(each_case) = &job.each_case {
            return self.call("SELECT intake.preview_case($1)", &[&each_case.of]).await;
        } else if let Some(Partitions::Relation(relation)) = &job.partitions {
            let sql = "SELECT intake.preview_partition(intake.partitions_from($1::text::regclass, $2, $3, $4), $5, $6)";
            return self
                .call(
                    sql,
                    &[
                        &relation.from,
                        &relation.key.0,
                        &relation.version,
                        &job.partition_columns(),
                        &windows,
                        &settings,
                    ],
                )
                .await;
        }
        let list = if let Some(Partitions::List(list)) = &job.partitions { Some(list) } else { None };
        self.call("SELECT intake.preview_partition($1, $2, $3)", &[&list, &windows, &settings]).await
    }

    pub async fn preview(&self, output: &Output<'_>, records: &str, variables: &Variables) -> Result<Value> {
        let sql = "SELECT to_json(p) FROM intake.preview($1::text::regclass, $2, $3, $4, $5, $6) p";
        self.call(sql, &[&output.table, &records, &output.key, &output.columns, &output.settings, &json!(variables)])
            .await
    }

    pub async fn suggest_table(&self, output: &Output<'_>, records: &str, variables: &Variables) -> Result<String> {
        let sql = "SELECT to_jsonb(intake.suggest_table($1, $2, $3, $4, $5, $6))";
        self.call(sql, &[&output.table, &records, &output.key, &output.columns, &output.settings, &json!(variables)])
            .await
    }

    /// The time between two requests.
    pub async fn spacing(&self, source: &Source) -> Result<Duration> {
        let sql = "SELECT to_jsonb(extract(epoch FROM intake.preview_source($1)))";
        self.call(sql, &[&source.settings()]).await.map(Duration::from_secs_f64)
    }
}
