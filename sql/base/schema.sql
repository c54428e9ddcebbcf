-- Conditions of installing.

DO $$
BEGIN
    IF pg_catalog.current_setting('server_encoding') <> 'UTF8' THEN
        RAISE EXCEPTION 'pg_intake needs a UTF8 database, and this one is %',
            pg_catalog.current_setting('server_encoding')
            USING ERRCODE = 'feature_not_supported', HINT = 'Create the database with ENCODING ''UTF8''.';
    END IF;
    -- CREATE EXTENSION adopts a schema that already exists, and whoever can create in it could
    -- plant objects for the functions that run as our owner to find.
    IF EXISTS (
        SELECT FROM pg_catalog.pg_namespace n,
            pg_catalog.aclexplode(coalesce(n.nspacl, pg_catalog.acldefault('n', n.nspowner))) a
        WHERE n.nspname = 'intake' AND a.privilege_type = 'CREATE'
          AND (SELECT count(*) FROM pg_catalog.pg_roles r WHERE r.rolsuper AND r.oid IN (n.nspowner, a.grantee))
              < CASE WHEN n.nspowner = a.grantee THEN 1 ELSE 2 END
    ) THEN
        RAISE EXCEPTION 'schema "intake" exists, and a role that is not a superuser can create objects in it'
            USING ERRCODE = 'insufficient_privilege', HINT = 'Drop or rename that schema.';
    END IF;
END
$$;

CREATE FUNCTION intake._fail(code text, message text, hint text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE EXCEPTION USING ERRCODE = code, MESSAGE = message, HINT = hint;
END
$$;

-- Every rule reads the time here, so that a test can move it.
CREATE FUNCTION intake._now() RETURNS timestamptz LANGUAGE sql RETURN pg_catalog.clock_timestamp();

-- The role that the session acts as, even while we run as our owner. It fails where PostgreSQL runs one
-- role's code for another, as in the refresh of a materialized view.
CREATE FUNCTION intake._caller() RETURNS regrole LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_caller';

-- Owners are kept by name, so that a dump restores on a cluster that lacks the role.
-- A superuser has the privileges of every role, and so of one that is gone.
CREATE FUNCTION intake._caller_acts_for(owner name) RETURNS boolean LANGUAGE sql STABLE
RETURN pg_has_role(intake._caller(), coalesce(to_regrole(quote_ident(owner))::oid, 4294967295), 'USAGE');

-- Checks a settings object, and fills in the defaults of its subject.
CREATE FUNCTION intake._settings(subject text, settings jsonb) RETURNS jsonb
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_settings';

CREATE FUNCTION intake._require_name(argument text, given text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF coalesce(octet_length(given), 0) NOT BETWEEN 1 AND 1000 THEN
        PERFORM intake._fail('invalid_parameter_value', format('%s must be a name of 1 to 1000 bytes', argument),
            format('Give %s a short name.', argument));
    END IF;
END
$$;

CREATE TYPE intake.verdict AS (action text, wait interval, reason text);
COMMENT ON TYPE intake.verdict IS 'What to do next: continue, wait (and ask again) or stop.';

CREATE FUNCTION intake.version() RETURNS text LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_version';
COMMENT ON FUNCTION intake.version IS 'The version of the loaded library.';
