//! The calls of a check.

use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::{Database, Result, word};
use crate::base::secrets::scrub;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PingResult {
    Ok,
    Problem,
    Timeout,
}

pub struct Ping {
    pub result: PingResult,
    pub detail: Option<String>,
    pub latency: Duration,
}

impl Database {
    /// Each name with its URL.
    pub async fn sites_from(&self, relation: &str) -> Result<Vec<(String, Option<String>)>> {
        let sql = "SELECT to_jsonb(ARRAY(SELECT jsonb_build_array(s ->> 'name', s #>> '{columns,url}')
                   FROM jsonb_array_elements(intake.partitions_from($1::text::regclass, '{name}', NULL, '{url}')) s))";
        self.call(sql, &[&relation]).await
    }

    /// Gives each site's check, all in one commit.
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
