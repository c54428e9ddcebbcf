-- What tracking adds to the writing of a page.

-- Advances the cases whose rows a page has written, and says whether one came out of hiding.
CREATE FUNCTION intake._page_revives(job text, keys text[]) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF coalesce(cardinality(keys), 0) = 0 THEN
        RETURN false;
    END IF;
    RETURN count(*) > 0 FROM intake._advance_cases(job, keys, '{"kind": "rows"}', true) r
    WHERE r.state = 'active' AND r.relabelled > 0;
END
$$;

-- Notes the hidden cases that a page still lists, so that they are asked about again.
CREATE FUNCTION intake._note_listed(tracking intake._tracking, keys text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF coalesce(cardinality(keys), 0) = 0 THEN
        RETURN;
    END IF;
    keys := ARRAY(
        SELECT k FROM unnest(intake._canonical_keys(tracking, keys)) k, LATERAL (
            SELECT * FROM intake._case l WHERE (l.job_id, l.key) = (tracking.job_id, k::text[]) OFFSET 0) c
        WHERE c.state = ANY (intake._states_of_absence(tracking)) AND NOT c.is_listed AND NOT c.is_by_row);
    IF keys <> '{}' THEN
        PERFORM intake._advance_cases(tracking.job, keys, '{"kind": "listed"}', true);
    END IF;
END
$$;

-- The counts of records that were written twice, each counted once.
CREATE FUNCTION intake._add_rewrite(first intake._write, second intake._write) RETURNS intake._write
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    more bigint := least((SELECT count(*) FROM (SELECT unnest(second.written) EXCEPT SELECT unnest(first.written)) s),
        second.updated, first.unchanged);
BEGIN
    first.updated := first.updated + more;
    first.unchanged := first.unchanged - more;
    RETURN first;
END
$$;

CREATE FUNCTION intake._write_tracked(
    target regclass, records text, key text[], columns jsonb, settings jsonb, variables jsonb, records_before bigint,
    batch_size integer, labels jsonb, case_key text[], from_record bigint, part_size bigint, families text
) RETURNS intake._write LANGUAGE c AS 'MODULE_PATHNAME', 'intake_write_tracked';

CREATE FUNCTION intake._write_cases(tracker text, o intake._page_output, records text) RETURNS intake._write
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tracking intake._tracking := intake._tracked(tracker);
    labels jsonb := jsonb_build_object('status_column', tracking.status_column, 'due_column', tracking.due_column,
        'sold', tracking.settings #> '{labels,sold}', 'hidden', tracking.settings -> 'hidden_labels');
    write intake._write := intake._write_tracked(o.target, records, o.key, o.columns, o.settings, o.variables,
        o.records_before, o.batch_size, labels, tracking.case_key, o.from_record, o.part_size, o.families);
BEGIN
    -- The first write kept the hidden labels. If it brought a case back, write all parts so far again, so that the
    -- case's rows get the labels that the page has for them.
    IF intake._page_revives(tracker, write.written_cases) THEN
        write := intake._add_rewrite(write, intake._write_tracked(o.target, records, o.key, o.columns, o.settings,
            o.variables, o.records_before, o.batch_size, labels, tracking.case_key, NULL, write.next_record,
            o.families));
    END IF;
    PERFORM intake._note_listed(tracking, write.hidden_cases);
    RETURN write;
END
$$;
