-- For psql. Runs each test in a transaction of its own. A panic is an error, which ends the script.
\set ON_ERROR_STOP on

CREATE FUNCTION pg_temp.list_tests() RETURNS text[] LANGUAGE c AS 'pg_intake-server-tests', 'intake_list_tests';
CREATE FUNCTION pg_temp.run_test(name text) RETURNS text LANGUAGE c AS 'pg_intake-server-tests', 'intake_run_test';

SELECT 'BEGIN', format('SELECT pg_temp.run_test(%L)', name), 'ROLLBACK' FROM unnest(pg_temp.list_tests()) name \gexec
