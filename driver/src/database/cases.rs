//! The calls about cases.

use config::cases::Cases;
use config::template::Variables;
use secrets::scrub;
use serde::{Deserialize, Serialize};

use super::{Database, Result, Verdict, with_seconds, word};

#[derive(Deserialize)]
pub struct OwedCase {
    pub case_key: Vec<String>,
    pub variables: Variables,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    Error,
    Absent,
    Alive,
    Failed,
}

impl Database {
    /// If the table lacks an index to find a case by, gives the statement that creates one.
    pub(super) async fn track_cases(&self, job: &str, cases: &Cases) -> Result<Option<String>> {
        let sql = "SELECT to_jsonb(t.missing_index) FROM intake.track_cases($1, $2, $3::text::name, $4::text::name, $5, $6) t";
        self.call(
            sql,
            &[&job, &cases.case_key.0, &cases.status_column, &cases.due_column, &cases.labels.0, &cases.settings.0],
        )
        .await
    }

    pub async fn owed_cases(&self, token: &str) -> Result<Vec<OwedCase>> {
        self.call("SELECT to_jsonb(ARRAY(SELECT intake.owed_cases($1, 10000)))", &[&token]).await
    }

    pub async fn record_case(&self, token: &str, key: &[String], answer: Answer, detail: &str) -> Result<Verdict> {
        self.call(with_seconds!("intake.record_case($1, $2, $3, $4)"), &[&token, &key, &word(answer), &scrub(detail)])
            .await
    }

    pub async fn retire_overdue(&self, job: &str) -> Result<()> {
        self.call_once("SELECT intake.retire_overdue($1)", &[&job]).await
    }
}
