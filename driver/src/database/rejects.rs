//! The calls that write rejected records again.

use serde::{Deserialize, Serialize};

use super::{Database, Result};

#[derive(Default, Serialize, Deserialize)]
pub struct Retried {
    pub retried: u64,
    pub written: u64,
    pub outdated: u64,
    pub rejected: u64,
    #[serde(skip_serializing)]
    pub last_id: Option<i64>,
}

impl Database {
    /// False if this session must still wait in line for the permit.
    pub async fn acquire_permit(&self, permit: &str) -> Result<bool> {
        self.call("SELECT to_jsonb(intake.acquire_permit($1))", &[&permit]).await
    }

    pub async fn release_permit(&self, permit: &str) -> Result<()> {
        self.call("SELECT FROM intake.release_permit($1)", &[&permit]).await
    }

    pub async fn retry_rejects(&self, job: &str, after: Option<i64>, most: i32) -> Result<Retried> {
        let sql = "SELECT to_jsonb(r) FROM intake.retry_rejects($1, $2, $3) r";
        self.call_once(sql, &[&job, &after, &most]).await
    }

    /// The latest of a table's rejected records that are still open.
    pub async fn rejected_records(&self, job: &str, table: &str) -> Result<Vec<String>> {
        let sql = "SELECT to_jsonb(ARRAY(
            SELECT record FROM intake.rejects WHERE job = $1 AND target = to_regclass($2) AND open AND record LIKE '{%'
            ORDER BY id DESC LIMIT 1000))";
        self.call(sql, &[&job, &table]).await
    }

    /// The fields that are new in the job's records, each with its table's name.
    pub async fn new_fields(&self, job: &str) -> Result<Vec<(String, String)>> {
        let sql = "SELECT to_jsonb(ARRAY(
            SELECT jsonb_build_array(name, target) FROM intake.drift WHERE job = $1 AND kind = 'new' ORDER BY name))";
        self.call(sql, &[&job]).await
    }
}
