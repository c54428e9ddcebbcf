-- Which of the pages that apply_pages is given can be written together.

-- elements is the text between the list's brackets.
CREATE TYPE intake._small_page AS (
    place integer, partition_id bigint, partition text, case_key text[], elements text, count integer,
    variables jsonb, masked bigint, started_at timestamptz, is_final boolean
);

-- count is NULL if the records are neither a JSON array nor a source's way of saying nothing.
CREATE FUNCTION intake._open_list(records text, OUT elements text, OUT count integer, OUT has_list boolean)
LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'intake_open_list';

-- Whether a pass of one such page, with distinct keys, would complete with nothing to remark.
CREATE FUNCTION intake._ends_plainly(
    count integer, has_list boolean, total bigint, is_past boolean, is_read_once boolean
) RETURNS boolean LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT verdict ->> 'step' = 'complete' AND verdict ->> 'note' IS NULL FROM intake._judge_pass(
        intake._add_evidence('{}', jsonb_build_object('total', total,
            'lists', jsonb_build_object('', jsonb_build_object('records', count, 'is_weak', NOT has_list)))),
        jsonb_build_object('keys', count, 'is_past', is_past, 'is_read_once', is_read_once)) verdict
$$;

-- Whether the job's pages can be written as one list. Not with since, whose mark needs each page's own keys, nor if a
-- child's rule uses a variable, since a child record does not know which page it came from.
CREATE FUNCTION intake._shares_pages(own intake._own_run) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN own.settings ->> 'since' IS NULL AND NOT EXISTS (
        SELECT FROM intake._output o
        WHERE o.job_id = (own.job).id AND o.parent IS NOT NULL AND o.columns @? '$.*.variable');
END
$$;

CREATE FUNCTION intake._require_pages(records text[], pages jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    fit boolean := false;
BEGIN
    IF jsonb_typeof(pages) = 'array' AND cardinality(records) BETWEEN 1 AND 1000 THEN
        fit := array_ndims(records) = 1 AND jsonb_array_length(pages) = cardinality(records) AND NOT EXISTS (
            SELECT FROM jsonb_array_elements(pages) p
            WHERE CASE WHEN jsonb_typeof(p -> 'token') = 'string'
                THEN p - '{token,variables,total,case_key,masked}'::text[] <> '{}' ELSE true END);
    END IF;
    IF NOT fit THEN
        PERFORM intake._fail('invalid_parameter_value', 'pages must have an object for each of 1 to 1000 records',
            'Give each its "token", and optionally "variables", "total", "case_key" and "masked".');
    END IF;
    PERFORM intake._require_token(p ->> 'token') FROM jsonb_array_elements(pages) p;
END
$$;

-- Locks the partitions, and gives the pages that can be written together.
CREATE FUNCTION intake._plain_pages(own intake._own_run, records text[], pages jsonb) RETURNS intake._small_page[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    run bigint := (own.run).id;
    tracker integer := CASE WHEN own.settings ->> 'each_case' IS NOT NULL
        THEN (intake._own_job(own.settings ->> 'each_case')).id END;
BEGIN
    RETURN ARRAY(
        WITH given AS MATERIALIZED (
            SELECT g.*, split_part(g.token, ':', 1)::bigint AS id, split_part(g.token, ':', 2)::uuid AS nonce
            FROM ROWS FROM (
                jsonb_to_recordset(pages)
                    AS (token text, variables jsonb, total bigint, case_key text[], masked bigint),
                unnest(records)
            ) WITH ORDINALITY g(token, variables, total, case_key, masked, records, place)
        ), locked AS MATERIALIZED (
            SELECT p.* FROM (SELECT DISTINCT g.id FROM given g) g, LATERAL (
                SELECT s.id, s.name, s.variables, s.version, s.final_after, s.revision, s.claimed_by, s.nonce,
                    s.pass_started_at, s.pass_stage, intake._is_at_its_start(s) AS is_at_its_start,
                    s.claimed_by IS NULL OR s.failures = 0 AND s.pass_variables = s.variables
                        AND s.pass_version IS NOT DISTINCT FROM s.version AS is_sound
                FROM intake._partition s WHERE s.id = g.id AND s.job_id = (own.job).id
                FOR NO KEY UPDATE SKIP LOCKED) p
        ), held AS MATERIALIZED (
            SELECT g.place, p.id, p.name, g.case_key, l.elements, l.count, l.has_list, g.total, g.masked,
                p.variables || coalesce(g.variables, '{}') AS variables, s.started_at,
                (s.started_at >= p.final_after) IS TRUE AS is_past,
                tracker IS NULL AND intake._is_read_once(p.version, own.settings) AS is_read_once,
                count(*) OVER (PARTITION BY p.id, g.case_key) AS repeats
            FROM given g JOIN locked p ON p.id = g.id
            LEFT JOIN (SELECT * FROM intake._reservation v WHERE v.job_id = (own.job).id AND v.run_id = run OFFSET 0) r
                ON (r.nonce, r.partition_id, r.revision) = (g.nonce, p.id, p.revision)
            CROSS JOIN LATERAL (SELECT coalesce(r.reserved_at, p.pass_started_at)) s(started_at)
            CROSS JOIN LATERAL intake._open_list(g.records) l
            WHERE (r.nonce IS NOT NULL OR (p.claimed_by, p.nonce) = (run, g.nonce)) AND l.count IS NOT NULL
              AND (l.has_list OR intake._scope_of((own.job).settings) IS NULL)
              AND coalesce(g.total BETWEEN 0 AND l.count, true) AND coalesce(g.masked BETWEEN 0 AND 1e9, true)
              AND coalesce(jsonb_typeof(g.variables) = 'object', true)
              AND CASE WHEN tracker IS NULL THEN g.case_key IS NULL AND p.is_at_its_start AND p.is_sound
                  ELSE p.pass_stage = 'asking' AND (
                      SELECT c.hold <> 'held' FROM intake._case c WHERE (c.job_id, c.key) = (tracker, g.case_key)) END
        ), kinds AS MATERIALIZED (
            SELECT DISTINCT h.count, h.has_list, coalesce(h.total, -1) AS total, h.is_past, h.is_read_once FROM held h
        )
        SELECT (h.place, h.id, h.name, h.case_key, h.elements, h.count, h.variables, h.masked, h.started_at, h.is_past
            )::intake._small_page
        FROM held h
        WHERE h.repeats = 1 AND (h.count, h.has_list, coalesce(h.total, -1), h.is_past, h.is_read_once) NOT IN (
            SELECT * FROM kinds k
            WHERE NOT intake._ends_plainly(k.count, k.has_list, nullif(k.total, -1), k.is_past, k.is_read_once))
        ORDER BY h.place);
END
$$;
