-- What the views show to whom. Counts, times and the names of things are for every reader. What a request or a reply
-- said is for its owner, and what quotes a table is also for those who can read all of that table.
--
-- The viewer is the current role or, behind a public function, its caller. A view hides columns and never rows, so no
-- condition of the viewer's sees more than the view gives. With the setting intake.as_reader, the viewer owns nothing
-- and can read no table.

CREATE FUNCTION intake._is_own(owner name) RETURNS boolean LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_is_own';

-- Whether a role, by default the viewer, can read every row and column. Only a superuser can if the table is gone.
CREATE FUNCTION intake._may_read(target oid, role name DEFAULT NULL) RETURNS boolean
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_may_read';

CREATE FUNCTION intake._shown(may_see boolean, said text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN may_see THEN said WHEN said IS NOT NULL THEN '(hidden)' END;

-- A reply's status is no secret.
CREATE FUNCTION intake._shown_failure(may_see boolean, said text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN may_see THEN said
    ELSE coalesce(substring(said, 'HTTP [1-5][0-9][0-9]') || ' ', '') || intake._shown(false, said) END;
