//! The calls of a preview.

use std::time::Duration;

use config::Config;
use config::job::{Job, Output, Partitions, Relation};
use config::source::Source;
use config::template::{Template, Variables};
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
    /// That of a table which is to be created.
    pub key: Vec<String>,
    /// Why `sql` must not be run with nobody looking.
    pub objection: Option<String>,
}

impl Suggestion {
    /// Its lines, without the comments between statements.
    pub fn statements(&self) -> impl Iterator<Item = &str> {
        self.sql.lines().filter(|line| !line.starts_with("--"))
    }
}

/// The relation that a job's partitions or cases come from, and its column for each variable that is one of those.
fn origin<'a>(config: &'a Config, job: &'a Job) -> (Option<&'a str>, Value) {
    let (relation, prefix, key) = match (&job.each_case, &job.partitions) {
        (Some(each_case), _) => (config.job(&each_case.of).ok().and_then(|of| of.table.as_deref()), "case.", &[][..]),
        (_, Some(Partitions::Relation(it))) => (Some(&*it.from), "partition.", &it.key.0[..]),
        _ => return (None, json!({})),
    };
    let column = |template: &'a Template| {
        let column = match (template.source.strip_prefix('{')?.strip_suffix('}')?, key) {
            ("partition", [only]) => only,
            (name, _) => name.strip_prefix(prefix)?,
        };
        Some((&*template.source, column))
    };
    (relation, job.column_templates().filter_map(column).collect())
}

impl Database {
    pub async fn has_table(&self, table: &str) -> Result<bool> {
        self.call("SELECT to_jsonb(to_regclass($1) IS NOT NULL)", &[&table]).await
    }

    pub async fn has_job(&self, job: &str) -> Result<bool> {
        self.call("SELECT to_jsonb(EXISTS (SELECT FROM intake.jobs WHERE job = $1))", &[&job]).await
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

    /// Gives a suggestion for the table at that place among the job's outputs, and then one for each of its children.
    pub async fn suggest_tables(
        &self,
        config: &Config,
        job: &Job,
        place: usize,
        records: &str,
        variables: &Variables,
        schema: Option<&Value>,
    ) -> Result<Vec<Suggestion>> {
        let sql = "SELECT to_jsonb(ARRAY(
            SELECT intake.suggest_tables($1, $2, $3, $4, $5, $6, $7, $8, to_regclass($9), $10)))";
        let Output { table, key, columns, settings } = &job.outputs().nth(place).expect("the job has that output");
        let (children, (origin, copied)) = (job.children_of_output(place), origin(config, job));
        self.call(
            sql,
            &[table, &records, key, columns, settings, &json!(variables), &children, &schema, &origin, &copied],
        )
        .await
    }

    /// Runs a suggestion in one transaction. Whoever needs the table queues behind a wait for its lock, so that is short.
    pub async fn carry_out(&self, suggestion: &Suggestion) -> Result<()> {
        self.session.run(&format!("SET LOCAL lock_timeout = '250ms';\n{}", suggestion.sql)).await
    }

    /// The time between two requests.
    pub async fn spacing(&self, source: &Source) -> Result<Duration> {
        let sql = "SELECT to_jsonb(extract(epoch FROM intake.preview_source($1)))";
        self.call(sql, &[&source.settings()]).await.map(Duration::from_secs_f64)
    }
}
