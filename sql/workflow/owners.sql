-- As with ALTER ... OWNER, the caller must be able to act as both the old owner and the new one.
CREATE FUNCTION intake._require_member(role name) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._fail('insufficient_privilege', format('must be a member of role %I', role),
        'Ask a superuser to do it.')
    WHERE NOT intake._caller_acts_for(role)
$$;

CREATE FUNCTION intake._transfer_job(job text, role regrole) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    transferred intake._job := intake._own_job(job);
    heir name := pg_get_userbyid(role);
BEGIN
    PERFORM intake._require_member(heir);
    UPDATE intake._job j SET owner = heir WHERE j.id = transferred.id;
    UPDATE intake._source s SET owner = heir
    WHERE (s.name, s.owner) = (transferred.settings ->> 'source', transferred.owner)
      AND NOT EXISTS (SELECT FROM intake._job j WHERE (j.settings ->> 'source', j.owner) = (s.name, s.owner));
    UPDATE intake._sealed_token t SET owner = heir
    WHERE FOUND AND (t.source, t.owner) = (transferred.settings ->> 'source', transferred.owner);
END
$$;

CREATE FUNCTION intake.transfer_job(job text, role regrole) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.transfer_job
IS 'Gives a job another owner, and its source too once the old owner has no job that uses it.';

CREATE FUNCTION intake._reassign_owned(old_role name, new_role regrole) RETURNS bigint
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    heir name := pg_get_userbyid(new_role);
    owned regclass;
    moved bigint;
    total bigint := 0;
BEGIN
    PERFORM intake._require_member(old_role), intake._require_member(heir);
    FOREACH owned IN ARRAY '{intake._job,intake._source,intake._site,intake._sink}'::regclass[] LOOP
        EXECUTE format('UPDATE %s SET owner = $1 WHERE owner = $2', owned) USING heir, old_role;
        GET DIAGNOSTICS moved = ROW_COUNT;
        total := total + moved;
    END LOOP;
    UPDATE intake._sealed_token t SET owner = heir WHERE t.owner = old_role;
    RETURN total;
END
$$;

CREATE FUNCTION intake.reassign_owned(old_role name, new_role regrole) RETURNS bigint
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.reassign_owned
IS 'Gives all of a role''s jobs, sources, sites and sinks to another, and counts them. The old role may be gone.';
