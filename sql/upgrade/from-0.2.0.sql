-- A table cannot gain a column with a default while an old function uses its row type, so defaults are set afterwards.

CREATE TYPE intake._list_kind AS ENUM ('array', 'relation');
ALTER TABLE intake._job
    ADD COLUMN found text[],
    ADD COLUMN forgotten text,
    ADD COLUMN left_out text,
    ADD COLUMN listed_from intake._list_kind;
UPDATE intake._job SET found = '{list}';
ALTER TABLE intake._job ALTER COLUMN found SET DEFAULT '{list}', ALTER COLUMN found SET NOT NULL;

ALTER TABLE intake._output ADD COLUMN storage bigint, ADD COLUMN witnesses jsonb, ADD COLUMN witnessed_at timestamptz;

ALTER TABLE intake._partition ADD COLUMN was_final boolean, ADD COLUMN peaks jsonb, ADD COLUMN refreshed_at timestamptz;
CREATE INDEX ON intake._partition (job_id, refreshed_at) WHERE refreshed_at IS NOT NULL;
UPDATE intake._partition SET was_final = false;
ALTER TABLE intake._partition ALTER COLUMN was_final SET DEFAULT false, ALTER COLUMN was_final SET NOT NULL;

ALTER TABLE intake._run
    ADD COLUMN outdated bigint,
    ADD COLUMN weights jsonb,
    ADD COLUMN unproven jsonb,
    ADD COLUMN trial_case text[] COLLATE "C",
    ADD COLUMN is_refresh boolean,
    ADD COLUMN refreshes_after timestamptz,
    ADD COLUMN period_began_at timestamptz;
UPDATE intake._run SET outdated = 0, is_refresh = false;
ALTER TABLE intake._run ALTER COLUMN is_refresh SET DEFAULT false, ALTER COLUMN is_refresh SET NOT NULL;
ALTER TABLE intake._run ALTER COLUMN outdated SET DEFAULT 0, ALTER COLUMN outdated SET NOT NULL;

ALTER TABLE intake._case_request ADD COLUMN has_answered boolean NOT NULL DEFAULT false;

-- On the way from 0.1.0 these two do not exist yet, and are made later with all of their columns.
ALTER TABLE IF EXISTS intake._tally ADD COLUMN outdated bigint NOT NULL DEFAULT 0;
CREATE TYPE intake._hold_cause AS ENUM ('itself', 'run', 'shared');
ALTER TABLE IF EXISTS intake._held_deletion
    ADD COLUMN held_by bigint,
    ADD COLUMN cause intake._hold_cause NOT NULL DEFAULT 'itself';

ALTER TYPE intake.page_result ADD ATTRIBUTE outdated bigint;
DO $$
BEGIN
    -- On the way from 0.1.0 these are made later.
    IF to_regtype('intake.pages_result') IS NOT NULL THEN
        ALTER TYPE intake.pages_result ADD ATTRIBUTE token text;
        ALTER TYPE intake.suggestion ADD ATTRIBUTE key text[], ADD ATTRIBUTE objection text;
    END IF;
END
$$;

ALTER TABLE intake._failure ADD COLUMN status integer, ADD COLUMN place text;
ALTER TABLE intake._source ADD COLUMN blocked_by name;
ALTER TABLE intake._budget ADD COLUMN asked_by name;

ALTER TABLE intake._event ADD COLUMN target intake._table_id, ADD COLUMN writer text;
UPDATE intake._event e SET (target, writer) = (o.target, j.owner)
FROM intake._output o JOIN intake._job j ON j.id = o.job_id
WHERE e.payload ->> 'table' = o.target::regclass::text
  AND e.topic IN (o.settings ->> 'emit_changes', j.settings ->> 'emit_changes');

ALTER TABLE intake._sink ADD COLUMN is_reserved boolean;
UPDATE intake._sink SET is_reserved = false;
ALTER TABLE intake._sink ALTER COLUMN is_reserved SET DEFAULT false, ALTER COLUMN is_reserved SET NOT NULL;
