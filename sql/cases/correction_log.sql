-- The corrections that were seen, and what became of each.

CREATE TYPE intake._correction_effect AS ENUM (
    'withdrawn', 'postponed', 'unmatched', 'outdated', 'sold', 'unknown case', 'pending', 'overruled', 'unknown row'
);

CREATE TABLE intake._correction (
    job_id integer,
    -- A hash of the key, the date, the text and the row, which together may be too long for an index.
    digest bytea,
    key text[] NOT NULL,
    correction text NOT NULL,
    published_on date NOT NULL,
    effect intake._correction_effect NOT NULL,
    recorded_at timestamptz NOT NULL,
    case_row jsonb,
    CONSTRAINT _correction_pkey PRIMARY KEY (job_id, digest)
);
CREATE INDEX ON intake._correction USING hash (key);

CREATE VIEW intake.corrections AS
SELECT j.name AS job, CASE WHEN j.reads_target THEN c.key END AS case_key,
    intake._shown(j.is_own, c.correction) AS correction, c.published_on, c.effect::text, c.recorded_at,
    CASE WHEN j.reads_target THEN c.case_row END AS case_row
FROM intake._correction c JOIN intake._seen_job j ON j.id = c.job_id;
COMMENT ON VIEW intake.corrections IS 'Each correction and its effect. Those that are unmatched fit neither pattern.';

-- The correction that has hidden a case only now: one that was pending, or that of its last row.
CREATE FUNCTION intake._awaited_correction(hidden intake._case) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF hidden.is_by_row THEN
        RETURN h.correction FROM intake._hidden_row h WHERE (h.job_id, h.key) = (hidden.job_id, hidden.key)
        ORDER BY h.corrected_on DESC, h.hidden_at DESC LIMIT 1;
    END IF;
    RETURN c.correction FROM intake._correction c
    WHERE (c.job_id, c.key, c.effect) = (hidden.job_id, hidden.key COLLATE "default", 'pending')
    ORDER BY c.published_on DESC, c.recorded_at DESC LIMIT 1;
END
$$;

-- For a case that no longer waits for an absence.
CREATE FUNCTION intake._settle_pending_corrections(settled intake._case) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE intake._correction c SET recorded_at = intake._now(), effect = CASE
        WHEN settled.state NOT IN ('withdrawn', 'postponed', 'sold') THEN 'overruled'
        WHEN c.published_on < settled.corrected_on THEN 'outdated' ELSE settled.state::text
    END::intake._correction_effect
    WHERE (c.job_id, c.key, c.effect) = (settled.job_id, settled.key COLLATE "default", 'pending');
END
$$;

CREATE VIEW intake.hidden_cases AS
SELECT j.name AS job, CASE WHEN j.reads_target THEN h.key END COLLATE "default" AS case_key,
    CASE WHEN j.reads_target THEN h.case_row END AS case_row, h.state::text,
    intake._shown(j.reads_target, h.case_group) COLLATE "default" AS case_group, h.evidence,
    intake._shown(j.is_own, h.detail) AS detail, h.hidden_at
FROM (
    SELECT c.job_id, c.key, NULL::jsonb, c.state, c.case_group, e.evidence, e.detail, c.changed_at
    FROM intake._case c LEFT JOIN LATERAL (
        SELECT * FROM intake._case_event l WHERE (l.job_id, l.key) = (c.job_id, c.key COLLATE "default")
        ORDER BY l.id DESC LIMIT 1) e ON e.to_state = c.state
    WHERE c.state IN ('vanished', 'withdrawn', 'postponed', 'retired')
    UNION ALL
    SELECT r.job_id, r.key, r.case_row, r.state, c.case_group, 'correction', r.correction, r.hidden_at
    FROM intake._hidden_row r JOIN intake._case c USING (job_id, key)
) h(job_id, key, case_row, state, case_group, evidence, detail, hidden_at)
JOIN intake._seen_job j ON j.id = h.job_id;
COMMENT ON VIEW intake.hidden_cases IS 'Each hidden case, and each row that is hidden by itself, with the reason.';
