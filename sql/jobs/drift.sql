-- A table's fields are watched by the extension's jobs/drift.rs, which has their form.

CREATE FUNCTION intake._save_fields(job_id integer, output text, fields jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    UPDATE intake._output o SET fields = fields, fields_since = coalesce(o.fields_since, intake._now())
    WHERE (o.job_id, o.name) = (job_id, output);
END
$$;

-- Whether records have come for the same table by another way.
CREATE FUNCTION intake._is_shared(job_id integer, output text, target oid) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    RETURN EXISTS (
        SELECT FROM intake._output o
        WHERE o.target::oid = target AND (o.job_id, o.name) <> (job_id, output) AND o.fields IS NOT NULL);
END
$$;

-- What the job that a preview is about, which is the one with that source, knows of its table.
CREATE FUNCTION intake._previewed_output(target oid, source text, OUT fields jsonb, OUT is_shared boolean)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_agg(o.fields) FILTER (WHERE is_own) -> 0, count(*) > bool_or(is_own)::integer IS TRUE
    FROM intake._output o JOIN intake._job j ON j.id = o.job_id,
        LATERAL (SELECT o.name = '' AND j.settings ->> 'source' IS NOT DISTINCT FROM $2) own(is_own)
    WHERE o.target::oid = $1 AND o.fields IS NOT NULL
$$;

-- A change to the table settles drift at once, though the next page is the first to take it out of fields.
CREATE VIEW intake.drift AS
SELECT j.name AS job, o.target::regclass, k.kind,
    intake._shown(k.kind = 'missing' OR intake._is_own(j.owner), d.key) AS name, d.value::timestamptz AS noticed_at
FROM intake._job j JOIN intake._output o ON o.job_id = j.id, (VALUES ('new'), ('missing')) k(kind),
    pg_catalog.jsonb_each_text(o.fields -> k.kind) d
WHERE (k.kind = 'missing') = (pg_catalog.lower(pg_catalog.replace(d.key, '_', '')) = ANY (ARRAY(
    SELECT pg_catalog.lower(pg_catalog.replace(a.attname::text COLLATE "default", '_', ''))
    FROM pg_catalog.pg_attribute a WHERE a.attrelid = o.target AND a.attnum > 0)));
COMMENT ON VIEW intake.drift IS 'Each field that is new and has no column, and each column that is no longer fed.';

CREATE FUNCTION intake._accept_drift(job text, name text) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    owned integer := (intake._own_job(job)).id;
    accepted bigint := (SELECT count(*) FROM intake.drift d WHERE d.job = job AND d.name = coalesce(name, d.name));
    released jsonb := jsonb_build_object(coalesce(name, ''), (extract(epoch FROM intake._now()) * 1e6)::bigint);
BEGIN
    IF name IS NULL THEN
        -- A page that failed on drift has recorded none, so the baseline is taken anew.
        UPDATE intake._output o
        SET fields_since = NULL, fields = o.fields - ARRAY['always', 'sometimes', 'missing']
            || jsonb_build_object('new', '{}'::jsonb, 'released', released,
                'known', o.fields -> 'known' || jsonb_path_query_array(o.fields, '$.new.keyvalue().key'))
        WHERE o.job_id = owned AND o.fields IS NOT NULL;
    ELSE
        UPDATE intake._output o
        SET fields = o.fields #- ARRAY['new', name] #- ARRAY['missing', name] #- ARRAY['sometimes', name]
            || jsonb_build_object('known', (o.fields -> 'known') - name || to_jsonb(name),
                'always', coalesce((o.fields -> 'always') - name, '[]'),
                'released', coalesce(o.fields -> 'released', '{}') || released)
        WHERE o.job_id = owned AND o.fields IS NOT NULL;
    END IF;
    RETURN accepted;
END
$$;

CREATE FUNCTION intake.accept_drift(job text, name text DEFAULT NULL) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.accept_drift
IS 'Settles the drift of one field or column, or all of a job''s, and lets held values go. Returns how many.';
