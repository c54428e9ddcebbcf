-- What a pass of a job with since asks for. A mark, which the extension's jobs/since/mark.rs moves, is held as a level:
-- the number itself, or a time in microseconds since 1970. settings are a job's, with their defaults.

-- The zone in which values that name none are read. {since} must be in the same, or it would come back shifted.
CREATE FUNCTION intake._zone_of_values(settings jsonb) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN settings ->> 'time_zone' IS NULL THEN current_setting('TimeZone') ELSE settings ->> 'zone' END;

CREATE FUNCTION intake._level_of(moment timestamptz) RETURNS bigint LANGUAGE sql STABLE
RETURN (extract(epoch FROM moment) * 1000000)::bigint;

CREATE FUNCTION intake._time_at(level numeric) RETURNS timestamptz LANGUAGE sql STABLE
RETURN to_timestamp(floor(level / 1000000)) + (level - floor(level / 1000000) * 1000000) * interval '1 microsecond';

-- The level of {since}, its text, and whether it comes from the mark. With no mark it is start, if there is one.
CREATE FUNCTION intake._since_from(settings jsonb, mark jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    start jsonb := settings #> '{since,start}';
    zone text := intake._zone_of_values(settings);
    is_time boolean := coalesce((mark ->> 'is_time')::boolean, jsonb_typeof(start) = 'string');
    lookback numeric := coalesce((settings #>> '{since,lookback}')::numeric, CASE WHEN is_time THEN 300e6 ELSE 1 END);
    level numeric := (mark ->> 'level')::numeric - lookback;
BEGIN
    IF jsonb_typeof(start) = 'string' THEN
        level := greatest(level, intake._level_of((intake._window_bound(start #>> '{}', zone)).moment));
    ELSIF jsonb_typeof(start) = 'number' THEN
        level := greatest(level, start::numeric);
    END IF;
    RETURN jsonb_build_object('level', CASE WHEN level > -9e18 THEN level::bigint END,
        'text', CASE WHEN is_time THEN intake._spell_time(intake._time_at(level), zone) ELSE level::text END,
        'is_partial', mark ->> 'level' IS NOT NULL);
END
$$;

-- For a pass that begins now. NULL for a job with no since.
CREATE FUNCTION intake._since_for_pass(own intake._own_run, p intake._partition) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    full_every interval := coalesce((own.settings #>> '{since,full_every}')::interval, (
        SELECT interval '7 days' FROM intake._output o
        WHERE o.job_id = p.job_id AND intake._scope_of(o.settings) IS NOT NULL LIMIT 1));
    is_full boolean := p.full_pass_at IS NULL OR (own.run).is_repair
        OR (p.full_pass_at + intake._less_slack(full_every) <= intake._now()) IS TRUE;
BEGIN
    RETURN CASE WHEN own.settings ->> 'since' IS NOT NULL
        THEN intake._since_from(own.settings, CASE WHEN NOT is_full THEN p.mark END) END;
END
$$;

CREATE FUNCTION intake._is_partial(p intake._partition) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN coalesce(p.pass_since -> 'is_partial' = 'true', false);

CREATE FUNCTION intake._since_variable(since jsonb) RETURNS jsonb LANGUAGE sql STABLE
RETURN CASE WHEN since IS NULL THEN '{}' ELSE jsonb_build_object('since', since -> 'text') END;

-- For a listing of all that the job collects.
CREATE FUNCTION intake._full_since_variable(settings jsonb) RETURNS jsonb LANGUAGE sql STABLE
RETURN intake._since_variable(CASE WHEN settings ->> 'since' IS NOT NULL THEN intake._since_from(settings, NULL) END);

-- The levels that a page's records are compared with. The first page fixes when the pass began.
CREATE FUNCTION intake._since_bounds(p intake._partition, source_time timestamptz) RETURNS jsonb LANGUAGE sql STABLE
RETURN CASE WHEN p.pass_since IS NOT NULL THEN jsonb_build_object(
    'since', p.pass_since -> 'level',
    'began', coalesce(p.pass_evidence -> 'began', to_jsonb(intake._level_of(coalesce(source_time, p.pass_started_at)))),
    'earlier_greatest', p.pass_evidence #> '{earlier,reading,levels,greatest}') END;

-- A time is shown in UTC.
CREATE FUNCTION intake._spell_mark(mark jsonb) RETURNS text
LANGUAGE sql STABLE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' AS $$
    SELECT CASE WHEN mark -> 'is_time' = 'true' THEN to_jsonb(intake._time_at((mark ->> 'level')::numeric)) #>> '{}'
        ELSE mark ->> 'level' END
$$;

-- What a mark rests on. It means nothing once this has changed.
CREATE FUNCTION intake._mark_basis(settings jsonb, columns jsonb) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_build_array(since -> 'column', since -> 'start', columns -> (since ->> 'column'))
    FROM (SELECT intake._settings('job', settings) -> 'since' WHERE settings ->> 'since' IS NOT NULL) s(since)
$$;
