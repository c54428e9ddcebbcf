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
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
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
                'Give replace a scope: the columns that tell the rows of one from those of another.');
        END IF;
    END LOOP;
END
$$;

-- Done with each page, since another partition may end while this one is still being read.
CREATE FUNCTION intake._note_scopes(
    claimed intake._partition, case_key text[], outputs intake._page_output[], writes intake._write[]
) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    FOR i IN 1 .. cardinality(outputs) LOOP
        -- A partition with no variables is its job's only one, so no other can share its scopes.
        CONTINUE WHEN writes[i].shape IS NULL OR claimed.variables = '{}';
        INSERT INTO intake._scope
        SELECT claimed.job_id, outputs[i].name, d, claimed.id, _note_scopes.case_key
        FROM unnest(writes[i].scope_digests) d ON CONFLICT DO NOTHING;
    END LOOP;
END
$$;

-- Gives up the scopes that a whole pass has not listed.
CREATE FUNCTION intake._drop_old_scopes(claimed intake._partition, case_key text[], verdict jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    old record;
BEGIN
    FOR old IN
        SELECT s.output, s.digest FROM intake._scope s WHERE (s.partition_id, s.case_key) = (claimed.id, case_key)
          AND verdict -> 'replacements' @> jsonb_build_array(jsonb_build_object('name', s.output))
        EXCEPT SELECT l.output, unnest(l.scope_digests) FROM intake._listing l WHERE l.partition_id = claimed.id
    LOOP
        DELETE FROM intake._scope s
        WHERE (s.job_id, s.output, s.digest, s.partition_id, s.case_key)
            = (claimed.job_id, old.output, old.digest, claimed.id, case_key);
    END LOOP;
END
$$;

-- Says who else has listed one of the scopes, if anybody has. A complete partition is then read again: the scope may
-- only have moved from there to here.
CREATE FUNCTION intake._scope_rival(claimed intake._partition, case_key text[], output text, digests bigint[])
RETURNS text LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    rival text;
    resting bigint[];
BEGIN
    SELECT min(coalesce('case ' || array_to_string(nullif(s.case_key, '{}'), '/'), format('partition "%s"', p.name))),
        array_agg(DISTINCT p.id) FILTER (WHERE s.case_key = '{}' AND p.state = 'complete' AND p.claimed_by IS NULL)
    INTO rival, resting
    FROM unnest(digests) d, LATERAL (
        SELECT * FROM intake._scope l WHERE (l.job_id, l.output, l.digest) = (claimed.job_id, output, d) OFFSET 0) s
    JOIN intake._partition p ON p.id = s.partition_id AND p.unlisted_at IS NULL
    WHERE s.case_key <> case_key OR s.case_key = '{}' AND s.partition_id <> claimed.id;
    IF resting IS NOT NULL THEN
        PERFORM intake._reset_partitions(claimed.job_id, resting);
    END IF;
    RETURN rival;
END
$$;
