-- Reading a definition can run its owner's code, so that must not have our rights.
DO $$
DECLARE
    bound record;
BEGIN
    FOR bound IN TABLE intake._restated_by_update LOOP
        PERFORM intake._execute_outside_script(bound.statement, bound.owner);
    END LOOP;
EXCEPTION WHEN insufficient_privilege THEN
    RAISE EXCEPTION '% calls a function that has changed, and its owner % cannot define it again: %', bound.object,
        bound.owner::regrole, SQLERRM
        USING ERRCODE = 'insufficient_privilege', HINT = format(
            'Grant that, or if you trust the definition, run before the update: ALTER %s OWNER TO CURRENT_USER;',
            bound.object);
END
$$;

-- Drops the old objects. They depend on each other, and CASCADE could take a user's object too.
DO $$
DECLARE
    dropping text;
    left_over bigint;
    has_dropped boolean;
    obstacle text;
BEGIN
    LOOP
        left_over := 0;
        has_dropped := false;
        FOR dropping IN
            SELECT format('DROP %s %s', o.type, o.identity)
            FROM intake._before_update k, pg_identify_object(k.classid, k.objid, 0) o
            WHERE starts_with(o.identity, 'intake._old_') AND NOT o.identity LIKE '%[]'
              AND NOT EXISTS (
                  SELECT FROM pg_depend d
                  WHERE (d.classid, d.objid, d.deptype) = (k.classid, k.objid, 'i'))
        LOOP
            BEGIN
                EXECUTE dropping;
                has_dropped := true;
            EXCEPTION WHEN dependent_objects_still_exist THEN
                GET STACKED DIAGNOSTICS obstacle = PG_EXCEPTION_DETAIL;
                left_over := left_over + 1;
            END;
        END LOOP;
        EXIT WHEN left_over = 0;
        IF NOT has_dropped THEN
            RAISE EXCEPTION 'an object depends on a part of pg_intake that this version has replaced'
                USING ERRCODE = 'dependent_objects_still_exist', DETAIL = replace(obstacle, '_old_', ''),
                    HINT = 'Drop it and update again. It cannot come back if it uses a name with an underscore first.';
        END IF;
    END LOOP;
END
$$;

-- The steps from 0.1.0 leave this, since the old views rested on it.
ALTER TABLE intake._output DROP COLUMN IF EXISTS old_target;

SELECT intake._set_first_privileges(
    ARRAY(SELECT b.objid FROM intake._before_update b WHERE b.classid = 'pg_class'::regclass));

-- Each level gets the relations that are new. The others have the grants that their users chose.
SELECT intake._execute_outside_script(format('GRANT %s ON %s TO %s', p.privilege, p.relation, l.grantee))
FROM intake._level_before_update l JOIN intake._privileges() p ON l.level = ANY (p.levels)
WHERE ('pg_class'::regclass, p.relation) NOT IN (SELECT b.classid, b.objid FROM intake._before_update b);

DROP TABLE intake._before_update, intake._granted_before_update, intake._level_before_update,
    intake._restated_by_update;
