-- The rows that a pass has yet to delete; see the extension's jobs/replace.

CREATE FUNCTION intake._keep_unlisted(partition_id bigint, output text, shape text, rows text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO intake._pending_deletion (partition_id, output, shape, rows, total)
    VALUES (partition_id, output, shape, rows, cardinality(rows));
END
$$;

-- Rows of one table, as a JSON array. is_whole says that they are all of that table's.
CREATE TYPE intake._deletions AS (output text, shape text, rows text, is_whole boolean);

-- NULL once there are none.
CREATE FUNCTION intake._next_deletions(partition_id bigint, at_once boolean) RETURNS intake._deletions
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    head intake._pending_deletion;
BEGIN
    SELECT * INTO head FROM intake._pending_deletion d WHERE d.partition_id = partition_id ORDER BY d.id LIMIT 1;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    -- Rows that refer to each other can only go together.
    at_once := at_once OR EXISTS (
        SELECT FROM intake._partition p JOIN intake._output o ON (o.job_id, o.name) = (p.job_id, head.output)
        JOIN pg_constraint c ON c.conrelid = o.target AND c.confrelid = o.target AND c.confdeltype IN ('a', 'r')
        WHERE p.id = partition_id AND intake._settings('deleting', o.settings) -> 'is_soft' = 'false');
    RETURN (head.output, head.shape, (
        SELECT '[' || string_agg(array_to_string(d.rows[d.done + 1:], ','), ',') || ']' FROM intake._pending_deletion d
        WHERE (d.partition_id, d.output) = (partition_id, head.output)
          AND d.id <= CASE WHEN at_once THEN 9223372036854775807 ELSE head.id END
    ), at_once);
END
$$;

-- Takes the first rows off what is pending, and says whether any are left.
CREATE FUNCTION intake._forget_deletions(partition_id bigint, taken bigint) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    head record;
BEGIN
    WHILE taken > 0 LOOP
        SELECT d.id, d.total - d.done AS rest INTO STRICT head FROM intake._pending_deletion d
        WHERE d.partition_id = partition_id ORDER BY d.id LIMIT 1;
        IF taken < head.rest THEN
            UPDATE intake._pending_deletion d SET done = d.done + taken
            WHERE (d.partition_id, d.id) = (partition_id, head.id);
        ELSE
            DELETE FROM intake._pending_deletion d WHERE (d.partition_id, d.id) = (partition_id, head.id);
        END IF;
        taken := taken - head.rest;
    END LOOP;
    RETURN EXISTS (SELECT FROM intake._pending_deletion d WHERE d.partition_id = partition_id);
END
$$;
