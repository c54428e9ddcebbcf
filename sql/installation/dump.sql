-- pg_dump leaves out the contents of an extension's tables and sequences unless they are marked.

SELECT pg_catalog.pg_extension_config_dump('intake._job', '');
SELECT pg_catalog.pg_extension_config_dump('intake._job_id_seq', '');
-- A dropped table leaves a bare OID, which could name another table after a restore.
SELECT pg_catalog.pg_extension_config_dump('intake._output', 'WHERE target IN (SELECT oid FROM pg_catalog.pg_class)');
SELECT pg_catalog.pg_extension_config_dump('intake._partition', '');
SELECT pg_catalog.pg_extension_config_dump('intake._partition_id_seq', '');
SELECT pg_catalog.pg_extension_config_dump('intake._run', '');
SELECT pg_catalog.pg_extension_config_dump('intake._run_id_seq', '');
SELECT pg_catalog.pg_extension_config_dump('intake._failure', '');
SELECT pg_catalog.pg_extension_config_dump('intake._failure_id_seq', '');
SELECT pg_catalog.pg_extension_config_dump('intake._page', '');
SELECT pg_catalog.pg_extension_config_dump('intake._listing', '');
SELECT pg_catalog.pg_extension_config_dump('intake._reject', '');
SELECT pg_catalog.pg_extension_config_dump('intake._permit', '');
SELECT pg_catalog.pg_extension_config_dump('intake._probe', '');
SELECT pg_catalog.pg_extension_config_dump('intake._source', '');
SELECT pg_catalog.pg_extension_config_dump('intake._budget', '');
SELECT pg_catalog.pg_extension_config_dump('intake._tracker', '');
SELECT pg_catalog.pg_extension_config_dump('intake._case', '');
SELECT pg_catalog.pg_extension_config_dump('intake._case_event', '');
SELECT pg_catalog.pg_extension_config_dump('intake._case_event_id_seq', '');
SELECT pg_catalog.pg_extension_config_dump('intake._correction', '');
SELECT pg_catalog.pg_extension_config_dump('intake._case_request', '');
SELECT pg_catalog.pg_extension_config_dump('intake._site', '');
SELECT pg_catalog.pg_extension_config_dump('intake._site_id_seq', '');
SELECT pg_catalog.pg_extension_config_dump('intake._check', '');
SELECT pg_catalog.pg_extension_config_dump('intake._check_id_seq', '');
SELECT pg_catalog.pg_extension_config_dump('intake._ping', '');
SELECT pg_catalog.pg_extension_config_dump('intake._audit', '');
SELECT pg_catalog.pg_extension_config_dump('intake._audit_id_seq', '');
SELECT pg_catalog.pg_extension_config_dump('intake._event', '');
SELECT pg_catalog.pg_extension_config_dump('intake._event_id_seq', '');
SELECT pg_catalog.pg_extension_config_dump('intake._sink', '');
SELECT pg_catalog.pg_extension_config_dump('intake._sink_id_seq', '');
SELECT pg_catalog.pg_extension_config_dump('intake._cursor', '');
SELECT pg_catalog.pg_extension_config_dump('intake._held_lane', '');
SELECT pg_catalog.pg_extension_config_dump('intake._held_event', '');
