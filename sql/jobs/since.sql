-- The extension's jobs/since/mark.rs moves a mark. Its level is a number, or a time in microseconds since 1970.

-- {since} and {now} for a listing of all that a job with these settings collects.
CREATE FUNCTION intake._full_since_variable(settings jsonb) RETURNS jsonb
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_full_since_variable';

-- A time is shown in UTC.
CREATE FUNCTION intake._spell_mark(mark jsonb) RETURNS text
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' AS $$
    SELECT CASE WHEN mark -> 'is_time' = 'true'
        THEN to_jsonb(to_timestamp(div(point, 1000000)) + mod(point, 1000000) * interval '1 microsecond') #>> '{}'
        ELSE point::text END
    FROM (SELECT (mark ->> 'level')::numeric) m(point)
$$;

-- What a mark rests on. It means nothing once this has changed.
CREATE FUNCTION intake._mark_basis(settings jsonb, columns jsonb) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_build_array(since -> 'column', since -> 'next', since -> 'start', columns -> (since ->> 'column'))
    FROM (SELECT intake._settings('job', settings) -> 'since' WHERE settings ->> 'since' IS NOT NULL) s(since)
$$;
