-- What a job's partitions are.

-- A partition that is new (with no id), has changed, or has left the list (with no name).
CREATE TYPE intake._redefinition AS (
    id bigint, name text, place bigint, variables jsonb, version text, during tstzrange, final_after timestamptz,
    is_outdated boolean
);

CREATE FUNCTION intake._redefine(job_id integer, changes intake._redefinition[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan SET jit = off AS $$
#variable_conflict use_variable
BEGIN
    INSERT INTO intake._partition (job_id, name, place, variables, version, during, final_after)
    SELECT job_id, c.name, c.place, c.variables, c.version, c.during, c.final_after
    FROM unnest(changes) c WHERE c.id IS NULL;
    changes := ARRAY(SELECT c FROM unnest(changes) c WHERE c.id IS NOT NULL);
    IF cardinality(changes) = 0 THEN
        RETURN;
    END IF;
    -- One that returns to its list is read again, in full.
    PERFORM intake._reset_partitions(job_id, ARRAY(
        SELECT p.id FROM intake._partition p JOIN unnest(changes) c USING (id)
        WHERE c.name IS NOT NULL AND p.unlisted_at IS NOT NULL));
    UPDATE intake._partition p
    SET (place, variables, version, during, final_after, unlisted_at, revision)
        = (c.place, c.variables, c.version, c.during, c.final_after, NULL, intake._next_revision(p.revision))
    FROM unnest(changes) c WHERE p.id = c.id AND c.name IS NOT NULL;
    UPDATE intake._partition p SET unlisted_at = intake._now(), revision = intake._next_revision(p.revision)
    FROM unnest(changes) c WHERE p.id = c.id AND c.name IS NULL;
    PERFORM intake._unsettle_windows(ARRAY(SELECT c.id FROM unnest(changes) c WHERE c.during IS NOT NULL));
    PERFORM intake._reset_partitions(job_id, ARRAY(
        SELECT c.id FROM unnest(changes) c WHERE c.name IS NOT NULL AND c.is_outdated), false);
END
$$;

-- The partitions are those of the array or, if there is a query, those that it gives. place is the order of reading. A
-- change of place alone is written only for an array, whose order the user chose, and only while the partition is
-- unread. With among, the partitions of other names stay as they are.
CREATE FUNCTION intake._set_partitions(owned intake._job, partitions jsonb, query text, windows jsonb, among text[])
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_custom_plan SET cursor_tuple_fraction = 1 SET jit = off AS $$
DECLARE
    kind intake._list_kind := CASE WHEN query IS NOT NULL OR among IS NOT NULL THEN 'relation'
        WHEN partitions IS NOT NULL OR windows IS NOT NULL THEN 'array' END;
    change intake._redefinition;
    changes intake._redefinition[] := '{}';
    too_long text;
BEGIN
    FOR change IN
        WITH listed AS (
            SELECT * FROM intake._listed_partitions(partitions) WHERE query IS NULL
            UNION ALL
            SELECT * FROM intake._queried_partitions(query) WHERE query IS NOT NULL
        ), wanted AS (
            SELECT coalesce(l.name || '/' || w.name, l.name, w.name, 'default') AS name,
                w.place * 4294967296 + l.place AS place, l.variables || w.variables AS variables, l.version, w.during,
                w.final_after
            FROM listed l, intake._windows(windows, intake._settings('job', owned.settings) ->> 'zone') w
        )
        SELECT p.id, w.name, w.place, w.variables, w.version, w.during, w.final_after,
            p.during IS DISTINCT FROM w.during OR p.state = 'complete' AND p.version IS DISTINCT FROM w.version
                -- Its rows may have gone with the row that listed it.
                OR p.unlisted_at IS NOT NULL
                -- A pass that 0.1.0 began has not kept its variables.
                OR p.checkpoint IS NOT NULL AND p.pass_stage IS NULL AND p.variables <> w.variables
        FROM wanted w FULL JOIN (
            SELECT * FROM intake._partition s WHERE s.job_id = owned.id AND among IS NULL
            UNION ALL SELECT s.* FROM unnest(among) a, LATERAL (
                SELECT * FROM intake._partition l WHERE (l.job_id, l.name) = (owned.id, a) OFFSET 0) s
        ) p ON p.name = w.name
        WHERE CASE WHEN w.name IS NULL THEN p.unlisted_at IS NULL
            ELSE (p.variables, p.version, p.during, p.final_after, p.unlisted_at)
                    IS DISTINCT FROM (w.variables, w.version, w.during, w.final_after, NULL)
                OR p.place <> w.place AND (p.place = 0 OR kind IS DISTINCT FROM 'relation'
                    AND p.state IN ('new', 'open')) END
        ORDER BY w.place
    LOOP
        IF octet_length(change.variables ->> 'partition') > 1000 THEN
            too_long := format('a row is left out of its partitions, since its key is over 1000 bytes: "%s..."',
                left(change.name, 60));
            CONTINUE;
        END IF;
        changes := changes || change;
        IF cardinality(changes) = 5000 THEN
            PERFORM intake._redefine(owned.id, changes);
            changes := '{}';
        END IF;
    END LOOP;
    PERFORM intake._redefine(owned.id, changes) WHERE cardinality(changes) > 0;
    UPDATE intake._job j SET (left_out, listed_from) = (too_long, kind)
    WHERE j.id = owned.id AND among IS NULL AND (owned.left_out, owned.listed_from) IS DISTINCT FROM (too_long, kind);
END
$$;

CREATE FUNCTION intake._count_partitions(job_id integer) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT count(*) FROM intake._partition p WHERE p.job_id = _count_partitions.job_id AND p.unlisted_at IS NULL);
END
$$;

CREATE FUNCTION intake._define_partitions(job text, partitions jsonb, windows jsonb) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned intake._job := intake._own_job(job);
    requested text[];
BEGIN
    -- Two drivers that start together would otherwise insert the same rows in different orders.
    PERFORM intake._lock_partitions(owned.id);
    requested := intake._take_requests(owned.id);
    -- Most jobs have no list and never had one, and comparing lists takes a plan of its own.
    IF num_nonnulls(partitions, windows, owned.listed_from) > 0 OR ARRAY['default'] <> ARRAY(
        SELECT p.name FROM intake._partition p WHERE p.job_id = owned.id AND p.unlisted_at IS NULL LIMIT 2)
    THEN
        PERFORM intake._set_partitions(owned, partitions, NULL, windows, NULL);
    END IF;
    PERFORM intake._mark_refreshed(owned.id, requested) WHERE requested <> '{}';
    RETURN intake._count_partitions(owned.id);
END
$$;

CREATE FUNCTION intake.define_partitions(job text, partitions jsonb DEFAULT NULL, windows jsonb DEFAULT NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.define_partitions
IS 'Sets a job''s partitions: each of a list, in each date window up to now.';

-- No run has started yet, so only the job's lock_timeout keeps the drivers that wait here from taking every connection.
-- The SET clause puts the session's own back.
CREATE FUNCTION intake._define_partitions_from(
    job text, relation regclass, key text[], version text, columns text[], windows jsonb, refreshed boolean
) RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
DECLARE
    owned intake._job := intake._own_job(job);
    longest_wait interval := intake._settings('job', owned.settings) ->> 'lock_timeout';
    query text := intake._partitions_query(relation, key, version, columns);
    requested text[];
    found_rows jsonb;
BEGIN
    PERFORM set_config('lock_timeout', least(extract(epoch FROM longest_wait) * 1000, 2147483647)::integer::text, true);
    PERFORM intake._lock_partitions(owned.id);
    requested := intake._take_requests(owned.id);
    IF refreshed AND windows IS NULL AND cardinality(requested) <= 1000 AND array_position(requested, NULL) IS NULL THEN
        found_rows := intake._queried_items(intake._partitions_query(
            relation, key, version, columns, intake._key_condition(relation, key, requested)));
        -- A key may have been spelled another way, such as a uuid in capitals.
        requested := ARRAY(SELECT unnest(requested) UNION SELECT r ->> 'name' FROM jsonb_array_elements(found_rows) r);
        PERFORM intake._set_partitions(owned, found_rows, NULL, NULL, requested);
    ELSE
        PERFORM intake._set_partitions(owned, NULL, query, windows, NULL);
    END IF;
    PERFORM intake._mark_refreshed(owned.id, requested) WHERE requested <> '{}';
    RETURN coalesce(jsonb_array_length(found_rows), intake._count_partitions(owned.id));
END
$$;

CREATE FUNCTION intake.define_partitions_from(
    job text, relation regclass, key text[], version text DEFAULT NULL, columns text[] DEFAULT NULL,
    windows jsonb DEFAULT NULL, refreshed boolean DEFAULT false
) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.define_partitions_from
IS 'Sets a job''s partitions to the rows of a table or view, however many those are.';

CREATE FUNCTION intake._reopen(job text, partition text) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned integer := (intake._own_job(job)).id;
    ids bigint[] := ARRAY(
        SELECT p.id FROM intake._partition p WHERE p.job_id = owned AND (partition IS NULL OR p.name = partition));
    listed bigint;
BEGIN
    PERFORM intake._lock_partitions(owned), intake._require_partition(owned, job, partition);
    listed := intake._reset_partitions(owned, ids);
    PERFORM intake._allow_deleting(ids);
    -- If all are read in one round, that shows anew which lines they share.
    DELETE FROM intake._held_deletion h
    WHERE h.partition_id = ANY (ids) AND h.cause = 'shared' AND NOT h.is_released AND partition IS NULL;
    RETURN listed;
END
$$;

CREATE FUNCTION intake.reopen(job text, partition text DEFAULT NULL) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.reopen IS 'Makes one partition, or all of a job''s, start again from the first page.';

CREATE FUNCTION intake._reopen_windows(job text, from_time timestamp, until_time timestamp, deleting boolean)
RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned intake._job := intake._own_job(job);
    zone text := intake._settings('job', owned.settings) ->> 'zone';
    ids bigint[];
BEGIN
    PERFORM intake._lock_partitions(owned.id);
    IF (from_time < until_time) IS NOT FALSE THEN
        ids := ARRAY(SELECT p.id FROM intake._partition p WHERE p.job_id = owned.id AND p.unlisted_at IS NULL
            AND p.during && tstzrange(from_time AT TIME ZONE zone, until_time AT TIME ZONE zone));
    END IF;
    IF coalesce(cardinality(ids), 0) = 0 THEN
        PERFORM intake._fail('invalid_parameter_value', format('job "%s" has no window in that time', job),
            'The first time must lie before the second. The view intake.partitions has each window_start.');
    END IF;
    PERFORM intake._reset_partitions(owned.id, ids);
    PERFORM intake._allow_deleting(ids) WHERE deleting;
    RETURN cardinality(ids);
END
$$;

CREATE FUNCTION intake.reopen_windows(
    job text, from_time timestamp DEFAULT NULL, until_time timestamp DEFAULT NULL, deleting boolean DEFAULT false
) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.reopen_windows
IS 'Has the windows that overlap a time, in the job''s zone, read again. With deleting, final ones may lose rows.';
