-- A job that makes one request for each live case of another. Its partitions are the cases' groups.

CREATE TYPE intake._answer AS ENUM ('done', 'pending', 'absent', 'failed');

CREATE TABLE intake._case_request (
    job_id integer,
    key text[] COLLATE "C",
    answer intake._answer NOT NULL,
    asked_at timestamptz NOT NULL,
    CONSTRAINT _case_request_pkey PRIMARY KEY (job_id, key)
) WITH (fillfactor = 80);

CREATE VIEW intake.case_requests AS
SELECT j.name AS job, r.key AS case_key, r.answer::text, r.asked_at
FROM intake._case_request r JOIN intake._job j ON j.id = r.job_id;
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
    cutoff timestamptz := intake._due_cutoff(own.settings, intake._round_start(own.run));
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
        PERFORM intake._keep_asking(resting);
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

CREATE FUNCTION intake.preview_case(job text) RETURNS jsonb
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._case_variables(t, c)
    FROM intake._tracked(job) t JOIN intake._case c ON c.job_id = t.job_id AND c.state = 'active' LIMIT 1
$$;
COMMENT ON FUNCTION intake.preview_case IS 'The variables of one active case that the job tracks.';

CREATE FUNCTION intake._asking_run(claimed intake._partition) RETURNS intake._own_run
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own intake._own_run := intake._running(claimed.claimed_by);
BEGIN
    IF own.settings ->> 'each_case' IS NULL THEN
        PERFORM intake._fail('object_not_in_prerequisite_state',
            format('job "%s" does not ask case by case', (own.job).name),
            'Give it the setting each_case.');
    END IF;
    RETURN own;
END
$$;

-- Each call reads the whole group, so a large one is better taken in large parts.
CREATE FUNCTION intake.owed_cases(token text, at_most integer) RETURNS SETOF intake.owed_case
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    claimed intake._partition := intake._claimed(token);
    own intake._own_run;
    tracking intake._tracking;
BEGIN
    IF (at_most BETWEEN 1 AND 100000) IS NOT TRUE THEN
        PERFORM intake._fail('invalid_parameter_value', 'at_most must be 1 to 100000', 'Leave it out for 1000.');
    ELSIF claimed.id IS NULL THEN
        RETURN;
    END IF;
    own := intake._asking_run(claimed);
    tracking := intake._tracked(own.settings ->> 'each_case');
    PERFORM intake._keep_asking(claimed) WHERE claimed.pass_stage IS DISTINCT FROM 'asking';
    RETURN QUERY
    SELECT c.key COLLATE "default", intake._case_variables(tracking, c) FROM intake._owed(own, claimed, at_most) c;
END
$$;
COMMENT ON FUNCTION intake.owed_cases(text, integer)
IS 'Cases of a claim that are still owed a request. Call it until there are none.';

CREATE FUNCTION intake.owed_cases(token text) RETURNS SETOF intake.owed_case
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM intake.owed_cases(token, 1000)
$$;
COMMENT ON FUNCTION intake.owed_cases(text) IS 'The same, up to 1,000.';

-- Only absence writes to the user's table, and so needs the permit.
CREATE FUNCTION intake._admit_answer(token text, answer text, OUT tracker text, OUT verdict intake.verdict)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    claimed intake._partition := intake._claimed(token);
    own intake._own_run;
BEGIN
    IF answer IS NULL OR answer NOT IN ('error', 'absent', 'alive', 'failed') THEN
        PERFORM intake._fail('invalid_parameter_value', format('unknown answer %s', quote_nullable(answer)),
            'Give error, absent, alive or failed.');
    ELSIF claimed.id IS NULL THEN
        verdict := ('stale', NULL, 'the token is no longer current');
        RETURN;
    END IF;
    own := intake._asking_run(claimed);
    verdict := CASE WHEN answer = 'absent' THEN intake._take_turn(own)
        ELSE ('continue', NULL, NULL)::intake.verdict END;
    IF verdict.action = 'continue' THEN
        tracker := own.settings ->> 'each_case';
        PERFORM intake._hold_for_transaction(own.settings) WHERE answer = 'absent';
    END IF;
END
$$;

CREATE FUNCTION intake._note_answer(token text, key text[], answer text, detail text) RETURNS intake.verdict
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    claimed intake._partition := intake._claimed(token);
    own intake._own_run := intake._asking_run(claimed);
    tracking intake._tracking := intake._tracked(own.settings ->> 'each_case');
    asked intake._case;
    has_failed boolean;
    stored intake._answer := CASE answer WHEN 'error' THEN 'pending' WHEN 'alive' THEN 'failed' ELSE answer END;
BEGIN
    SELECT * INTO asked FROM intake._case c WHERE (c.job_id, c.key) = (tracking.job_id, key);
    IF answer = 'error' AND asked.is_listed THEN
        RETURN ('verify'::text, NULL::interval, 'the case is hidden'::text);
    ELSIF answer = 'error' AND NOT coalesce(
        abs((intake._now() AT TIME ZONE (tracking.settings ->> 'zone'))::date - asked.due)
            <= (own.settings ->> 'pending_days')::integer, false)
    THEN
        RETURN ('verify'::text, NULL::interval, 'the case is not near its due date'::text);
    END IF;
    has_failed := EXISTS (
        SELECT FROM intake._case_request r
        WHERE (r.job_id, r.key, r.answer) = (claimed.job_id, key, 'failed') AND r.asked_at >= (own.run).started_at);
    INSERT INTO intake._case_request VALUES (claimed.job_id, key, stored, intake._now())
    ON CONFLICT ON CONSTRAINT _case_request_pkey DO UPDATE SET answer = excluded.answer, asked_at = excluded.asked_at;
    IF stored = 'pending' THEN
        UPDATE intake._run r SET pending = r.pending + 1 WHERE r.id = claimed.claimed_by;
    END IF;
    IF asked.hold = 'held' THEN
        PERFORM intake._give_reason(claimed.claimed_by, format(
            'implausibly many cases of "%s" are absent, and none is hidden until intake.release_cases', claimed.name));
    END IF;

    IF stored = 'failed' AND NOT has_failed THEN
        detail := concat_ws(': ', 'case ' || array_to_string(key, '/'), detail);
        claimed := intake._count_answer(intake._record_failure(claimed, 'case', detail, false, NULL, NULL), true);
    ELSIF stored IN ('done', 'absent') AND claimed.failures_in_a_row > 0 THEN
        claimed := intake._count_answer(claimed, false);
    END IF;
    IF claimed.failures_in_a_row >= (own.settings ->> 'breaker')::integer THEN
        RETURN ('skip'::text, NULL::interval, format('%s cases in a row failed', claimed.failures_in_a_row));
    END IF;
    RETURN ('continue'::text, NULL::interval, NULL::text);
END
$$;

-- The caller has locked the cases, so no other session answers for them, and ON CONFLICT would only write more WAL.
CREATE FUNCTION intake._note_done(job_id integer, keys text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    moment timestamptz := intake._now();
    asked_before text[];
    addresses tid[];
BEGIN
    SELECT array_agg(k), array_agg(r.ctid) INTO asked_before, addresses FROM unnest(keys) k, LATERAL (
        SELECT q.ctid FROM intake._case_request q WHERE (q.job_id, q.key) = (job_id, k::text[]) OFFSET 0) r;
    UPDATE intake._case_request r SET answer = 'done', asked_at = moment WHERE r.ctid = ANY (addresses);
    INSERT INTO intake._case_request
    SELECT job_id, k::text[], 'done', moment FROM unnest(keys) k WHERE k NOT IN (SELECT unnest(asked_before));
END
$$;

-- A case may be pending near its date. All of them at once is more likely an outage.
CREATE FUNCTION intake._note_if_all_pending(own intake._own_run) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    remark text := format('found all %s case(s) pending, so the source may be failing', (own.run).pending);
BEGIN
    IF (own.run).pending > 0 AND NOT EXISTS (
        SELECT FROM intake._job t JOIN intake._case c ON c.job_id = t.id AND c.state = 'active'
        JOIN intake._case_request r ON (r.job_id, r.key) = ((own.job).id, c.key)
        WHERE t.name = own.settings ->> 'each_case' AND r.answer <> 'pending')
    THEN
        PERFORM intake._give_reason((own.run).id, remark);
        UPDATE intake._run r SET notice = coalesce(r.notice, remark) WHERE r.id = (own.run).id;
    END IF;
END
$$;

CREATE FUNCTION intake._record_case(token text, case_key text[], answer text, detail text)
RETURNS intake.verdict
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    admission record := intake._admit_answer(token, answer);
    evidence text := CASE answer WHEN 'absent' THEN 'absent' WHEN 'alive' THEN 'answered' ELSE 'rows' END;
BEGIN
    IF admission.tracker IS NULL THEN
        RETURN admission.verdict;
    END IF;
    case_key := (intake._advance_one(admission.tracker, case_key, jsonb_build_object('kind', evidence),
        evidence <> 'rows')).case_key;
    RETURN intake._note_answer(token, case_key, answer, detail);
END
$$;

CREATE FUNCTION intake.record_case(token text, case_key text[], answer text, detail text DEFAULT NULL)
RETURNS intake.verdict LANGUAGE c AS 'MODULE_PATHNAME', 'intake_as_owner';
COMMENT ON FUNCTION intake.record_case IS 'Records a case''s request that brought no page, and says what to do next.';
