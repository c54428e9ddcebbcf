//! pg_intake: collects data from remote APIs into a database that also serves users.

mod cases;
mod checks;
mod error;
mod give_way;
mod guard;
mod jobs;
mod outbox;
mod pace;
mod pages;
mod permit;
mod pg;
mod schema;
mod settings;
mod sources;
mod suggest_table;
mod upsert;
mod windows;

pgrx::pg_module_magic!();

pgrx::extension_sql_file!("../sql/schema.sql", bootstrap);
pgrx::extension_sql_file!("../sql/upsert.sql");
pgrx::extension_sql_file!("../sql/locks.sql", requires = ["upsert"]);
pgrx::extension_sql_file!("../sql/jobs.sql", requires = ["locks"]);
pgrx::extension_sql_file!("../sql/partitions.sql", requires = ["jobs"]);
pgrx::extension_sql_file!("../sql/windows.sql", requires = ["partitions"]);
pgrx::extension_sql_file!("../sql/runs.sql", requires = ["windows"]);
pgrx::extension_sql_file!("../sql/claims.sql", requires = ["runs"]);
pgrx::extension_sql_file!("../sql/pages.sql", requires = ["claims"]);
pgrx::extension_sql_file!("../sql/replace.sql", requires = ["pages"]);
pgrx::extension_sql_file!("../sql/rejects.sql", requires = ["replace"]);
pgrx::extension_sql_file!("../sql/permit.sql", requires = ["rejects"]);
pgrx::extension_sql_file!("../sql/turns.sql", requires = ["permit"]);
pgrx::extension_sql_file!("../sql/pace.sql", requires = ["turns"]);
pgrx::extension_sql_file!("../sql/guard.sql", requires = ["pace"]);
pgrx::extension_sql_file!("../sql/followups.sql", requires = ["guard"]);
pgrx::extension_sql_file!("../sql/sources.sql", requires = ["followups"]);
pgrx::extension_sql_file!("../sql/cases.sql", requires = ["sources"]);
pgrx::extension_sql_file!("../sql/case_transitions.sql", requires = ["cases"]);
pgrx::extension_sql_file!("../sql/case_evidence.sql", requires = ["case_transitions"]);
pgrx::extension_sql_file!("../sql/case_requests.sql", requires = ["case_evidence"]);
pgrx::extension_sql_file!("../sql/status_check.sql", requires = ["case_requests"]);
pgrx::extension_sql_file!("../sql/backlog.sql", requires = ["status_check"]);
pgrx::extension_sql_file!("../sql/checks.sql", requires = ["backlog"]);
pgrx::extension_sql_file!("../sql/report.sql", requires = ["checks"]);
pgrx::extension_sql_file!("../sql/audits.sql", requires = ["report"]);
pgrx::extension_sql_file!("../sql/failures.sql", requires = ["audits"]);
pgrx::extension_sql_file!("../sql/events.sql", requires = ["failures"]);
pgrx::extension_sql_file!("../sql/sinks.sql", requires = ["events"]);
pgrx::extension_sql_file!("../sql/deliveries.sql", requires = ["sinks"]);
pgrx::extension_sql_file!("../sql/settlements.sql", requires = ["deliveries"]);
pgrx::extension_sql_file!("../sql/dead_letters.sql", requires = ["settlements"]);
pgrx::extension_sql_file!("../sql/alerts.sql", requires = ["dead_letters"]);
pgrx::extension_sql_file!("../sql/metrics.sql", requires = ["alerts"]);
pgrx::extension_sql_file!("../sql/prune.sql", requires = ["metrics"]);
pgrx::extension_sql_file!("../sql/preview.sql", requires = ["prune"]);
pgrx::extension_sql_file!("../sql/diagnose.sql", requires = ["preview"]);
pgrx::extension_sql_file!("../sql/owners.sql", requires = ["diagnose"]);
pgrx::extension_sql_file!("../sql/cascades.sql", requires = ["owners"]);
pgrx::extension_sql_file!("../sql/dump.sql", requires = ["cascades"]);
pgrx::extension_sql_file!("../sql/grants.sql", finalize);

#[cfg(any(test, feature = "pg_test"))]
#[path = "../../pgrx-tests/mod.rs"]
mod in_server;

/// What `cargo pgrx test` asks of the crate.
#[cfg(test)]
mod pg_test {
    pub fn setup(_options: Vec<&str>) {}

    pub fn postgresql_conf_options() -> Vec<&'static str> {
        Vec::new()
    }
}
