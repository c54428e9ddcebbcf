-- Conditions of installing.

DO $$
BEGIN
    IF pg_catalog.current_setting('server_encoding') <> 'UTF8' THEN
        RAISE EXCEPTION 'pg_intake needs a UTF8 database, and this one is %', pg_catalog.current_setting('server_encoding')
            USING ERRCODE = 'feature_not_supported', HINT = 'Create the database with ENCODING ''UTF8''.';
    END IF;
    -- CREATE EXTENSION adopts a schema that already exists, and whoever can create in it could
    -- plant objects for our SECURITY DEFINER functions to find.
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
LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION USING ERRCODE = code, MESSAGE = message, HINT = hint;
END
$$;
