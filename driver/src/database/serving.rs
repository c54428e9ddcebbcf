//! The calls of `serve`.

use std::time::Duration;

use config::job::{Job, Partitions};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Address, Database, Result};

/// By their OIDs, and those that are yet to be created by their names.
#[derive(Default, Deserialize)]
pub struct Tables {
    pub own: Vec<String>,
    pub before: Vec<String>,
}

impl Database {
    /// A connection that sees only what every reader may, and gives up on a slow statement.
    pub async fn connect_as_reader(url: &str, timeout: Duration) -> anyhow::Result<Self> {
        let database = Self::open(&Address::parse(url)?.into()).await?;
        database.require_extension().await?;
        database.text(&format!("SET intake.as_reader = on; SET statement_timeout = {}", timeout.as_millis())).await?;
        Ok(database)
    }

    pub async fn metrics(&self) -> Result<String> {
        Ok(self.text("SELECT intake.metrics()").await?.unwrap_or_default())
    }

    /// A listener that is frozen would have the server keep notifications for it, so its silence ends the session.
    pub async fn listen_for_refreshes(&self) -> Result<()> {
        self.text("SET idle_session_timeout = '45s'; LISTEN intake_refresh").await.map(drop)
    }

    pub async fn notified(&self) {
        self.session.notified().await;
    }

    pub async fn tables(&self, jobs: &[&Job]) -> Result<Vec<Tables>> {
        let describe = |job: &&Job| {
            let children = job.children.iter().map(|child| child.output());
            let own = Vec::from_iter(job.outputs().chain(children).filter_map(|output| output.table));
            let relation = if let Some(Partitions::Relation(it)) = &job.partitions { Some(&it.from) } else { None };
            json!({"own": own, "relation": relation})
        };
        let sql = "SELECT to_jsonb(ARRAY(
            SELECT jsonb_build_object('own', found::oid[]::text[] || missing.own,
                'before', intake.tables_before(found, to_regclass(j.relation))::oid[]::text[] || missing.before)
            FROM jsonb_to_recordset($1) j(own text[], relation text),
                array_remove(ARRAY(SELECT to_regclass(unnest(j.own))), NULL) found, LATERAL (
                    SELECT array_agg(last) FILTER (WHERE name = ANY (j.own)) AS own,
                        array_agg(last) FILTER (WHERE name = j.relation) AS before
                    FROM unnest(j.own || j.relation) name, parse_ident(name, false) parts,
                        LATERAL (SELECT parts[cardinality(parts)]) l(last)
                    WHERE name IS NOT NULL AND to_regclass(name) IS NULL) missing))";
        self.call(sql, &[&Value::from_iter(jobs.iter().map(describe))]).await
    }

    /// For each job, how long until it is due. `None` while a run of it is going on.
    pub async fn due_jobs(&self, jobs: &[&str], every: Duration) -> Result<Vec<Option<Duration>>> {
        let sql = "SELECT to_jsonb(ARRAY(
            SELECT extract(epoch FROM wait) FROM intake.due_jobs($1, make_interval(secs => $2))))";
        let waits: Vec<Option<f64>> = self.call(sql, &[&jobs, &every.as_secs_f64()]).await?;
        Ok(waits.into_iter().map(|wait| wait.map(Duration::from_secs_f64)).collect())
    }

    pub async fn due_refreshes(&self) -> Result<Vec<String>> {
        self.call("SELECT to_jsonb(intake.due_refreshes())", &[]).await
    }

    pub async fn checks_due_in(&self, sites: &[&str], every: Duration) -> Result<Duration> {
        let sql = "SELECT to_jsonb(extract(epoch FROM intake.checks_due_in($1, make_interval(secs => $2))))";
        self.call(sql, &[&sites, &every.as_secs_f64()]).await.map(Duration::from_secs_f64)
    }

    pub async fn announce_alerts(&self) -> Result<()> {
        self.call("SELECT FROM intake.announce_alerts()", &[]).await
    }
}
