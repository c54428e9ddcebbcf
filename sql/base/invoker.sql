-- Behind a public function, code runs as the extension's owner; see access.sql. So its steps need no grant, and take
-- their arguments from nobody else.
--
-- A step must never itself read or write a user's table, cast to a user's type or evaluate a user's expression.
-- That is for the functions here, and for the C functions that take a target: all have the invoker's rights.

CREATE FUNCTION intake._invoker() RETURNS regrole LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_invoker';

-- The query gives one text[], and may use $1. No setting of the invoker's changes how it reads or spells a value.
CREATE FUNCTION intake._query_as_invoker(query text, argument text[] DEFAULT NULL) RETURNS text[]
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_query_as_invoker';

-- Runs under the invoker's search_path, which triggers may need, so the statement qualifies every name. Returns how
-- many rows it wrote.
CREATE FUNCTION intake._execute_as_invoker(statement text, first text[] DEFAULT NULL, second text[] DEFAULT NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'intake_execute_as_invoker';
