-- A moment as clocks in the zone show it, with their offset: 2026-01-01T00:00:00+09:00.
CREATE FUNCTION intake._spell_time(moment timestamptz, zone text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT to_char(moment AT TIME ZONE zone, 'YYYY-MM-DD"T"HH24:MI:SS')
        || CASE WHEN east < interval '0' THEN '-' ELSE '+' END || to_char(greatest(east, -east), 'HH24:MI')
    FROM (SELECT (moment AT TIME ZONE zone) - (moment AT TIME ZONE 'UTC')) offsets(east)
$$;

-- A bound of the windows, as clocks in the zone show it.
CREATE FUNCTION intake._window_bound(given text, zone text) RETURNS timestamp LANGUAGE sql STABLE
RETURN CASE WHEN given ~* ':[0-9]{2}([.][0-9]+)? *(z|[-+][0-9][0-9:]*)$' THEN given::timestamptz AT TIME ZONE zone
    ELSE given::timestamp END;

-- The windows that have begun. With none asked for, one row with no name.
CREATE FUNCTION intake._windows(windows jsonb, zone text)
RETURNS TABLE (name text, place bigint, variables jsonb, during tstzrange, final_after timestamptz)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    most constant integer := 100000;
    settings jsonb;
    origin timestamp;
    finish timestamp;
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
    latest := least(intake._now() AT TIME ZONE zone, finish - interval '1 microsecond');
    IF origin IS NULL OR step IS NULL OR step < interval '1 minute' THEN
        PERFORM intake._fail('invalid_parameter_value', 'windows need "from" and a "step" of at least a minute',
            'For example: {"from": "2026-01-01", "step": "1 month"}');
    ELSIF extract(epoch FROM latest - origin) > most * extract(epoch FROM step) THEN
        PERFORM intake._fail('program_limit_exceeded', format('there would be more than %s windows', most),
            'Take a longer step, or begin later.');
    END IF;
    -- Counted from the origin, so that months do not drift from the 31st to the 28th.
    RETURN QUERY
    SELECT to_char(l.starts, CASE WHEN l.starts::time = '00:00' AND step >= interval '1 day' THEN 'YYYY-MM-DD'
        ELSE 'YYYY-MM-DD"T"HH24:MI' END),
        (CASE settings ->> 'order' WHEN 'newest' THEN -n ELSE n END)::bigint,
        jsonb_build_object('window.start', intake._spell_time(m.starts, zone), 'window.end',
            intake._spell_time(m.ends, zone),
            'window.last', intake._spell_time(m.ends - interval '1 second', zone)),
        tstzrange(m.starts, m.ends), m.ends + (settings ->> 'lookback')::interval
    FROM generate_series(0, (extract(epoch FROM latest - origin) / extract(epoch FROM step) * 1.1)::integer + 1) n,
        LATERAL (SELECT origin + n * step, least(origin + (n + 1) * step, finish)) l(starts, ends),
        LATERAL (SELECT l.starts AT TIME ZONE zone, l.ends AT TIME ZONE zone) m(starts, ends)
    WHERE l.starts <= latest AND m.starts < m.ends;
END
$$;
