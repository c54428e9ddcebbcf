//! The calls of an audit.

use config::job::Job;
use config::template::Variables;
use replies::Failure;
use replies::Page;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Database, Result};

#[derive(Deserialize)]
pub struct Auditable {
    pub partition: String,
    pub variables: Variables,
}

impl Database {
    pub async fn partitions_to_audit(&self, job: &str) -> Result<Vec<Auditable>> {
        self.call("SELECT to_jsonb(ARRAY(SELECT intake.partitions_to_audit($1)))", &[&job]).await
    }

    pub async fn record_audit(&self, job: &str, partition: &str, listed: &Page, depth: i32) -> Result<Value> {
        let sql = "SELECT to_json(a) FROM intake.record_audit($1, $2, $3, $4, $5, $6, $7, $8) a";
        self.call(
            sql,
            &[
                &job,
                &partition,
                &listed.records.text,
                &depth,
                &json!(listed.variables),
                &listed.total.map(|total| total as i64),
                &listed.warnings.repeat(),
                &json!(listed.outline),
            ],
        )
        .await
    }

    pub async fn record_audit_failure(&self, job: &str, partition: &str, failure: &Failure) -> Result<()> {
        let sql = "SELECT intake.record_audit_failure($1, $2, $3, $4)";
        self.call(sql, &[&job, &partition, &failure.detail, &failure.link]).await
    }

    /// Checks that the job can be audited by recording an empty audit, so it must be called within `rehearse`.
    pub async fn try_audit(&self, job: &Job) -> Result<()> {
        let variables: Variables =
            job.column_templates().map(|template| (template.source.clone(), Value::Null)).collect();
        let sql =
            "SELECT intake.record_audit($1, partition, '[]', NULL, $2) FROM intake.partitions_to_audit($1) LIMIT 1";
        self.call(sql, &[&job.name, &json!(variables)]).await
    }
}
