CREATE TYPE intake.upsert_result AS (
    received bigint,
    inserted bigint,
    updated bigint,
    unchanged bigint,
    duplicates bigint,
    rejected bigint,
    batches bigint,
    timeouts bigint,
    unknown_fields text[],
    rejects jsonb,
    skipped bigint,
    deleted bigint
);
COMMENT ON TYPE intake.upsert_result
IS 'What an upsert did: received = inserted + updated + unchanged + duplicates + rejected + skipped + deleted.';

CREATE FUNCTION intake.upsert(
    target regclass, records text, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL
) RETURNS intake.upsert_result
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_upsert';
COMMENT ON FUNCTION intake.upsert(regclass, text, text[], jsonb, jsonb)
IS 'Writes the new and changed records of a JSON array to a table.';

CREATE FUNCTION intake.upsert(
    target regclass, records json, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL
) RETURNS intake.upsert_result
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_upsert';
COMMENT ON FUNCTION intake.upsert(regclass, json, text[], jsonb, jsonb)
IS 'Writes the new and changed records of a JSON array to a table.';

CREATE FUNCTION intake.upsert(
    target regclass, records jsonb, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL
) RETURNS intake.upsert_result
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_upsert_jsonb';
COMMENT ON FUNCTION intake.upsert(regclass, jsonb, text[], jsonb, jsonb)
IS 'Writes the new and changed records of a JSON array to a table.';
