//! The calls of a check.

use std::time::Duration;

use secrets::scrub;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Database, Result, word};

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PingResult {
    Ok,
    Problem,
    Timeout,
}

#[derive(Deserialize)]
pub struct Target {
    pub url: String,
    pub contains: Option<String>,
}

pub struct Ping {
    pub result: PingResult,
    pub detail: Option<String>,
    pub latency: Duration,
}

impl Database {
    pub async fn sites_from(&self, relation: &str) -> Result<Vec<(String, Target)>> {
        let sql = "SELECT to_jsonb(ARRAY(
            SELECT jsonb_build_array(s ->> 'name', jsonb_build_object(
                'url', coalesce(s #>> '{columns,url}', ''), 'contains', s #>> '{columns,contains}'))
            FROM jsonb_array_elements(intake.partitions_from($1::text::regclass, '{name}', NULL, '{url}'::text[] || ARRAY(
                SELECT attname::text FROM pg_attribute WHERE attrelid = $1::text::regclass AND attname = 'contains'))) s))";
        self.call(sql, &[&relation]).await
    }

    /// Starts a check for each site, all in one commit, and gives their ids.
    pub async fn start_checks(&self, sites: &[&str], routes: &[&str], settings: &Value) -> Result<Vec<i64>> {
        let sql = "SELECT to_jsonb(ARRAY(SELECT intake.start_check(site, $2, $3) FROM unnest($1::text[]) site))";
        self.call(sql, &[&sites, &routes, settings]).await
    }

    pub async fn record_ping(&self, check: i64, route: &str, ping: &Ping) -> Result<()> {
        let (sql, detail) =
            ("SELECT intake.record_ping($1, $2, $3, $4, make_interval(secs => $5))", ping.detail.as_deref().map(scrub));
        self.call(sql, &[&check, &route, &word(ping.result), &detail, &ping.latency.as_secs_f64()]).await
    }

    pub async fn site_status(&self, sites: &[&str]) -> Result<Vec<Value>> {
        let sql = "SELECT to_json(ARRAY(SELECT s FROM intake.site_status s WHERE site = ANY ($1)
                   ORDER BY array_position('{problem,unconfirmed}', status), site))";
        self.call(sql, &[&sites]).await
    }
}
