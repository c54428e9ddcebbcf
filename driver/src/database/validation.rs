//! The calls that find what would make a job fail, and change nothing.

use config::children::Child;
use config::job::Output;
use serde::{Deserialize, Serialize};

use super::{Database, Error, Result};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Warning,
    Error,
}

#[derive(Serialize, Deserialize)]
pub struct Finding {
    pub severity: Severity,
    pub problem: String,
    pub remedy: Option<String>,
    #[serde(skip_serializing)]
    sqlstate: Option<String>,
}

impl Finding {
    pub fn new(severity: Severity, problem: &str, remedy: Option<&str>) -> Self {
        Self { severity, problem: problem.into(), remedy: remedy.map(String::from), sqlstate: None }
    }

    pub fn is_bad_definition(&self) -> bool {
        self.sqlstate.as_deref().is_some_and(super::is_bad_definition)
    }
}

impl Database {
    /// With no `output`, finds the problems that concern every job.
    pub async fn diagnose(&self, output: Option<&Output<'_>>) -> Result<Vec<Finding>> {
        let Some(output) = output else {
            return self.call("SELECT to_jsonb(ARRAY(SELECT intake.diagnose()))", &[]).await;
        };
        let sql = "SELECT to_jsonb(ARRAY(SELECT intake.diagnose($1::text::regclass, $2, $3, $4)))";
        self.call(sql, &[&output.table, &output.key, &output.columns, &output.settings]).await
    }

    pub async fn diagnose_child(&self, child: &Child) -> Result<Vec<Finding>> {
        let sql = "SELECT to_jsonb(ARRAY(SELECT intake.diagnose_child($1::text::regclass, $2, $3, $4, $5)))";
        let Output { table, key, columns, settings } = child.output();
        self.call(sql, &[&table, &serde_json::json!(child.parent), &key, &columns, &settings]).await
    }

    pub async fn diagnose_fields(&self, output: &Output<'_>, fields: &[&str]) -> Result<Vec<Finding>> {
        let sql = "SELECT to_jsonb(ARRAY(SELECT intake.diagnose_fields($1::text::regclass, $2, $3, $4, $5)))";
        self.call(sql, &[&output.table, &fields, &output.key, &output.columns, &output.settings]).await
    }

    /// Finds nothing if the view does not exist, since an earlier follow-up statement may create it.
    pub async fn diagnose_refresh(&self, view: &str, is_concurrent: bool) -> Result<Vec<Finding>> {
        self.call(
            "SELECT to_jsonb(ARRAY(SELECT intake.diagnose_refresh(to_regclass($1), $2)))",
            &[&view, &is_concurrent],
        )
        .await
    }

    pub async fn diagnose_time_zone(&self, output: &Output<'_>) -> Result<Vec<Finding>> {
        self.call("SELECT to_jsonb(ARRAY(SELECT intake.diagnose_time_zone($1)))", &[&output.settings]).await
    }

    pub async fn check_job(&self, job: &str) -> Result<()> {
        self.call("SELECT intake.check_job($1)", &[&job]).await
    }

    /// Runs `work` in a transaction that is then undone.
    pub async fn rehearse<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        self.text("BEGIN; SET LOCAL lock_timeout = '5s'").await?;
        let result = work.await;
        self.text("ROLLBACK").await?;
        Ok(result)
    }

    /// Has the server check a follow-up without running it. A text with several statements cannot be checked, so the
    /// server's refusal of one (from `exec_parse_message`) counts as a pass.
    pub async fn parse_statement(&self, statement: &str) -> Result<()> {
        match self.session.parse(statement).await {
            Err(Error::Refused { routine: Some(routine), .. }) if routine == "exec_parse_message" => Ok(()),
            Err(error) => Err(error),
            Ok(()) => self.check_privileges(statement).await,
        }
    }

    /// `EXPLAIN` checks a query's privileges. It cannot take other kinds of statement, so other errors are ignored.
    async fn check_privileges(&self, statement: &str) -> Result<()> {
        match self.text(&format!("EXPLAIN (COSTS OFF) {statement}")).await {
            Err(error) if error.is_one_of(&["42501"]) => Err(error),
            _ => Ok(()),
        }
    }
}
