-- As with ALTER ... OWNER, nobody can take from, or plant on, a role that they cannot act as.
CREATE FUNCTION intake._check_member(role name) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._fail('insufficient_privilege', format('must be a member of role %I', role), 'Ask a superuser to do it.')
    WHERE NOT intake._caller_acts_for(role)
$$;

CREATE FUNCTION intake.transfer_job(job text, role regrole) RETURNS void
LANGUAGE plpgsql STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    transferred intake._job := intake._own_job(job);
    heir name := pg_get_userbyid(role);
BEGIN
    PERFORM intake._check_member(heir);
    UPDATE intake._job j SET owner = heir WHERE j.id = transferred.id;
    UPDATE intake._source s SET owner = heir
    WHERE (s.name, s.owner) = (transferred.settings ->> 'source', transferred.owner)
      AND NOT EXISTS (SELECT FROM intake._job j WHERE (j.settings ->> 'source', j.owner) = (s.name, s.owner));
END
$$;
COMMENT ON FUNCTION intake.transfer_job IS 'Gives a job another owner, and its source too once the old owner has no job that uses it.';

CREATE FUNCTION intake.reassign_owned(old_role name, new_role regrole) RETURNS bigint
LANGUAGE sql STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._check_member(old_role), intake._check_member(pg_get_userbyid(new_role));
    WITH jobs AS (UPDATE intake._job SET owner = pg_get_userbyid(new_role) WHERE owner = old_role RETURNING 1),
        sources AS (UPDATE intake._source SET owner = pg_get_userbyid(new_role) WHERE owner = old_role RETURNING 1),
        sites AS (UPDATE intake._site SET owner = pg_get_userbyid(new_role) WHERE owner = old_role RETURNING 1),
        sinks AS (UPDATE intake._sink SET owner = pg_get_userbyid(new_role) WHERE owner = old_role RETURNING 1)
    SELECT count(*) FROM (TABLE jobs UNION ALL TABLE sources UNION ALL TABLE sites UNION ALL TABLE sinks) moved;
$$;
COMMENT ON FUNCTION intake.reassign_owned IS 'Gives all of a role''s jobs, sources, sites and sinks to another, and counts them. The old role may be gone.';
