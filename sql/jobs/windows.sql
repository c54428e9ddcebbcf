-- A moment as clocks in the zone show it, with their offset: 2026-01-01T00:00:00+09:00.
CREATE FUNCTION intake._spell_time(moment timestamptz, zone text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT to_char(moment AT TIME ZONE zone, 'YYYY-MM-DD"T"HH24:MI:SS')
        || CASE WHEN east < interval '0' THEN '-' ELSE '+' END || to_char(greatest(east, -east), 'HH24:MI')
    FROM (SELECT (moment AT TIME ZONE zone) - (moment AT TIME ZONE 'UTC')) offsets(east)
$$;

-- A bound of the windows: the moment, and the time that clocks in the zone show. With an offset it names one moment,
-- even in an hour that the clocks repeat.
CREATE FUNCTION intake._window_bound(given text, zone text, OUT moment timestamptz, OUT wall timestamp)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF given ~* ':[0-9]{2}([.][0-9]+)? *(z|[-+][0-9][0-9:]*)$' THEN
        moment := given::timestamptz;
        wall := moment AT TIME ZONE zone;
    ELSE
        wall := given::timestamp;
        moment := wall AT TIME ZONE zone;
    END IF;
END
$$;

-- The windows that have begun. With none asked for, one row with no name.
CREATE FUNCTION intake._windows(windows jsonb, zone text)
RETURNS TABLE (name text, place bigint, variables jsonb, during tstzrange, final_after timestamptz)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    most constant integer := 100000;
    settings jsonb;
    origin record;
    finish record;
    now timestamptz := intake._now();
    step interval;
    latest timestamp;
BEGIN
    IF windows IS NULL THEN
        RETURN QUERY SELECT NULL, 0::bigint, '{}'::jsonb, NULL::tstzrange, NULL::timestamptz;
        RETURN;
    END IF;
    settings := intake._settings('windows', windows);
    origin := intake._window_bound(settings ->> 'from', zone);
    finish := intake._window_bound(settings ->> 'until', zone);
    step := settings ->> 'step';
    latest := least(now AT TIME ZONE zone, finish.wall - interval '1 microsecond');
    IF origin.wall IS NULL OR step IS NULL OR step < interval '1 minute' THEN
        PERFORM intake._fail('invalid_parameter_value', 'windows need "from" and a "step" of at least a minute',
            'For example: {"from": "2026-01-01", "step": "1 month"}');
    ELSIF extract(epoch FROM latest - origin.wall) > most * extract(epoch FROM step) THEN
        PERFORM intake._fail('program_limit_exceeded', format('there would be more than %s windows', most),
            'Take a longer step, or begin later.');
    END IF;
    RETURN QUERY
    WITH walls AS (
        -- Counted from the origin, so that months do not drift from the 31st to the 28th. It runs two days over, to
        -- pass any change of the clocks.
        SELECT n, origin.wall + n * step AS wall FROM generate_series(0,
            (extract(epoch FROM latest - origin.wall + '2 days') / extract(epoch FROM step) * 1.1)::integer + 2) n
    ), bounds AS (
        -- A time that the clocks skip would lie after times that follow it.
        SELECT w.n, w.wall, CASE w.n WHEN 0 THEN origin.moment
            ELSE greatest(origin.moment, min(w.wall AT TIME ZONE zone) OVER (ORDER BY w.n DESC)) END AS starts
        FROM walls w
    ), spans AS (
        SELECT b.*, least(lead(b.starts, 1, b.starts) OVER (ORDER BY b.n), finish.moment) AS ends FROM bounds b
    )
    SELECT to_char(s.wall, CASE WHEN s.wall::time = '00:00' AND step >= interval '1 day' THEN 'YYYY-MM-DD'
            ELSE 'YYYY-MM-DD"T"HH24:MI' END),
        (CASE settings ->> 'order' WHEN 'newest' THEN -s.n ELSE s.n END)::bigint,
        jsonb_build_object(
            'window.start', intake._spell_time(s.starts, zone),
            'window.end', intake._spell_time(s.ends, zone),
            'window.last', intake._spell_time(s.ends - interval '1 second', zone)),
        tstzrange(s.starts, s.ends), s.ends + coalesce((settings ->> 'lookback')::interval, least(step, '24 hours'))
    FROM spans s WHERE s.starts <= now AND s.starts < s.ends;
END
$$;
