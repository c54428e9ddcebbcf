-- How a run holds its job's permit: for a page or a follow-up, or with exclusive for all of its life.

CREATE FUNCTION intake.take_turn(run bigint) RETURNS intake.verdict LANGUAGE c AS 'MODULE_PATHNAME', 'intake_take_turn';
COMMENT ON FUNCTION intake.take_turn IS 'Asks for the job''s permit on behalf of a run. Answers at once.';

CREATE FUNCTION intake._end_turn(run bigint) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM intake._give_up_permit(own.settings ->> 'permit', true) FROM intake._running(run) own
    WHERE own.settings -> 'exclusive' = 'false';
END
$$;

CREATE FUNCTION intake.end_turn(run bigint) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.end_turn IS 'Gives back a turn that no page used. An exclusive run keeps it.';
