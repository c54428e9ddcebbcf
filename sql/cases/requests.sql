-- A job that makes one request for each live case of another. Its partitions are the cases' groups.

CREATE TYPE intake._answer AS ENUM ('done', 'pending', 'absent', 'failed');

CREATE TABLE intake._case_request (
    job_id integer,
    key text[] COLLATE "C",
    answer intake._answer NOT NULL,
    asked_at timestamptz NOT NULL,
    -- An answer before the last one was a page.
    has_answered boolean NOT NULL DEFAULT false,
    CONSTRAINT _case_request_pkey PRIMARY KEY (job_id, key)
) WITH (fillfactor = 80);

CREATE VIEW intake.case_requests AS
SELECT j.name AS job, CASE WHEN j.is_own OR t.reads_target THEN r.key END AS case_key, r.answer::text, r.asked_at
FROM intake._case_request r JOIN intake._seen_job j ON j.id = r.job_id
LEFT JOIN intake._seen_job t ON t.name = j.settings ->> 'each_case';
COMMENT ON VIEW intake.case_requests IS 'The last answer for each case of a job that asks case by case.';

CREATE FUNCTION intake._is_asked_about(tracked intake._case) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN tracked.state IN ('active', 'suspected') OR tracked.is_listed;

-- When a hidden case that pages still list is asked about again. The intervals grow with the time that it has been
-- hidden, but stay under a day for the first four days, in which most faults of a source pass.
CREATE FUNCTION intake._next_asking(hidden_at timestamptz, asked_at timestamptz, confirm_after interval)
RETURNS timestamptz LANGUAGE sql STABLE
RETURN (
    SELECT hidden_at + h.hidden_for + least(
        4 * confirm_after + h.hidden_for, greatest(interval '23 hours', h.hidden_for / 4), interval '168 hours')
    FROM (SELECT greatest(extract(epoch FROM asked_at - hidden_at), 0) * interval '1 second') h(hidden_for));

-- Failed cases come last, so that they cannot trip the breaker before the others have had a turn.
CREATE FUNCTION intake._owed(own intake._own_run, partition intake._partition, most integer) RETURNS SETOF intake._case
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tracking intake._tracking := intake._tracked(own.settings ->> 'each_case');
    started timestamptz := intake._round_start(own.run);
    moment timestamptz := intake._now();
    confirm_after interval := tracking.settings ->> 'confirm_after';
    fresh timestamptz := greatest(partition.pass_started_at,
        started - nullif((own.settings ->> 'refresh_every')::interval, '0'));
BEGIN
    RETURN QUERY
    SELECT c.* FROM intake._case c
    LEFT JOIN LATERAL (
        SELECT * FROM intake._case_request q WHERE (q.job_id, q.key) = (partition.job_id, c.key) OFFSET 0) r ON true
    WHERE (c.job_id, c.case_group) = (tracking.job_id, partition.name) AND intake._is_asked_about(c) AND CASE
        WHEN r.asked_at >= started THEN false
        WHEN c.key = (own.run).trial_case THEN true
        WHEN c.is_listed THEN intake._next_asking(c.changed_at, r.asked_at, confirm_after) <= moment
        WHEN c.state = 'suspected' THEN c.suspected_at <= moment - confirm_after
        ELSE r.answer IS DISTINCT FROM 'done' OR r.asked_at < greatest(fresh, c.pending_since) END
    ORDER BY r.answer IS NOT DISTINCT FROM 'failed', r.asked_at NULLS FIRST, c.key LIMIT most;
END
$$;

-- Makes a partition of each group. A complete one that is owed a few cases is opened for just those.
CREATE FUNCTION intake._open_case_groups(own intake._own_run) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tracker integer := (intake._tracked(own.settings ->> 'each_case')).job_id;
    cutoff timestamptz := intake._run_cutoff(own.run, own.settings);
    resting intake._partition;
BEGIN
    PERFORM intake.define_partitions((own.job).name, to_jsonb(ARRAY(
        SELECT DISTINCT c.case_group FROM intake._case c WHERE c.job_id = tracker AND intake._is_asked_about(c)
        ORDER BY 1)));
    FOR resting IN
        SELECT * FROM intake._partition p
        WHERE p.job_id = (own.job).id AND p.state = 'complete' AND p.unlisted_at IS NULL AND p.claimed_by IS NULL
          AND CASE WHEN p.job_id = (own.job).id AND coalesce(p.rested_from, p.settled_at) >= cutoff
              THEN EXISTS (SELECT FROM intake._owed(own, p, 1)) END
        FOR NO KEY UPDATE
    LOOP
        PERFORM intake._note_outside(resting.id, NULL);
    END LOOP;
    -- A case that is no longer asked about cannot give up its scopes itself.
    DELETE FROM intake._scope s WHERE s.job_id = (own.job).id AND NOT EXISTS (
        SELECT FROM intake._case c
        WHERE (c.job_id, c.key) = (tracker, s.case_key) AND c.state IN ('active', 'suspected'));
END
$$;

CREATE TYPE intake.owed_case AS (case_key text[], variables jsonb);
COMMENT ON TYPE intake.owed_case IS 'A case to ask about, with its key, group and due date as case.COLUMN variables.';

-- The case.* variables that several cases can share: the group and the due date, unless one of them is the whole key.
CREATE FUNCTION intake._shared_case_variables(tracker text) RETURNS text[]
LANGUAGE sql STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT 'case.' || c FROM intake._tracked(tracker) t, unnest(ARRAY[t.group_column, t.due_column]) c
        WHERE ARRAY[c::text] <> t.case_key::text[] AND c IS NOT NULL)
$$;

CREATE FUNCTION intake._case_variables(tracking intake._tracking, asked intake._case) RETURNS jsonb LANGUAGE sql STABLE
RETURN jsonb_build_object('partition', asked.case_group,
    'case.' || coalesce(tracking.group_column, tracking.due_column), asked.case_group,
        'case.' || tracking.due_column, asked.due)
    || jsonb_object(ARRAY(SELECT 'case.' || k FROM unnest(tracking.case_key) k), asked.key COLLATE "default");

CREATE FUNCTION intake._preview_case(job text) RETURNS jsonb LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._case_variables(t, c)
    FROM intake._tracked(job) t JOIN intake._case c ON c.job_id = t.job_id AND c.state = 'active' LIMIT 1
$$;

CREATE FUNCTION intake.preview_case(job text) RETURNS jsonb LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.preview_case IS 'The variables of one active case that the job tracks.';

CREATE FUNCTION intake._begin_asking(token text) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'intake_begin_asking';

-- Each call reads the whole group, so a large one is better taken in large parts.
CREATE FUNCTION intake._owed_cases(token text, at_most integer) RETURNS SETOF intake.owed_case
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    asking bigint := intake._begin_asking(token);
    claimed intake._partition := (SELECT p FROM intake._partition p WHERE p.id = asking);
    own intake._own_run;
    tracking intake._tracking;
BEGIN
    IF (at_most BETWEEN 1 AND 100000) IS NOT TRUE THEN
        PERFORM intake._fail('invalid_parameter_value', 'at_most must be 1 to 100000', 'Leave it out for 1000.');
    ELSIF asking IS NULL THEN
        RETURN;
    END IF;
    own := intake._running(claimed.claimed_by);
    tracking := intake._tracked(own.settings ->> 'each_case');
    RETURN QUERY
    SELECT c.key COLLATE "default", intake._case_variables(tracking, c) FROM intake._owed(own, claimed, at_most) c;
END
$$;

CREATE FUNCTION intake.owed_cases(token text, at_most integer DEFAULT 1000) RETURNS SETOF intake.owed_case
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.owed_cases
IS 'Cases of a claim that are still owed a request. Call it until there are none.';

CREATE FUNCTION intake._owes_cases(run bigint, partition_id bigint) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM intake._partition p, intake._owed(intake._running(run), p, 1) WHERE p.id = partition_id)
$$;

-- See the extension's cases/answers.rs.
CREATE TYPE intake._asked_case AS (
    key text, name text, is_hidden boolean, is_near_due boolean, is_held boolean, has_failed boolean
);

CREATE FUNCTION intake._asked_cases(run intake._run, tracking intake._tracking, keys text[], near daterange)
RETURNS intake._asked_case[] LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN ARRAY(
        SELECT (k.key::text, array_to_string(k.key, '/'), c.is_listed IS TRUE, (c.due <@ near) IS TRUE,
            (c.hold = 'held') IS TRUE, (r.answer = 'failed' AND r.asked_at >= run.started_at) IS TRUE
        )::intake._asked_case
        FROM unnest(keys) WITH ORDINALITY g(given, place) CROSS JOIN LATERAL (
            SELECT coalesce(
                (SELECT s.key FROM intake._case s WHERE (s.job_id, s.key) = (tracking.job_id, g.given::text[])),
                (intake._canonical_keys(tracking, ARRAY[g.given]))[1]::text[], g.given::text[]) OFFSET 0) k(key)
        LEFT JOIN LATERAL (
            SELECT * FROM intake._case s WHERE (s.job_id, s.key) = (tracking.job_id, k.key) OFFSET 0) c ON true
        LEFT JOIN LATERAL (
            SELECT * FROM intake._case_request q WHERE (q.job_id, q.key) = (run.job_id, k.key) OFFSET 0) r ON true
        ORDER BY g.place);
END
$$;

CREATE FUNCTION intake._advance_asked(run bigint, keys text[], evidence text) RETURNS intake._asked_case[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own intake._own_run := intake._running(run);
    tracking intake._tracking := intake._tracked(own.settings ->> 'each_case');
    today date := intake._now() AT TIME ZONE (tracking.settings ->> 'zone');
    pending_days integer := own.settings ->> 'pending_days';
BEGIN
    PERFORM intake._require_case_key(tracking, k::text[]) FROM unnest(keys) k;
    PERFORM FROM intake._advance_cases(tracking.job, keys, jsonb_build_object('kind', evidence), evidence <> 'rows');
    RETURN intake._asked_cases(own.run, tracking, keys, daterange(today - pending_days, today + pending_days, '[]'));
END
$$;

-- The caller has locked the cases' partition, so no other session answers for them, and ON CONFLICT would only write
-- more WAL.
CREATE FUNCTION intake._note_answers(job_id integer, keys text[], answer intake._answer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    moment timestamptz := intake._now();
    asked_before text[];
    addresses tid[];
BEGIN
    SELECT array_agg(k), array_agg(r.ctid) INTO asked_before, addresses FROM unnest(keys) k, LATERAL (
        SELECT q.ctid FROM intake._case_request q WHERE (q.job_id, q.key) = (job_id, k::text[]) OFFSET 0) r;
    UPDATE intake._case_request r
    SET answer = answer, asked_at = moment, has_answered = r.has_answered OR r.answer = 'done'
    WHERE r.ctid = ANY (addresses);
    INSERT INTO intake._case_request
    SELECT job_id, k::text[], answer, moment FROM (SELECT unnest(keys) EXCEPT SELECT unnest(asked_before)) n(k);
END
$$;

-- A case may be pending near its date. All of them at once is more likely an outage.
CREATE FUNCTION intake._is_all_pending(run intake._run) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF run.pending = 0 THEN
        RETURN false;
    END IF;
    RETURN NOT EXISTS (
        SELECT FROM intake._case_request r
        WHERE r.job_id = run.job_id AND r.answer <> 'pending' AND r.asked_at >= intake._round_start(run));
END
$$;

-- Has such a run ask one case that answered last time, once it has nothing else to do.
CREATE FUNCTION intake._open_trial_case(run bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own intake._own_run := intake._running(run);
    trial record;
BEGIN
    IF (own.run).trial_case IS NOT NULL OR NOT intake._is_all_pending(own.run)
        OR EXISTS (SELECT FROM intake._holding h WHERE h.run_id = run)
    THEN
        RETURN;
    END IF;
    SELECT c.key, p.id INTO trial FROM intake._tracked(own.settings ->> 'each_case') t
    JOIN intake._case c ON c.job_id = t.job_id AND c.state = 'active'
    JOIN intake._case_request r ON (r.job_id, r.key, r.answer) = ((own.job).id, c.key, 'done')
    JOIN intake._partition p ON (p.job_id, p.name, p.state) = (r.job_id, c.case_group, 'complete')
    WHERE p.claimed_by IS NULL AND p.unlisted_at IS NULL
    ORDER BY abs(c.due - intake._now()::date) DESC, c.key LIMIT 1 FOR NO KEY UPDATE OF p SKIP LOCKED;
    IF FOUND THEN
        UPDATE intake._run r SET trial_case = trial.key WHERE r.id = run;
        PERFORM intake._note_outside(trial.id, NULL);
    END IF;
END
$$;

-- Gives the run as it then is.
CREATE FUNCTION intake._note_if_all_pending(own intake._own_run) RETURNS intake._own_run
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    run intake._run := own.run;
    remark text := format('found all %s case(s) pending', run.pending);
BEGIN
    IF NOT intake._is_all_pending(run) THEN
        RETURN own;
    ELSIF EXISTS (
        SELECT FROM intake._case_request r
        WHERE r.job_id = run.job_id AND r.asked_at >= intake._round_start(run) AND r.has_answered)
    THEN
        UPDATE intake._run r SET unproven = coalesce(r.unproven, '{}') || jsonb_build_object('cases', remark
            || ', even those that used to answer, so the source is failing; the next run asks again')
        WHERE r.id = run.id;
    ELSE
        remark := remark || ', so the source may be failing';
        PERFORM intake._give_reason(run.id, remark);
        UPDATE intake._run r SET notice = coalesce(r.notice, remark) WHERE r.id = run.id;
    END IF;
    RETURN intake._running(run.id);
END
$$;

CREATE FUNCTION intake.record_case(token text, case_key text[], answer text, detail text DEFAULT NULL)
RETURNS intake.verdict LANGUAGE c AS 'MODULE_PATHNAME', 'intake_record_case';
COMMENT ON FUNCTION intake.record_case IS 'Records a case''s request that brought no page, and says what to do next.';
