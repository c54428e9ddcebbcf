//! pg_intake: collects data from remote APIs into a database that also serves users.

mod audits;
mod base;
mod cases;
mod checks;
mod jobs;
mod outbox;
mod pg;
mod protection;
mod sources;
mod upsert;
mod workflow;

use pgrx::extension_sql_file as sql_file;

pgrx::pg_module_magic!();

// In the order of installation. A subject uses only those before it.
sql_file!("../sql/base/schema.sql", bootstrap);
sql_file!("../sql/base/locks.sql", name = "base_locks");
sql_file!("../sql/base/catalog.sql", name = "base_catalog", requires = ["base_locks"]);
sql_file!("../sql/base/invoker.sql", name = "base_invoker", requires = ["base_catalog"]);
sql_file!("../sql/base/access.sql", name = "base_access", requires = ["base_invoker"]);
sql_file!("../sql/base/visibility.sql", name = "base_visibility", requires = ["base_access"]);
sql_file!("../sql/upsert/upsert.sql", name = "upsert_upsert", requires = ["base_visibility"]);
sql_file!("../sql/upsert/keys.sql", name = "upsert_keys", requires = ["upsert_upsert"]);
sql_file!("../sql/upsert/functions.sql", name = "upsert_functions", requires = ["upsert_keys"]);
sql_file!("../sql/upsert/suggest_table.sql", name = "upsert_suggest_table", requires = ["upsert_functions"]);
sql_file!("../sql/outbox/events.sql", name = "outbox_events", requires = ["upsert_suggest_table"]);
sql_file!("../sql/outbox/changes.sql", name = "outbox_changes", requires = ["outbox_events"]);
sql_file!("../sql/outbox/sinks.sql", name = "outbox_sinks", requires = ["outbox_changes"]);
sql_file!("../sql/outbox/horizons.sql", name = "outbox_horizons", requires = ["outbox_sinks"]);
sql_file!("../sql/outbox/withholding.sql", name = "outbox_withholding", requires = ["outbox_horizons"]);
sql_file!("../sql/outbox/deliveries.sql", name = "outbox_deliveries", requires = ["outbox_withholding"]);
sql_file!("../sql/outbox/settlements.sql", name = "outbox_settlements", requires = ["outbox_deliveries"]);
sql_file!("../sql/outbox/dead_letters.sql", name = "outbox_dead_letters", requires = ["outbox_settlements"]);
sql_file!("../sql/protection/permit.sql", name = "protection_permit", requires = ["outbox_dead_letters"]);
sql_file!("../sql/protection/guard.sql", name = "protection_guard", requires = ["protection_permit"]);
sql_file!("../sql/protection/pace.sql", name = "protection_pace", requires = ["protection_guard"]);
sql_file!("../sql/sources/sources.sql", name = "sources_sources", requires = ["protection_pace"]);
sql_file!("../sql/sources/slots.sql", name = "sources_slots", requires = ["sources_sources"]);
sql_file!("../sql/sources/tokens.sql", name = "sources_tokens", requires = ["sources_slots"]);
sql_file!("../sql/jobs/jobs.sql", name = "jobs_jobs", requires = ["sources_tokens"]);
sql_file!("../sql/jobs/partitions.sql", name = "jobs_partitions", requires = ["jobs_jobs"]);
sql_file!("../sql/jobs/windows.sql", name = "jobs_windows", requires = ["jobs_partitions"]);
sql_file!("../sql/jobs/runs.sql", name = "jobs_runs", requires = ["jobs_windows"]);
sql_file!("../sql/jobs/newest.sql", name = "jobs_newest", requires = ["jobs_runs"]);
sql_file!("../sql/jobs/reservations.sql", name = "jobs_reservations", requires = ["jobs_newest"]);
sql_file!("../sql/jobs/refreshes.sql", name = "jobs_refreshes", requires = ["jobs_reservations"]);
sql_file!("../sql/jobs/schedules.sql", name = "jobs_schedules", requires = ["jobs_refreshes"]);
sql_file!("../sql/jobs/serving.sql", name = "jobs_serving", requires = ["jobs_schedules"]);
sql_file!("../sql/jobs/since.sql", name = "jobs_since", requires = ["jobs_serving"]);
sql_file!("../sql/jobs/listings.sql", name = "jobs_listings", requires = ["jobs_since"]);
sql_file!("../sql/jobs/passes.sql", name = "jobs_passes", requires = ["jobs_listings"]);
sql_file!("../sql/jobs/keys.sql", name = "jobs_keys", requires = ["jobs_passes"]);
sql_file!("../sql/jobs/progress.sql", name = "jobs_progress", requires = ["jobs_keys"]);
sql_file!("../sql/jobs/candidates.sql", name = "jobs_candidates", requires = ["jobs_progress"]);
sql_file!("../sql/jobs/running.sql", name = "jobs_running", requires = ["jobs_candidates"]);
sql_file!("../sql/jobs/partition_lists.sql", name = "jobs_partition_lists", requires = ["jobs_running"]);
sql_file!("../sql/jobs/brake.sql", name = "jobs_brake", requires = ["jobs_partition_lists"]);
sql_file!("../sql/jobs/define_partitions.sql", name = "jobs_define_partitions", requires = ["jobs_brake"]);
sql_file!("../sql/jobs/failures.sql", name = "jobs_failures", requires = ["jobs_define_partitions"]);
sql_file!("../sql/jobs/claims.sql", name = "jobs_claims", requires = ["jobs_failures"]);
sql_file!("../sql/jobs/scopes.sql", name = "jobs_scopes", requires = ["jobs_claims"]);
sql_file!("../sql/jobs/outputs.sql", name = "jobs_outputs", requires = ["jobs_scopes"]);
sql_file!("../sql/jobs/pages.sql", name = "jobs_pages", requires = ["jobs_outputs"]);
sql_file!("../sql/jobs/tallies.sql", name = "jobs_tallies", requires = ["jobs_pages"]);
sql_file!("../sql/jobs/rejects.sql", name = "jobs_rejects", requires = ["jobs_tallies"]);
sql_file!("../sql/jobs/children.sql", name = "jobs_children", requires = ["jobs_rejects"]);
sql_file!("../sql/jobs/drift.sql", name = "jobs_drift", requires = ["jobs_children"]);
sql_file!("../sql/jobs/settling.sql", name = "jobs_settling", requires = ["jobs_drift"]);
sql_file!("../sql/jobs/replace.sql", name = "jobs_replace", requires = ["jobs_settling"]);
sql_file!("../sql/jobs/permit_holders.sql", name = "jobs_permit_holders", requires = ["jobs_replace"]);
sql_file!("../sql/jobs/turns.sql", name = "jobs_turns", requires = ["jobs_permit_holders"]);
sql_file!("../sql/jobs/probes.sql", name = "jobs_probes", requires = ["jobs_turns"]);
sql_file!("../sql/jobs/followups.sql", name = "jobs_followups", requires = ["jobs_probes"]);
sql_file!("../sql/jobs/history.sql", name = "jobs_history", requires = ["jobs_followups"]);
sql_file!("../sql/jobs/backlog.sql", name = "jobs_backlog", requires = ["jobs_history"]);
sql_file!("../sql/jobs/preview.sql", name = "jobs_preview", requires = ["jobs_backlog"]);
sql_file!("../sql/jobs/suggestions.sql", name = "jobs_suggestions", requires = ["jobs_preview"]);
sql_file!("../sql/jobs/diagnose.sql", name = "jobs_diagnose", requires = ["jobs_suggestions"]);
sql_file!("../sql/cases/cases.sql", name = "cases_cases", requires = ["jobs_diagnose"]);
sql_file!("../sql/cases/rows.sql", name = "cases_rows", requires = ["cases_cases"]);
sql_file!("../sql/cases/hidden_rows.sql", name = "cases_hidden_rows", requires = ["cases_rows"]);
sql_file!("../sql/cases/correction_log.sql", name = "cases_correction_log", requires = ["cases_hidden_rows"]);
sql_file!("../sql/cases/transitions.sql", name = "cases_transitions", requires = ["cases_correction_log"]);
sql_file!("../sql/cases/evidence.sql", name = "cases_evidence", requires = ["cases_transitions"]);
sql_file!("../sql/cases/corrections.sql", name = "cases_corrections", requires = ["cases_evidence"]);
sql_file!("../sql/cases/pages.sql", name = "cases_pages", requires = ["cases_corrections"]);
sql_file!("../sql/cases/requests.sql", name = "cases_requests", requires = ["cases_pages"]);
sql_file!("../sql/cases/label_constraints.sql", name = "cases_label_constraints", requires = ["cases_requests"]);
sql_file!("../sql/cases/tracking.sql", name = "cases_tracking", requires = ["cases_label_constraints"]);
sql_file!("../sql/audits/log.sql", name = "audits_log", requires = ["cases_tracking"]);
sql_file!("../sql/audits/outside.sql", name = "audits_outside", requires = ["audits_log"]);
sql_file!("../sql/audits/audits.sql", name = "audits_audits", requires = ["audits_outside"]);
sql_file!("../sql/audits/coverage.sql", name = "audits_coverage", requires = ["audits_audits"]);
sql_file!("../sql/audits/failures.sql", name = "audits_failures", requires = ["audits_coverage"]);
sql_file!("../sql/checks/checks.sql", name = "checks_checks", requires = ["audits_failures"]);
sql_file!("../sql/checks/verdicts.sql", name = "checks_verdicts", requires = ["checks_checks"]);
sql_file!("../sql/monitoring/figures.sql", name = "monitoring_figures", requires = ["checks_verdicts"]);
sql_file!("../sql/monitoring/alerts.sql", name = "monitoring_alerts", requires = ["monitoring_figures"]);
sql_file!("../sql/monitoring/announcements.sql", name = "monitoring_announcements", requires = ["monitoring_alerts"]);
sql_file!("../sql/monitoring/metrics.sql", name = "monitoring_metrics", requires = ["monitoring_announcements"]);
sql_file!("../sql/monitoring/prune.sql", name = "monitoring_prune", requires = ["monitoring_metrics"]);
sql_file!("../sql/workflow/define_job.sql", name = "workflow_define_job", requires = ["monitoring_prune"]);
sql_file!("../sql/workflow/runs.sql", name = "workflow_runs", requires = ["workflow_define_job"]);
sql_file!("../sql/workflow/claims.sql", name = "workflow_claims", requires = ["workflow_runs"]);
sql_file!("../sql/workflow/pages.sql", name = "workflow_pages", requires = ["workflow_claims"]);
sql_file!("../sql/workflow/retries.sql", name = "workflow_retries", requires = ["workflow_pages"]);
sql_file!("../sql/workflow/owners.sql", name = "workflow_owners", requires = ["workflow_retries"]);
sql_file!("../sql/installation/cascades.sql", name = "installation_cascades", requires = ["workflow_owners"]);
sql_file!("../sql/installation/dump.sql", name = "installation_dump", requires = ["installation_cascades"]);
sql_file!("../sql/installation/privileges.sql", finalize);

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
