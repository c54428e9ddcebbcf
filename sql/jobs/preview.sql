CREATE TYPE intake.preview_result AS (
    received bigint,
    inserted bigint,
    updated bigint,
    unchanged bigint,
    duplicates bigint,
    rejected bigint,
    unknown_fields text[],
    rejects jsonb,
    columns jsonb,
    warnings text[],
    skipped bigint,
    deleted bigint
);
COMMENT ON TYPE intake.preview_result IS 'What an upsert would do, and what would feed each column.';

CREATE FUNCTION intake.preview(
    target regclass, records text, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL,
    variables jsonb DEFAULT NULL
) RETURNS intake.preview_result LANGUAGE c AS 'MODULE_PATHNAME', 'intake_preview';
COMMENT ON FUNCTION intake.preview IS 'Converts and compares records as upsert would, and writes nothing.';

CREATE FUNCTION intake._preview_partitions(partitions jsonb, windows jsonb, settings jsonb, at_most integer)
RETURNS SETOF jsonb LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT l.variables || w.variables || intake._full_since_variable(settings)
    FROM intake._listed_partitions(partitions) l,
        intake._windows(windows, intake._settings('job', settings) ->> 'zone') w
    ORDER BY w.place, l.place LIMIT at_most
$$;

CREATE FUNCTION intake.preview_partitions(
    partitions jsonb, windows jsonb, settings jsonb DEFAULT NULL, at_most integer DEFAULT 10
) RETURNS SETOF jsonb LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.preview_partitions
IS 'The variables of the first partitions that define_partitions would make.';

CREATE FUNCTION intake._preview_partition(partitions jsonb, windows jsonb, settings jsonb) RETURNS jsonb
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake.preview_partitions(partitions, windows, settings, 1)
$$;

CREATE FUNCTION intake.preview_partition(partitions jsonb, windows jsonb, settings jsonb DEFAULT NULL) RETURNS jsonb
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.preview_partition
IS 'The variables of the first partition that define_partitions would make.';

CREATE FUNCTION intake._preview_source(settings jsonb) RETURNS interval
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce((intake._settings('source', settings) ->> 'spacing')::interval, '0')
$$;

CREATE FUNCTION intake.preview_source(settings jsonb) RETURNS interval
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.preview_source IS 'The time between two requests to a source with these settings.';
