CREATE FUNCTION intake._define_job(job text, target regclass, key text[], columns jsonb, settings jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    stored intake._job;
BEGIN
    PERFORM intake._validate_output(target, key, columns, settings, NULL) WHERE target IS NOT NULL;
    PERFORM intake._require_name('job', job);
    settings := coalesce(nullif(settings, 'null'), '{}');
    PERFORM intake._settings('job', settings);
    IF settings ->> 'since' IS NOT NULL AND settings ->> 'each_case' IS NOT NULL THEN
        PERFORM intake._fail('invalid_parameter_value', format('job "%s" has both since and each_case', job),
            'Give since to the job that lists the cases.');
    END IF;
    IF NOT EXISTS (SELECT FROM intake._job j WHERE j.name = job) THEN
        INSERT INTO intake._job (name, owner, settings, defined_at, found)
        VALUES (job, pg_get_userbyid(intake._caller()), settings, intake._now(), '{}')
        ON CONFLICT DO NOTHING;
    END IF;
    stored := intake._own_job(job);
    PERFORM intake._lock_job(stored.id) FROM intake._output o
    WHERE (o.job_id, o.name) = (stored.id, '') AND o.target::regclass IS DISTINCT FROM target;
    IF target IS NULL THEN
        DELETE FROM intake._output o WHERE o.job_id = stored.id;
        DELETE FROM intake._partition p WHERE p.job_id = stored.id AND stored.target_name IS NOT NULL;
    ELSE
        -- Its cases were those of the old table.
        DELETE FROM intake._tracker t USING intake._output o
        WHERE t.job_id = stored.id AND (o.job_id, o.name) = (stored.id, '') AND o.target <> target;
        PERFORM intake._store_output(stored.id, '', target, key, columns, settings);
        IF stored.target_name IS NULL THEN
            PERFORM intake.define_partitions(job);
        END IF;
    END IF;
    IF stored.settings ->> 'question' <> settings ->> 'question' AND NOT settings @> '{"keep_progress": true}' THEN
        PERFORM intake._forget_progress(stored.id, 'the job asks its source something else');
        UPDATE intake._job j SET found = '{}' WHERE j.id = stored.id;
    END IF;
    UPDATE intake._job j SET (target_name, settings) = (target::text, settings)
    WHERE j.id = stored.id AND (j.target_name, j.settings) IS DISTINCT FROM (target::text, settings);
END
$$;

CREATE FUNCTION intake.define_job(
    job text, target regclass, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.define_job IS 'Creates or changes a job: a target table with the arguments of an upsert.';

-- The settings of a job, with another name wherever they have the job's or its own source's.
CREATE FUNCTION intake._with_job_renamed(settings jsonb, job text, new_name text) RETURNS jsonb
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT settings || coalesce(jsonb_object_agg(s.key, CASE
        WHEN s.key = 'source' THEN to_jsonb('job:' || new_name)
        WHEN jsonb_typeof(s.value) = 'array' THEN (s.value - job) || to_jsonb(new_name)
        ELSE to_jsonb(new_name) END), '{}')
    FROM jsonb_each(settings) s
    WHERE s.key IN ('follows', 'each_case', 'corrects') AND s.value ? job
       OR s.key = 'source' AND s.value ? ('job:' || job)
$$;

CREATE FUNCTION intake._rename_job(job text, new_name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    renamed integer := (intake._own_job(job)).id;
    source text := 'job:' || job;
BEGIN
    PERFORM intake._require_name('new_name', new_name), intake._lock_job(renamed);
    PERFORM intake._reap_runs(renamed);
    IF EXISTS (SELECT FROM intake._job j WHERE j.name = new_name) THEN
        PERFORM intake._fail('duplicate_object', format('job "%s" exists already', new_name),
            'Choose another name, or first drop that job with intake.drop_job.');
    ELSIF EXISTS (SELECT FROM intake._run r WHERE r.job_id = renamed AND r.outcome = 'running') THEN
        PERFORM intake._fail('object_in_use', format('job "%s" is running', job), 'Rename it between two runs.');
    END IF;
    UPDATE intake._job j SET name = new_name WHERE j.id = renamed;
    -- A job that names no source has one of its own name, with its budget and its refresh token.
    IF EXISTS (SELECT FROM intake._source s WHERE s.name = source AND intake._caller_acts_for(s.owner)) THEN
        DELETE FROM intake._source s WHERE s.name = 'job:' || new_name AND intake._caller_acts_for(s.owner);
        DELETE FROM intake._budget b WHERE b.source = 'job:' || new_name;
        UPDATE intake._source s SET name = 'job:' || new_name WHERE s.name = source;
        UPDATE intake._budget b SET source = 'job:' || new_name WHERE b.source = source;
        UPDATE intake._sealed_token t SET source = 'job:' || new_name WHERE t.source = source;
    END IF;
    UPDATE intake._job j SET settings = intake._with_job_renamed(j.settings, job, new_name)
    WHERE j.settings <> intake._with_job_renamed(j.settings, job, new_name);
    UPDATE intake._output o SET settings = intake._with_job_renamed(o.settings, job, new_name)
    WHERE o.settings <> intake._with_job_renamed(o.settings, job, new_name);
END
$$;

CREATE FUNCTION intake.rename_job(job text, new_name text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.rename_job IS 'Gives a job another name, and keeps its marks, cases and history.';
