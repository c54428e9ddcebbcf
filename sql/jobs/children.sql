-- A child table mirrors a list inside the records of its parent.

CREATE VIEW intake.children AS
SELECT j.name AS job, o.name, o.target::regclass, o.records, o.link AS parent, nullif(o.parent, '') AS "of", o.key,
    CASE WHEN intake._is_own(j.owner) THEN o.columns END AS columns,
    intake._shown_settings(intake._is_own(j.owner), o.settings) AS settings
FROM intake._output o JOIN intake._job j ON j.id = o.job_id WHERE o.parent IS NOT NULL;
COMMENT ON VIEW intake.children IS 'Each child table as it was defined.';

-- Refuses a parent that is missing, or is the child itself or one below it.
CREATE FUNCTION intake._require_parent(job intake._job, child text, parent text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    deepest constant integer := 8;
    above text := parent;
BEGIN
    IF NOT EXISTS (SELECT FROM intake._output o WHERE (o.job_id, o.name) = (job.id, above)) THEN
        PERFORM intake._fail('undefined_object',
            format('job "%s" has no table%s for child "%s"', job.name, ' named "' || nullif(parent, '') || '"', child),
            'Define the parent first.');
    END IF;
    FOR depth IN 1 .. deepest LOOP
        EXIT WHEN above = child;
        SELECT o.parent INTO above FROM intake._output o WHERE (o.job_id, o.name) = (job.id, above);
        IF above IS NULL THEN
            RETURN;
        END IF;
    END LOOP;
    PERFORM intake._fail('invalid_parameter_value',
        format('child "%s" would lie below itself, or more than %s levels deep', child, deepest), 'Correct its "of".');
END
$$;

-- Checks a child's link against the table of its parent.
CREATE FUNCTION intake._validate_link(
    target regclass, key text[], columns jsonb, settings jsonb, child text, link jsonb
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_validate_link';

CREATE FUNCTION intake._define_child(
    job text, name text, target regclass, records text, parent jsonb, key text[], columns jsonb, settings jsonb,
    "of" text
) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    owned intake._job := intake._own_job(job);
    above text := coalesce("of", '');
BEGIN
    PERFORM intake._require_free_name(owned, name, true), intake._require_name('records', records),
        intake._require_parent(owned, name, above), intake._settings('child', settings);
    IF jsonb_typeof(parent) IS DISTINCT FROM 'object' OR parent = '{}'
        OR parent @? 'strict $.* ? (@.type() != "string")'
    THEN
        PERFORM intake._fail('invalid_parameter_value', format('invalid parent for child "%s"', name),
            'Give each of the child''s columns with the parent''s that feeds it, such as {"order_id": "id"}.');
    END IF;
    settings := coalesce(nullif(settings, 'null'), '{}');
    IF records ~ '^[$][.[]' THEN
        PERFORM intake._fail('invalid_parameter_value', format('the records of child "%s" cannot be a JSONPath', name),
            'Give the list''s field or JSON Pointer, and leave lines out with the setting skip_when.');
    END IF;
    PERFORM intake._validate_output(target, key, columns, settings, parent);
    PERFORM intake._store_output(owned.id, name, target, key, columns, settings);
    PERFORM intake._lock_job(owned.id) FROM intake._output o
    WHERE (o.job_id, o.name) = (owned.id, name)
      AND (o.parent, o.records, o.link) IS DISTINCT FROM (above, records, parent);
    IF FOUND THEN
        UPDATE intake._output o SET (parent, records, link, fields) = (above, records, parent, NULL)
        WHERE (o.job_id, o.name) = (owned.id, name);
        PERFORM intake._reset_partitions(owned.id, ARRAY(
            SELECT p.id FROM intake._partition p WHERE p.job_id = owned.id));
        PERFORM intake._close_rejects_of(owned.id, name);
        UPDATE intake._job j SET found = array_remove(j.found, 'list ' || name) WHERE j.id = owned.id;
    END IF;
    PERFORM intake._validate_link(o.target, o.key, o.columns, o.settings, name, parent)
    FROM intake._output o WHERE (o.job_id, o.name) = (owned.id, above);
END
$$;

CREATE FUNCTION intake.define_child(
    job text, name text, target regclass, records text, parent jsonb, key text[] DEFAULT NULL,
    columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL, "of" text DEFAULT NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.define_child
IS 'Gives a job a table that mirrors a list inside each record, and is written in the same commit.';

CREATE FUNCTION intake._drop_child(job text, name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    owned integer := (intake._own_job(job)).id;
BEGIN
    PERFORM intake._lock_job(owned);
    DELETE FROM intake._output o WHERE (o.job_id, o.name) = (owned, name) AND o.parent IS NOT NULL;
    IF NOT FOUND THEN
        PERFORM intake._fail('undefined_object', format('job "%s" has no child "%s"', job, name),
            'The view intake.children lists them.');
    END IF;
    PERFORM intake._close_rejects_of(owned, name);
    PERFORM intake.drop_child(job, o.name) FROM intake._output o WHERE (o.job_id, o.parent) = (owned, name);
END
$$;

CREATE FUNCTION intake.drop_child(job text, name text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.drop_child IS 'Makes a job forget a child, and those below it. Their tables stay.';
