-- Each page updates its job, its run and its partition. An old snapshot, such as pg_dump's, keeps every version of
-- those rows, and a search by equality would pass them all. A range that is read backwards meets the newest first, as
-- does the extension's pg/own_table.rs.

-- All NULL if there is none.
CREATE FUNCTION intake._stored_job(wanted integer) RETURNS intake._job
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    RETURN (SELECT j FROM intake._job j WHERE j.id BETWEEN wanted AND wanted ORDER BY j.id DESC LIMIT 1);
END
$$;

-- All NULL if there is none.
CREATE FUNCTION intake._stored_run(wanted bigint) RETURNS intake._run
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    RETURN (SELECT r FROM intake._run r WHERE r.id BETWEEN wanted AND wanted ORDER BY r.id DESC LIMIT 1);
END
$$;
