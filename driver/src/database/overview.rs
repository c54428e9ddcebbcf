//! What `status` and `report` read. It all comes from the public views.

use serde_json::Value;

use super::{Database, Result};

const STATUS: &[(&str, &str)] = &[
    ("alerts", "SELECT * FROM alerts ORDER BY rank"),
    (
        "jobs",
        "SELECT b.* FROM intake.backlog b
         LEFT JOIN (SELECT name, min(rank) AS rank FROM alerts WHERE subject = 'job' GROUP BY name) a ON a.name = b.job
         ORDER BY a.rank, b.job",
    ),
    (
        "loss",
        "SELECT count(*) AS partitions, count(missing) AS audited, sum(missing + unpublished) AS lost FROM intake.coverage",
    ),
    ("sites", "SELECT * FROM intake.site_status ORDER BY array_position('{problem,unconfirmed}', status), site"),
    ("outbox", "SELECT * FROM intake.outbox_status ORDER BY dead DESC, down DESC, backlog DESC, sink"),
];

const REPORT: &[(&str, &str)] = &[
    ("header", "SELECT current_database() AS database, now(), current_setting('timezone') AS zone"),
    (
        "failures",
        "SELECT f.*, ARRAY(
                SELECT json_build_object('loss', k.loss, 'key', k.key) FROM intake.lost_keys k
                WHERE f.impact = 'loss' AND (k.job, k.partition) = (f.job, f.partition) LIMIT 50) AS keys
         FROM (
            SELECT *, count(*) OVER () AS total FROM (
                TABLE intake.open_failures
                UNION SELECT * FROM intake.failures WHERE resolved_at > now() - interval '1 day' AND impact <> 'loss') a
            ORDER BY missing + unpublished > 0 IS NOT TRUE, missing + unpublished DESC, resolved_at IS NOT NULL, impact DESC, job, partition
            LIMIT 500) f",
    ),
    ("unknown", "SELECT count(*) AS failures FROM intake.open_failures WHERE impact = 'unknown'"),
    (
        "coverage",
        "SELECT job, count(*) AS partitions, count(missing) AS audited, sum(missing) AS missing, sum(unpublished) AS unpublished,
            min(audited_at) AS oldest, array_agg(gap) FILTER (WHERE gap IS NOT NULL) AS gaps
         FROM intake.coverage GROUP BY job ORDER BY count(missing) = 0, job",
    ),
    (
        "audit_gaps",
        "SELECT *, count(*) OVER () AS total FROM intake.coverage WHERE gap IN ('audit failed', 'lapsed', 'partial') OR detail IS NOT NULL
         ORDER BY gap, job, partition LIMIT 500",
    ),
    ("held", "SELECT * FROM intake.held_deletions ORDER BY released, unlisted DESC LIMIT 500"),
    ("figures", "SELECT * FROM intake.figures WHERE period = '7 days'"),
    (
        "runs",
        "SELECT r.*, extract(epoch FROM r.finished_at - r.started_at) AS seconds,
            ARRAY(SELECT json_build_array(extract(epoch FROM p.applied_at - r.started_at), p.batch_size, extract(epoch FROM p.pause))
                FROM intake.pages p WHERE p.run = r.id AND r.age <= 3 ORDER BY p.number) AS page_points,
            ARRAY(SELECT json_build_array(extract(epoch FROM p.probed_at - r.started_at), extract(epoch FROM p.latency), p.problem IS NOT NULL)
                FROM intake.probes p WHERE p.run = r.id AND r.age <= 3 ORDER BY p.probed_at) AS probe_points
         FROM (SELECT *, row_number() OVER (PARTITION BY job ORDER BY id DESC) AS age FROM intake.runs) r WHERE age <= 10 ORDER BY id DESC",
    ),
    (
        "cases",
        "SELECT job, case_group, json_object_agg(state, cases) AS states, sum(held) AS held, sum(lately) AS lately, count(*) OVER () AS total
         FROM (
            SELECT job, case_group, state, count(*) AS cases, count(*) FILTER (WHERE held) AS held,
                count(*) FILTER (WHERE state NOT IN ('active', 'sold', 'retired') AND changed_at > now() - interval '7 days') AS lately
            FROM intake.cases GROUP BY job, state, ROLLUP (case_group)) c
         GROUP BY job, case_group ORDER BY case_group IS NOT NULL, held DESC, lately DESC, job, case_group LIMIT 1000",
    ),
    (
        "hidden",
        "SELECT *, count(*) OVER () AS total,
            format('SELECT intake.restore_case(%L, %L, ''still listed'');', job, case_key) AS restore
         FROM intake.hidden_cases WHERE hidden_at > now() - interval '7 days' AND evidence IS NOT NULL
         ORDER BY state = 'retired', hidden_at DESC, job, case_key LIMIT 500",
    ),
    (
        "unmatched",
        "SELECT *, count(*) OVER () AS total FROM intake.corrections
         WHERE effect IN ('unmatched', 'unknown row') AND recorded_at > now() - interval '7 days'
         ORDER BY published_on DESC, job, case_key LIMIT 500",
    ),
];

impl Database {
    /// An object with the rows of each query, all from one snapshot.
    async fn read_all(&self, queries: &[(&str, &str)]) -> Result<Value> {
        let member = |(name, query): &(&str, &str)| format!("'{name}', to_json(ARRAY(SELECT q FROM ({query}) q))");
        let members = queries.iter().map(member).collect::<Vec<_>>().join(", ");
        let all = format!("WITH alerts AS MATERIALIZED (TABLE intake.alerts) SELECT json_build_object({members})");
        let object = self.text(&format!("SET LOCAL jit = off; {all}")).await?;
        Ok(serde_json::from_str(&object.unwrap_or_default()).expect("the server's JSON"))
    }

    pub async fn status(&self) -> Result<Value> {
        self.read_all(STATUS).await
    }

    pub async fn report(&self) -> Result<Value> {
        self.read_all(&[STATUS, REPORT].concat()).await
    }
}
