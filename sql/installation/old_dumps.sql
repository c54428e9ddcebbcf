-- A dump has a GRANT for each function that a role could call, by the types of its arguments, and restoring it fails
-- if one is missing. So a signature that a release granted must stay:
--
-- A public function that gains arguments stays as it was, beside the longer one. The longer one takes its first
-- argument as varchar, so a call that fits both is not ambiguous: PostgreSQL prefers text.
--
-- Private functions that no longer exist have empty stubs here. Those that still exist run with the caller's rights, so
-- the grants of an old dump give no access.

CREATE TYPE intake._share AS ();

CREATE FUNCTION intake._check_definition(text)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._check_output(regclass, text, text[], jsonb, jsonb)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._check_labels(text)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._check_label_type(intake._tracking)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._status_checks(regclass, name)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._narrow_checks(intake._tracking)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._labels_in_check(text, name)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._write_share(regclass, text, text[], jsonb, jsonb, jsonb, bigint, integer, jsonb)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._write_records(intake._share, text)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._end_page(text, jsonb, boolean, intake._share[], intake._write[], bigint, interval, jsonb)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._begin_page(text, boolean, jsonb, text[], boolean)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._keep_listing(text, text, text, text)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._listing_is_whole(text, text)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._listed(text, text)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._forget_listing(text, text)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._delete_unlisted(regclass, text, text[], jsonb, jsonb, text)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._guess_columns(text, jsonb, jsonb)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._key_parts(regclass, text[])
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._store_job(text, regclass, text[], jsonb, jsonb)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._store_also(text, text, regclass, text[], jsonb, jsonb)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._relabel(intake._tracking, intake._decision, text)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._advance_cases(text, text[], jsonb, text)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._advance_all(text, text, text[], jsonb, text)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._advance_one(text, text[], jsonb, text)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._page_revives(text, text[], text)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._observation(text)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._apply_correction(text, text[], text, date, text)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._retire_overdue(text, text)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._record_case(text, text[], text, text, text)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._alter_briefly(text, interval)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._has_values(regclass, text, jsonb)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._is_published(intake._audited, text)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._find_relation(text, text)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._compare_keys(regclass, text, text[], jsonb, jsonb, jsonb, text, text)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._read_cases(intake._tracking, text[])
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._note_correction(text, text[], text, date, text)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
CREATE FUNCTION intake._store_audit(text, text, integer, intake._comparison)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS '';
