groups:
  - name: pg_intake
    rules:
      - alert: IntakeLoss
        expr: intake_audit_missing + intake_audit_unpublished > 0
        for: 1h
        annotations:
          summary: "{{ $value }} records of {{ $labels.job_name }} {{ $labels.partition }} do not reach users"
      - alert: IntakeFailureNotAudited
        expr: intake_open_failures{impact="unknown"} > 0
        for: 12h
        annotations:
          summary: "{{ $labels.job_name }} has failures whose impact is not known"
      - alert: IntakeRunFailed
        expr: intake_last_run_outcome{outcome=~"failed|abandoned"} == 1
        for: 15m
        annotations:
          summary: "The last run of {{ $labels.job_name }} is {{ $labels.outcome }}"
      - alert: IntakeKeepsFailing
        expr: intake_runs_failed_in_a_row >= 3
        annotations:
          summary: "{{ $value }} runs of {{ $labels.job_name }} in a row have failed"
      - alert: IntakeAuditLapsed
        expr: intake_audit_timestamp_seconds unless intake_audit_missing
        for: 12h
        annotations:
          summary: "The loss of {{ $labels.job_name }} {{ $labels.partition }} is no longer known"
      - alert: IntakeRouteDown
        expr: intake_route_down == 1
        annotations:
          summary: "Route {{ $labels.route }} reaches no site"
      - alert: IntakeStarved
        expr: intake_runs_deferred_in_a_row >= 3
        annotations:
          summary: "{{ $labels.job_name }} keeps being deferred"
      - alert: IntakeBehind
        expr: time() - intake_last_completed_timestamp_seconds > 2 * 86400
        annotations:
          summary: "{{ $labels.job_name }} has not been complete for two days"
      - alert: IntakeSiteProblem
        expr: intake_site_status{status="problem"} == 1
        annotations:
          summary: "{{ $labels.site }} has a problem"
      - alert: IntakeSiteUnconfirmed
        expr: intake_site_status{status="unconfirmed"} == 1
        for: 6h
        annotations:
          summary: "Nothing current is known of {{ $labels.site }}"
      - alert: IntakeDeletionsHeld
        expr: intake_deletions_held > 0
        annotations:
          summary: "{{ $labels.job_name }} would have deleted {{ $value }} rows, and holds them"
      - alert: IntakeCasesHeld
        expr: intake_cases_held > 0
        annotations:
          summary: "Implausibly many cases of {{ $labels.job_name }} turned absent"
      - alert: IntakeDeadLetters
        expr: intake_outbox_dead_letters > 0
        annotations:
          summary: "{{ $labels.sink }} has refused events for good, and their keys wait"
      - alert: IntakeOutboxLate
        expr: time() - intake_outbox_oldest_timestamp_seconds{sink!=""} > 300
        annotations:
          summary: "Events for {{ $labels.sink }} have waited for over five minutes"
