-- For crawlers that have their own queue, and so no run and no claim.

-- The partition that such a crawler names, which is made if it is new.
CREATE FUNCTION intake._outside_partition(job text, partition text) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    owned integer := (intake._own_job(job)).id;
BEGIN
    PERFORM intake._require_name('partition', partition);
    IF NOT EXISTS (SELECT FROM intake._partition p WHERE (p.job_id, p.name) = (owned, partition)) THEN
        -- Every new job has a partition named default. Such a crawler never reads it, so it would stay unfinished.
        DELETE FROM intake._partition p WHERE (p.job_id, p.name, p.variables) = (owned, 'default', '{}')
            AND p.pass_started_at IS NULL AND p.settled_at IS NULL
          AND NOT EXISTS (SELECT FROM intake._audit a WHERE (a.job_id, a.partition) = (owned, p.name));
        INSERT INTO intake._partition (job_id, name, place, variables)
        VALUES (owned, partition, 0, jsonb_build_object('partition', partition))
        ON CONFLICT DO NOTHING;
    END IF;
    UPDATE intake._partition p SET unlisted_at = NULL
    WHERE (p.job_id, p.name) = (owned, partition) AND p.unlisted_at IS NOT NULL;
    RETURN (SELECT p FROM intake._partition p WHERE (p.job_id, p.name) = (owned, partition));
END
$$;

CREATE FUNCTION intake._report(job text, partition text, failure text, detail text, url text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    named intake._partition := intake._outside_partition(job, partition);
    moment timestamptz := intake._now();
BEGIN
    IF named.claimed_by IS NOT NULL THEN
        PERFORM intake._reap_runs(named.job_id);
    END IF;
    PERFORM intake._require_name('failure', failure) WHERE failure IS NOT NULL;
    -- A run that holds the partition settles it itself.
    PERFORM FROM intake._partition p WHERE p.id = named.id AND p.claimed_by IS NULL FOR NO KEY UPDATE;
    IF FOUND THEN
        PERFORM intake._note_outside(named.id, failure IS NOT NULL);
    END IF;
    IF failure IS NOT NULL THEN
        INSERT INTO intake._failure (job_id, partition, kind, detail, failed_at, url)
        VALUES (named.job_id, partition, failure, left(detail, 2000), moment, intake._link(url));
        RETURN;
    END IF;
    UPDATE intake._failure f SET resolved_at = moment
    WHERE (f.job_id, f.partition) = (named.job_id, partition) AND f.resolved_at IS NULL;
    PERFORM intake._note_outside_change(named.job_id);
END
$$;

CREATE FUNCTION intake.report(
    job text, partition text, failure text DEFAULT NULL, detail text DEFAULT NULL, url text DEFAULT NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.report
IS 'Records that a partition was crawled, or the kind of failure that it met, with no run or claim.';
