-- The keys that each page of a pass listed, for a job that deletes the rest at its end.
CREATE TABLE intake._listing (
    partition_id bigint NOT NULL,
    output text NOT NULL,
    -- NULL if a rejected record's key could not be read, so that any row may be the one it meant.
    keys json,
    scopes json NOT NULL
);
CREATE INDEX ON intake._listing (partition_id);

CREATE FUNCTION intake._keep_listing(token text, output text, keys text, scopes text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    claimed intake._partition := intake._claimed(token);
BEGIN
    INSERT INTO intake._listing VALUES (claimed.id, output, keys::json, scopes::json);
END
$$;

CREATE FUNCTION intake._listing_is_whole(token text, output text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    claimed intake._partition := intake._claimed(token);
BEGIN
    IF NOT EXISTS (
        SELECT FROM intake._listing l WHERE (l.partition_id, l.output) = (claimed.id, output) AND l.keys IS NULL)
    THEN
        RETURN true;
    END IF;
    UPDATE intake._run r
    SET reason = coalesce(r.reason,
        format('nothing was deleted in partition "%s", because a rejected record has no readable key', claimed.name))
    WHERE r.id = claimed.claimed_by;
    RETURN false;
END
$$;

CREATE FUNCTION intake._listed(token text, output text) RETURNS TABLE (keys json, scopes json)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp ROWS 2 AS $$
#variable_conflict use_variable
DECLARE
    claimed intake._partition := intake._claimed(token);
BEGIN
    RETURN QUERY SELECT l.keys, l.scopes FROM intake._listing l WHERE (l.partition_id, l.output) = (claimed.id, output);
END
$$;

CREATE FUNCTION intake._forget_listing(token text, output text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    claimed intake._partition := intake._claimed(token);
BEGIN
    DELETE FROM intake._listing l WHERE (l.partition_id, l.output) = (claimed.id, output);
END
$$;

CREATE FUNCTION intake._delete_unlisted(
    target regclass, token text, key text[], columns jsonb, settings jsonb, output text
) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_delete_unlisted';
