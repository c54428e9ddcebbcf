-- A pass is one read of a partition from its first page to its last, over however many runs. This file alone writes
-- a partition's state, checkpoint and claim; docs/architecture.md has the diagram.
--
-- A function that takes a partition expects it locked, and gives it back as it has stored it.

CREATE FUNCTION intake._next_revision(revision integer) RETURNS integer LANGUAGE sql IMMUTABLE
RETURN revision % 1000000000 + 1;

CREATE FUNCTION intake._save_pass(p intake._partition) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    newest tid := intake._lock_partition(p.id);
BEGIN
    UPDATE intake._partition s
    SET state = p.state, settled_at = p.settled_at, completed_at = p.completed_at, is_final = p.is_final,
        pass_started_at = p.pass_started_at, pass_version = p.pass_version, checkpoint = p.checkpoint,
        records_by_output = p.records_by_output, claimed_by = p.claimed_by, nonce = p.nonce, failures = p.failures,
        failures_in_a_row = p.failures_in_a_row, pass_stage = p.pass_stage, pass_variables = p.pass_variables,
        pass_evidence = p.pass_evidence, pass_verdict = p.pass_verdict, resumed_at = p.resumed_at,
        failed_runs = p.failed_runs, is_due_again = p.is_due_again, unsteady = p.unsteady,
        unsteady_runs = p.unsteady_runs, weak_keys = p.weak_keys, quiet_since = p.quiet_since,
        rested_from = p.rested_from, mark = p.mark, full_pass_at = p.full_pass_at, pass_since = p.pass_since,
        edition = p.edition, pass_edition = p.pass_edition, revision = intake._next_revision(s.revision)
    WHERE s.ctid = newest AND s.revision = p.revision;
    IF NOT FOUND THEN
        PERFORM intake._fail('object_not_in_prerequisite_state',
            format('partition "%s" was changed while its page was written', p.name),
            'A trigger must not reopen or define the job that is writing.');
    END IF;
    p.revision := intake._next_revision(p.revision);
    RETURN p;
END
$$;

-- Forgets the pass under way, with whatever it had yet to delete. The caller stores the partition.
CREATE FUNCTION intake._without_pass(p intake._partition) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF p.records_by_output <> '{}' OR p.pass_evidence IS NOT NULL THEN
        PERFORM intake._forget_listings(ARRAY[p.id]);
    END IF;
    p.checkpoint := NULL;
    p.records_by_output := '{}';
    p.pass_stage := NULL;
    p.pass_variables := NULL;
    p.pass_evidence := NULL;
    p.pass_verdict := NULL;
    p.pass_since := NULL;
    p.pass_edition := NULL;
    p.resumed_at := NULL;
    RETURN p;
END
$$;

-- The caller stores the partition.
CREATE FUNCTION intake._with_new_pass(own intake._own_run, p intake._partition) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    p := intake._without_pass(p);
    p.pass_stage := 'reading';
    p.pass_started_at := intake._now();
    p.pass_version := p.version;
    p.pass_variables := p.variables;
    p.pass_since := intake._since_for_pass(own, p);
    RETURN p;
END
$$;

-- Of a pass that 0.1.0 began, only the counts are known, and the total that its driver kept in the checkpoint.
CREATE FUNCTION intake._first_release_evidence(p intake._partition) RETURNS jsonb
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_build_object('reading', jsonb_build_object(
        'lists', (
            SELECT coalesce(jsonb_object_agg(o.key, jsonb_build_object('records', o.value)), '{}')
            FROM jsonb_each(p.records_by_output) o),
        'totals', (
            SELECT jsonb_build_object('first', total, 'latest', total, 'smallest', total, 'risen', 0)
            FROM (VALUES (p.checkpoint -> 'total')) kept(total)
            WHERE p.checkpoint ?& '{request,pages,records}' AND total::text ~ '^[1-9][0-9]{0,14}$')))
$$;

-- Resumes the partition's pass, or begins one. afresh forgets even that the partition was complete. A pass that was
-- reserved began with its lot, since its first page may have been fetched at any time from then.
CREATE FUNCTION intake._claim(own intake._own_run, p intake._partition, afresh boolean, lot intake._lot DEFAULT NULL)
RETURNS intake._partition LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF afresh THEN
        p.state := 'new';
        p.is_final := false;
        p.edition := NULL;
    END IF;
    -- A checkpoint is valid only for the variables that its pass began with.
    IF afresh OR p.pass_variables <> p.variables
        OR p.checkpoint IS NULL AND coalesce(p.pass_stage, 'reading') = 'reading'
    THEN
        p := intake._with_new_pass(own, p);
        p.pass_started_at := coalesce(lot.reserved_at, p.pass_started_at);
    ELSIF p.pass_stage IS NULL THEN
        p.pass_stage := 'reading';
        p.pass_variables := p.variables;
        p.pass_evidence := intake._first_release_evidence(p);
    END IF;
    IF p.checkpoint IS NOT NULL AND p.pass_stage NOT IN ('weighing', 'deleting') THEN
        p.resumed_at := coalesce(p.resumed_at, intake._now());
    END IF;
    p.claimed_by := (own.run).id;
    p.nonce := coalesce(lot.nonce, gen_random_uuid());
    p.failures := 0;
    p.failures_in_a_row := 0;
    RETURN intake._save_pass(p);
END
$$;

CREATE FUNCTION intake._release_claim(p intake._partition) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    p.claimed_by := NULL;
    p.nonce := NULL;
    RETURN intake._save_pass(p);
END
$$;

CREATE FUNCTION intake._release_claims(run bigint) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE intake._partition p SET claimed_by = NULL, nonce = NULL, revision = intake._next_revision(p.revision)
    WHERE p.claimed_by = run;
    DELETE FROM intake._lot l WHERE l.run_id = run;
$$;

-- Begins a new pass, and keeps the current claim.
CREATE FUNCTION intake._begin_again(own intake._own_run, p intake._partition) RETURNS intake._partition LANGUAGE sql
RETURN intake._save_pass(intake._with_new_pass(own, p));

CREATE FUNCTION intake._add_evidence(pass jsonb, page jsonb) RETURNS jsonb
LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'intake_add_evidence';

-- Takes a page's checkpoint and evidence, and changes the token. The caller hands the partition on to a function that
-- stores it, so that a last page writes the row once.
CREATE FUNCTION intake._with_page(p intake._partition, checkpoint jsonb, evidence jsonb) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    p.nonce := gen_random_uuid();
    -- The rows are no longer just those of the edition that was last read whole.
    p.edition := NULL;
    -- After a failure nothing moves, so that the next run reads what was missed.
    IF p.failures > 0 THEN
        RETURN p;
    END IF;
    p.state := 'open';
    p.checkpoint := coalesce(checkpoint, p.checkpoint);
    p.resumed_at := NULL;
    IF evidence IS NOT NULL THEN
        p.pass_stage := CASE p.pass_stage WHEN 'rereading' THEN 'reading' ELSE p.pass_stage END;
        p.pass_evidence := intake._add_evidence(coalesce(p.pass_evidence, '{}'), evidence);
        SELECT jsonb_object_agg(l.key, l.value -> 'records') INTO p.records_by_output
        FROM jsonb_each(p.pass_evidence #> '{reading,lists}') l;
    END IF;
    RETURN p;
END
$$;

-- The caller stores the partition.
CREATE FUNCTION intake._with_writes(p intake._partition, has_written boolean) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF has_written OR p.quiet_since IS NULL THEN
        p.quiet_since := intake._now();
    END IF;
    RETURN p;
END
$$;

-- The caller stores the partition. A pass whose pages are of several editions has none.
CREATE FUNCTION intake._with_edition(p intake._partition, edition jsonb) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    p.pass_edition := CASE WHEN p.pass_edition <> edition THEN 'null' ELSE edition END;
    RETURN p;
END
$$;

CREATE FUNCTION intake._go_on(p intake._partition) RETURNS intake._partition LANGUAGE sql RETURN intake._save_pass(p);

-- The claim stays, and can no longer complete.
CREATE FUNCTION intake._fail_pass(p intake._partition, restart boolean) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- A deletion that cannot be done must not keep the source from being read.
    IF restart OR p.pass_stage IN ('weighing', 'deleting') THEN
        p := intake._without_pass(p);
    END IF;
    p.state := 'failed';
    p.settled_at := intake._now();
    p.failed_runs := p.failed_runs + (p.failures = 0)::integer;
    p.failures := p.failures + 1;
    RETURN intake._save_pass(p);
END
$$;

-- Gives up the pass and the claim, so that the same run can begin another.
CREATE FUNCTION intake._start_over(p intake._partition) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    p.state := 'new';
    PERFORM intake._queue_first(p.claimed_by, ARRAY[p.id]);
    RETURN intake._release_claim(intake._without_pass(p));
END
$$;

CREATE FUNCTION intake._judge_pass(pass jsonb, ending jsonb) RETURNS jsonb
LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'intake_judge_pass';

-- Gives up the claim, so that the same run reads the partition once more. What was listed stays, to be pooled.
CREATE FUNCTION intake._read_again(p intake._partition, evidence jsonb) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT evidence ? 'earlier' THEN
        RETURN intake._start_over(p);
    END IF;
    p.state := 'open';
    p.pass_stage := 'rereading';
    p.pass_evidence := evidence;
    p.checkpoint := NULL;
    p.records_by_output := '{}';
    PERFORM intake._queue_first(p.claimed_by, ARRAY[p.id]);
    RETURN intake._release_claim(p);
END
$$;

-- The pass has been read whole. It is complete once what it did not list has been weighed and deleted.
CREATE FUNCTION intake._begin_weighing(p intake._partition, verdict jsonb) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    p.pass_stage := 'weighing';
    p.pass_verdict := verdict;
    RETURN intake._save_pass(p);
END
$$;

CREATE FUNCTION intake._begin_deleting(p intake._partition) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM intake._listing l WHERE l.partition_id = p.id;
    p.pass_stage := 'deleting';
    RETURN intake._save_pass(p);
END
$$;

CREATE FUNCTION intake._complete_pass(own intake._own_run, p intake._partition, verdict jsonb)
RETURNS intake._partition LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    moment timestamptz := intake._now();
    is_current boolean := p.version IS NOT DISTINCT FROM p.pass_version;
    is_by_case boolean := own.settings ->> 'each_case' IS NOT NULL;
    is_whole boolean := (verdict -> 'is_whole' = 'true') IS TRUE;
BEGIN
    p.mark := coalesce(verdict -> 'mark', p.mark);
    IF is_whole AND p.pass_since IS NOT NULL AND NOT intake._is_partial(p) THEN
        p.full_pass_at := p.pass_started_at;
    END IF;
    p.edition := CASE WHEN is_whole AND is_current THEN p.pass_edition END;
    p := intake._without_pass(p);
    p.state := CASE WHEN is_current THEN 'complete' ELSE 'new' END;
    -- Its lookback may have grown while rows were being deleted.
    p.is_final := is_current AND verdict -> 'is_final' = 'true' AND (p.pass_started_at >= p.final_after) IS TRUE;
    -- Going back for a few cases must not put off the next whole pass.
    p.settled_at := CASE WHEN is_by_case THEN p.pass_started_at ELSE moment END;
    p.rested_from := least(p.settled_at, (own.run).tick_at);
    p.completed_at := moment;
    p.failed_runs := 0;
    p.is_due_again := verdict -> 'is_due_again' = 'true';
    p.unsteady := verdict ->> 'unsteady';
    p.unsteady_runs := CASE WHEN p.unsteady IS NOT NULL AND p.is_due_again THEN p.unsteady_runs + 1 ELSE 0 END;
    p.weak_keys := verdict ->> 'weak_keys';
    RETURN intake._release_claim(p);
END
$$;

-- A pass of one page that left nothing in doubt.
CREATE TYPE intake._plain_pass AS (id bigint, started_at timestamptz, is_final boolean, has_written boolean);

-- What _claim, _with_page and _complete_pass would do to each of these, which are locked and at their start.
CREATE FUNCTION intake._complete_plain_passes(own intake._own_run, passes intake._plain_pass[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
SET enable_hashjoin = off SET enable_mergejoin = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    moment timestamptz := intake._now();
BEGIN
    UPDATE intake._partition p
    SET state = 'complete', is_final = s.is_final, pass_started_at = s.started_at, pass_version = p.version,
        settled_at = moment, completed_at = moment, rested_from = least(moment, (own.run).tick_at),
        quiet_since = CASE WHEN s.has_written THEN moment ELSE coalesce(p.quiet_since, moment) END,
        claimed_by = NULL, nonce = NULL, pass_stage = NULL, pass_variables = NULL, resumed_at = NULL, edition = NULL,
        pass_edition = NULL, failures = 0, failures_in_a_row = 0, failed_runs = 0, is_due_again = false,
        unsteady = NULL, unsteady_runs = 0, weak_keys = NULL, revision = intake._next_revision(p.revision)
    FROM unnest(passes) s WHERE p.id = s.id;
END
$$;

-- A pass that asks case by case has no checkpoint, and still goes on in the next run.
CREATE FUNCTION intake._keep_asking(p intake._partition) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    p.pass_stage := 'asking';
    p.pass_variables := p.variables;
    p.state := CASE WHEN p.failures = 0 THEN 'open' ELSE p.state END;
    RETURN intake._save_pass(p);
END
$$;

CREATE FUNCTION intake._count_answer(p intake._partition, has_failed boolean) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    p.failures_in_a_row := CASE WHEN has_failed THEN p.failures_in_a_row + 1 ELSE 0 END;
    RETURN intake._save_pass(p);
END
$$;

-- Makes partitions start over and, if is_full, be read in full by the next run. Returns how many of them are listed.
CREATE FUNCTION intake._reset_partitions(job_id integer, ids bigint[], is_full boolean DEFAULT true) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    listed bigint;
BEGIN
    WITH reset AS (
        UPDATE intake._partition p
        SET state = 'new', is_final = false, checkpoint = NULL, claimed_by = NULL, nonce = NULL, failures = 0,
            records_by_output = '{}', pass_stage = NULL, pass_variables = NULL, pass_evidence = NULL,
            pass_verdict = NULL, resumed_at = NULL, pass_since = NULL, edition = NULL, pass_edition = NULL,
            full_pass_at = CASE WHEN NOT is_full THEN p.full_pass_at END, revision = intake._next_revision(p.revision)
        WHERE p.job_id = job_id AND p.id = ANY (ids)
        RETURNING p.unlisted_at
    )
    SELECT count(*) INTO listed FROM reset WHERE unlisted_at IS NULL;
    PERFORM intake._forget_listings(ids);
    IF is_full AND listed > 0 THEN
        UPDATE intake._job j SET schedule_met_at = NULL WHERE j.id = job_id AND j.schedule_met_at IS NOT NULL;
    END IF;
    RETURN listed;
END
$$;

CREATE FUNCTION intake._forget_marks(job_id integer) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE intake._partition p SET mark = NULL WHERE p.job_id = _forget_marks.job_id AND p.mark IS NOT NULL
$$;

-- A window stays final only if its pass began after what is now its end plus lookback.
CREATE FUNCTION intake._unsettle_windows(ids bigint[]) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE intake._partition p SET is_final = false
    WHERE p.id = ANY (ids) AND p.is_final AND (p.pass_started_at >= p.final_after) IS NOT TRUE
$$;

-- For a crawler that has no runs. A run that holds the partition settles it itself.
CREATE FUNCTION intake._settle_outside(partition_id bigint, has_failed boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    p intake._partition;
BEGIN
    SELECT * INTO p FROM intake._partition s WHERE s.id = partition_id AND s.claimed_by IS NULL FOR NO KEY UPDATE;
    IF FOUND AND has_failed THEN
        p.is_final := false;
        PERFORM intake._fail_pass(p, false);
    ELSIF FOUND THEN
        p := intake._without_pass(p);
        p.state := 'complete';
        p.settled_at := intake._now();
        p.completed_at := p.settled_at;
        p.rested_from := p.settled_at;
        p.failures := 0;
        p.failed_runs := 0;
        PERFORM intake._save_pass(p);
    END IF;
END
$$;
