-- What tracking adds to the writing of a page.

-- Advances the cases whose rows a page has written, and says whether one came out of hiding.
CREATE FUNCTION intake._page_revives(job text, keys text[]) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN count(*) > 0 FROM intake._advance_cases(job, keys, '{"kind": "rows"}', true) r
    WHERE r.state = 'active' AND r.relabelled > 0;
END
$$;

-- Notes the hidden cases that a page still lists, so that they are asked about again.
CREATE FUNCTION intake._note_listed(job text, keys text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tracking intake._tracking := intake._tracked(job);
BEGIN
    keys := ARRAY(
        SELECT k FROM unnest(intake._canonical_keys(tracking, keys)) k, LATERAL (
            SELECT * FROM intake._case l WHERE (l.job_id, l.key) = (tracking.job_id, k::text[]) OFFSET 0) c
        WHERE c.state = ANY (intake._states_of_absence(tracking)) AND NOT c.is_listed AND NOT c.is_by_row);
    IF keys <> '{}' THEN
        PERFORM intake._advance_cases(tracking.job, keys, '{"kind": "listed"}', true);
    END IF;
END
$$;

-- What the extension's cases/pages.rs needs to know of a tracker.
CREATE TYPE intake._page_tracking AS (
    job text, case_key text, status_column text, due_column text, sold text, hidden text[]
);

-- NULL if the table's cases are not tracked.
CREATE FUNCTION intake._tracking_for(target oid) RETURNS intake._page_tracking
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tracker text := intake._tracker_of(target);
    t intake._tracking;
BEGIN
    IF tracker IS NULL THEN
        RETURN NULL;
    END IF;
    t := intake._tracked(tracker);
    RETURN (tracker, intake._key_of_row(t), t.status_column::text, t.due_column::text, t.settings #>> '{labels,sold}',
        ARRAY(SELECT jsonb_array_elements_text(t.settings -> 'hidden_labels')));
END
$$;
