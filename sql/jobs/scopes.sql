-- A scope belongs to one partition, or one case. Two that shared it would delete each other's rows.

-- Who has listed each scope. case_key is empty for a partition's own pages.
CREATE TABLE intake._scope (
    job_id integer,
    output text,
    digest bigint,
    partition_id bigint,
    case_key text[] COLLATE "C",
    PRIMARY KEY (job_id, output, digest, partition_id, case_key)
);
CREATE INDEX ON intake._scope (partition_id, case_key);

-- A variable, and the strftime format that the driver's template gives it.
CREATE TYPE intake._scope_variable AS (name text, format text);

-- The variables of a claim that decide an output's scope. NULL if records, or the collector, have a say in it.
CREATE FUNCTION intake._scope_variables(o intake._output) RETURNS intake._scope_variable[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    rule jsonb;
    named intake._scope_variable[];
    variables intake._scope_variable[] := '{}';
BEGIN
    FOR rule IN SELECT o.columns -> c FROM jsonb_array_elements_text(intake._scope_of(o.settings)) c LOOP
        IF jsonb_typeof(rule) IS DISTINCT FROM 'object' OR NOT rule ?| '{value,variable}' THEN
            RETURN NULL;
        ELSIF rule ? 'variable' THEN
            -- The driver names a variable by its template.
            named := ARRAY(
                SELECT (m[1], m[2])::intake._scope_variable
                FROM regexp_matches(rule ->> 'variable', '[{]([^{}:]+)(?::([^{}]*))?', 'g') m);
            variables := variables
                || coalesce(nullif(named, '{}'), ARRAY[(rule ->> 'variable', NULL)::intake._scope_variable]);
        END IF;
    END LOOP;
    IF EXISTS (SELECT FROM unnest(variables) v WHERE v.name !~ '^(partition$|partition[.]|window[.]|case[.])') THEN
        RETURN NULL;
    END IF;
    RETURN variables;
END
$$;

-- As much of a variable's value as its format can show: of a window's bound, perhaps only the year, month or date.
CREATE FUNCTION intake._shown_value(variable intake._scope_variable, value text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN NOT starts_with(variable.name, 'window.') THEN value
    WHEN variable.format ~ '^([^%]|%[-_0]?[Yy])+$' THEN left(value, 4)
    WHEN variable.format ~ '^([^%]|%[-_0]?[YymbBh])+$' THEN left(value, 7)
    WHEN variable.format ~ '^([^%]|%[-_0]?[YymbBhdejFD])+$' THEN left(value, 10)
    ELSE value END;

-- Two jobs would delete each other's rows, unless a column of both scopes is another constant in each.
CREATE FUNCTION intake._require_sole_replacer(own intake._output) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    scope jsonb := intake._scope_of(own.settings);
BEGIN
    IF scope IS NULL THEN
        RETURN;
    END IF;
    PERFORM intake._fail('invalid_parameter_value',
        format('job "%s" already replaces rows of %s', j.name, own.target::regclass),
        format('Give both a scope with a column that is another constant in each, or run: SELECT intake.drop_job(%L);',
            j.name))
    FROM intake._output o JOIN intake._job j ON j.id = o.job_id
    WHERE o.job_id <> own.job_id AND o.target::oid = own.target::oid
      AND intake._scope_of(o.settings) IS NOT NULL AND NOT EXISTS (
          SELECT FROM jsonb_array_elements_text(scope) c
          WHERE intake._scope_of(o.settings) ? c AND own.columns -> c ->> 'value' <> o.columns -> c ->> 'value');
END
$$;

-- Refuses a job whose definition shows that a scope is shared. shared_by_cases is NULL unless it asks case by case.
CREATE FUNCTION intake._require_own_scopes(job intake._job, shared_by_cases text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    o intake._output;
    deciding intake._scope_variable[];
    names text[];
    sharing text;
BEGIN
    FOR o IN SELECT * FROM intake._output a WHERE a.job_id = job.id AND intake._scope_of(a.settings) IS NOT NULL LOOP
        PERFORM intake._require_sole_replacer(o);
        deciding := intake._scope_variables(o);
        CONTINUE WHEN deciding IS NULL;
        IF o.name <> '' AND job.settings #>> '{since,start}' IS NOT NULL THEN
            PERFORM intake._fail('invalid_parameter_value',
                format('job "%s" lists nothing from before its start, and would delete that from %s', job.name,
                    o.target),
                'Make the table a child, or give replace a scope that comes from the records.');
        END IF;
        names := ARRAY(SELECT v.name FROM unnest(deciding) v);
        IF shared_by_cases IS NOT NULL THEN
            SELECT 'case' INTO sharing
            WHERE NOT EXISTS (SELECT FROM unnest(names) n WHERE starts_with(n, 'case.') AND n <> ALL (shared_by_cases));
        ELSE
            -- A variable that a partition lacks comes from the collector.
            SELECT format('partition, such as "%s" and "%s"', min(p.name), max(p.name)) INTO sharing
            FROM intake._partition p WHERE p.job_id = job.id AND p.unlisted_at IS NULL AND p.variables ?& names
            GROUP BY ARRAY(SELECT intake._shown_value(v, p.variables ->> v.name) FROM unnest(deciding) v)
            HAVING count(*) > 1 LIMIT 1;
        END IF;
        IF sharing IS NOT NULL THEN
            PERFORM intake._fail('invalid_parameter_value',
                format('job "%s" replaces the same rows of %s for more than one %s', job.name, o.target, sharing),
                format('Give replace a scope: the columns that tell the rows of one from those of another, as in '
                    'replace = ["shop"] with columns.shop.value = "{%s}".',
                    CASE sharing WHEN 'case' THEN 'case.COLUMN' ELSE 'partition' END));
        END IF;
    END LOOP;
END
$$;

-- The scopes that a page, or with is_whole all pages of a list, had for a table.
CREATE TYPE intake._scopes AS (partition_id bigint, case_key text, output text, digests bigint[], is_whole boolean);

-- Stores the scopes of the pages, and gives up those that a whole list no longer has.
CREATE FUNCTION intake._note_scopes(job_id integer, listed intake._scopes[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_variable
DECLARE
    old intake._scope;
BEGIN
    INSERT INTO intake._scope
    SELECT job_id, l.output, d, l.partition_id, l.case_key::text[] FROM unnest(listed) l, unnest(l.digests) d
    WHERE NOT l.is_whole ON CONFLICT DO NOTHING;
    FOR old IN
        SELECT s.* FROM unnest(listed) l, LATERAL (
            SELECT * FROM intake._scope o
            WHERE (o.partition_id, o.case_key, o.output) = (l.partition_id, l.case_key::text[], l.output) OFFSET 0) s
        WHERE l.is_whole
        EXCEPT
        SELECT job_id, l.output, d, l.partition_id, l.case_key::text[] FROM unnest(listed) l, unnest(l.digests) d
        WHERE l.is_whole
    LOOP
        DELETE FROM intake._scope s
        WHERE (s.job_id, s.output, s.digest, s.partition_id, s.case_key)
            = (job_id, old.output, old.digest, old.partition_id, old.case_key);
    END LOOP;
END
$$;

-- Says who else has listed one of the scopes, if anybody has. A complete partition is then read again: the scope may
-- only have moved from there to here.
CREATE FUNCTION intake._scope_rival(partition_id bigint, case_key text, output text, digests bigint[])
RETURNS text LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    job integer := (SELECT p.job_id FROM intake._partition p WHERE p.id = partition_id);
    rival text;
    resting bigint[];
BEGIN
    SELECT min(coalesce('case ' || array_to_string(nullif(s.case_key, '{}'), '/'), format('partition "%s"', p.name))),
        array_agg(DISTINCT p.id) FILTER (WHERE s.case_key = '{}' AND p.state = 'complete' AND p.claimed_by IS NULL)
    INTO rival, resting
    FROM unnest(digests) d, LATERAL (
        SELECT * FROM intake._scope l WHERE (l.job_id, l.output, l.digest) = (job, output, d) OFFSET 0) s
    JOIN intake._partition p ON p.id = s.partition_id AND p.unlisted_at IS NULL
    WHERE s.case_key <> case_key::text[] OR s.case_key = '{}' AND s.partition_id <> partition_id;
    IF resting IS NOT NULL THEN
        PERFORM intake._reset_partitions(job, resting);
    END IF;
    RETURN rival;
END
$$;
