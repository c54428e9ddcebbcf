-- The rows that one whole reading lacked; see the extension's jobs/replace/candidates.rs.

-- case_key is empty for a partition's own pages.
CREATE TABLE intake._candidate (
    partition_id bigint,
    case_key text COLLATE "C",
    output text,
    -- The names and types of the key and scope columns when the rows were found.
    shape text NOT NULL,
    digests bytea NOT NULL,
    PRIMARY KEY (partition_id, case_key, output)
);

CREATE FUNCTION intake._candidates(partition_id bigint, case_key text) RETURNS intake._candidate[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT c FROM intake._candidate c WHERE (c.partition_id, c.case_key) = ($1, $2 COLLATE "C"))
$$;

CREATE FUNCTION intake._keep_candidates(candidates intake._candidate[]) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    DELETE FROM intake._candidate c USING unnest(candidates) n
    WHERE (c.partition_id, c.case_key) = (n.partition_id, n.case_key);
    INSERT INTO intake._candidate SELECT * FROM unnest(candidates);
$$;

CREATE FUNCTION intake._has_budget(source text) RETURNS boolean LANGUAGE sql
RETURN EXISTS (SELECT FROM intake._source s WHERE s.name = source AND s.settings ->> 'budget' IS NOT NULL);
