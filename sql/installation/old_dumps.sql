-- A dump has a GRANT for each function that a role could call, and restoring it fails if one is missing. So the
-- private functions that a release granted, and that are gone, stand here by name. They do nothing.

CREATE TYPE intake._share AS ();

CREATE FUNCTION intake._check_definition(text)
RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION intake._check_output(regclass, text, text[], jsonb, jsonb)
RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION intake._check_labels(text)
RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION intake._check_label_type(intake._tracking)
RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION intake._status_checks(regclass, name)
RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION intake._narrow_checks(intake._tracking)
RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION intake._labels_in_check(text, name)
RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION intake._write_share(regclass, text, text[], jsonb, jsonb, jsonb, bigint, integer, jsonb)
RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION intake._write_records(intake._share, text)
RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION intake._end_page(text, jsonb, boolean, intake._share[], intake._write[], bigint, interval, jsonb)
RETURNS void LANGUAGE sql AS '';
