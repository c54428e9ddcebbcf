-- Every role may call a public function, so a dump names none. The function itself checks that its caller has the
-- level, notes who that is, and goes on as the extension's owner. One that is declared as intake_for_LEVEL then runs
-- its twin, whose name has an underscore in front. No function is SECURITY DEFINER, so a step that is called by itself
-- has only its caller's rights.
--
-- A level is the privilege REFERENCES on one of these views. SELECT would also come with pg_read_all_data.
CREATE VIEW intake._reader AS SELECT WHERE false;
CREATE VIEW intake._emitter AS SELECT WHERE false;
CREATE VIEW intake._operator AS SELECT WHERE false;

-- What a statement in an update's script grants, pg_dump would take for part of the extension, and leave out.
CREATE FUNCTION intake._execute_outside_script(statement text, role oid DEFAULT NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_execute_outside_script';

-- What each level is granted, beside the use of the schema.
CREATE FUNCTION intake._privileges() RETURNS TABLE (privilege text, relation regclass, levels text[])
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'REFERENCES', ('intake._' || l)::regclass, ARRAY[l, 'operator']
    FROM unnest('{reader,emitter,operator}'::text[]) l
    UNION ALL
    SELECT 'SELECT', c.oid, '{reader,operator}'
    FROM pg_class c WHERE c.relnamespace = 'intake'::regnamespace AND c.relkind = 'v' AND left(c.relname, 1) <> '_'
$$;

-- A restored dump of an earlier release grants functions one by one.
CREATE FUNCTION intake._revoke_functions(role regrole) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    granted regprocedure;
BEGIN
    FOR granted IN
        SELECT p.oid FROM pg_proc p, aclexplode(p.proacl) a
        WHERE p.pronamespace = 'intake'::regnamespace AND a.grantee = role AND p.proowner <> role
    LOOP
        EXECUTE format('REVOKE ALL ON ROUTINE %s FROM %s CASCADE', granted, role);
    END LOOP;
END
$$;

-- These two run as their caller, and only the extension's owner may call them.
CREATE FUNCTION intake.grant_access(role regrole, level text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF role IS NULL OR level IS NULL OR level NOT IN ('reader', 'emitter', 'operator') THEN
        PERFORM intake._fail('invalid_parameter_value',
            format('cannot grant level %s to role %s', quote_nullable(level), quote_nullable(role)),
            'Give a role, and reader, emitter or operator.');
    END IF;
    PERFORM intake._revoke_functions(role),
        intake._execute_outside_script(format('GRANT USAGE ON SCHEMA intake TO %s', role));
    PERFORM intake._execute_outside_script(format('GRANT %s ON %s TO %s', p.privilege, p.relation, role))
    FROM intake._privileges() p WHERE level = ANY (p.levels);
END
$$;
COMMENT ON FUNCTION intake.grant_access IS 'Lets a role use the extension as a reader, an emitter or an operator.';

CREATE FUNCTION intake.revoke_access(role regrole) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM intake._revoke_functions(role),
        intake._execute_outside_script(format('REVOKE USAGE ON SCHEMA intake FROM %s', role));
    PERFORM intake._execute_outside_script(format('REVOKE %s ON %s FROM %s', p.privilege, p.relation, role))
    FROM intake._privileges() p;
END
$$;
COMMENT ON FUNCTION intake.revoke_access IS 'Takes every level from a role.';
