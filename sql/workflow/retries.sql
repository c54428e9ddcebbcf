-- The rejects that the extension's workflow/retries.rs writes again.

CREATE TYPE intake.retry_result AS (retried bigint, written bigint, outdated bigint, rejected bigint, last_id bigint);
COMMENT ON TYPE intake.retry_result
IS 'What became of the rejects that were tried: retried = written + outdated + rejected. last_id is the last one''s.';

-- Whether the parent of a child's reject is still stored. Its values are in the order of the child's columns.
CREATE FUNCTION intake._has_parent(child intake._output, parents_values jsonb) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT cardinality(intake._query_as_invoker(
        format('SELECT ARRAY(SELECT 1::text FROM %s t WHERE %s LIMIT 1)', parent.target::regclass, (
            SELECT string_agg(format('($1[%s] IS NULL OR t.%I = $1[%1$s]::%3$s)', l.place, l.name,
                intake._column_type(parent.target, l.name)), ' AND ')
            FROM (
                SELECT c.value, row_number() OVER (ORDER BY c.key COLLATE "C") FROM jsonb_each_text(child.link) c
            ) l(name, place))),
        ARRAY(SELECT jsonb_array_elements_text(parents_values)))) > 0
    FROM intake._output parent WHERE (parent.job_id, parent.name) = (child.job_id, child.parent)
$$;

-- These three ask for an order so that the right index is used; see jobs/rejects.sql.
CREATE FUNCTION intake._newest_reject(job_id integer) RETURNS bigint LANGUAGE sql SET enable_sort = off
RETURN (SELECT x.id FROM intake._reject x WHERE x.job_id = $1 AND x.is_open ORDER BY x.id DESC LIMIT 1);

CREATE FUNCTION intake._reject_addresses(job_id integer, ids bigint[]) RETURNS tid[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_sort = off AS $$
    SELECT ARRAY(
        SELECT x.address FROM unnest(ids) i, LATERAL (
            SELECT e.ctid FROM intake._reject e WHERE e.job_id = $1 AND e.is_open AND e.id BETWEEN i AND i
            ORDER BY e.id LIMIT 1) x(address))
$$;

CREATE FUNCTION intake._open_rejects(
    job_id integer, after_id bigint, newest bigint, most bigint, OUT ids bigint[], OUT outputs text[]
) LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_sort = off SET jit = off AS $$
    WITH open AS (
        SELECT x.id, x.output FROM intake._reject x
        WHERE x.job_id = $1 AND x.is_open AND x.id > coalesce(after_id, 0) AND x.id <= newest ORDER BY x.id LIMIT most
    )
    SELECT ARRAY(SELECT x.id FROM open x ORDER BY x.id), ARRAY(
        SELECT o.name FROM intake._output o WHERE o.job_id = $1 AND o.name IN (SELECT x.output FROM open x)
        ORDER BY o.name <> '', o.place)
$$;

-- Writing a parent may have closed some since their ids were read.
CREATE FUNCTION intake._rejects_to_retry(
    job_id integer, output text, ids bigint[], OUT count bigint, OUT rejects intake._reject[], OUT last_writer bigint
) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    child intake._output := (
        SELECT o FROM intake._output o WHERE (o.job_id, o.name) = (job_id, output) AND o.parent IS NOT NULL);
    addresses tid[] := intake._reject_addresses(job_id, ids);
BEGIN
    addresses := ARRAY(SELECT x.ctid FROM intake._reject x WHERE x.ctid = ANY (addresses) AND x.output = output);
    count := cardinality(addresses);
    UPDATE intake._reject x SET is_open = false
    WHERE x.ctid = ANY (addresses) AND child.name IS NOT NULL
      AND NOT intake._has_parent(child, x.circumstances #> '{family,link}');
    rejects := ARRAY(SELECT x FROM intake._reject x WHERE x.ctid = ANY (addresses) ORDER BY x.id);
    last_writer := max(r.id) FROM intake._run r WHERE r.job_id = job_id AND r.inserted + r.updated + r.unchanged > 0;
END
$$;

-- Closes those that were tried, but for the ones that were rejected again.
CREATE FUNCTION intake._note_retried(job_id integer, tried bigint[], again intake._reject[]) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
    UPDATE intake._reject x SET is_open = false
    WHERE x.ctid = ANY (ARRAY(SELECT unnest(
        intake._reject_addresses($1, ARRAY(SELECT unnest(tried) EXCEPT SELECT a.id FROM unnest(again) a)))));
    UPDATE intake._reject x
    SET (column_name, value, sqlstate, reason) = (a.column_name, a.value, a.sqlstate, a.reason)
    FROM unnest(again) a, unnest(intake._reject_addresses($1, ARRAY[a.id])) address WHERE x.ctid = address;
$$;

CREATE FUNCTION intake.retry_rejects(job text, after_id bigint DEFAULT NULL, at_most integer DEFAULT NULL)
RETURNS intake.retry_result LANGUAGE c AS 'MODULE_PATHNAME', 'intake_retry_rejects';
COMMENT ON FUNCTION intake.retry_rejects
IS 'Writes a job''s open rejects again, under its permit: all of them, or at_most of those after an id.';
