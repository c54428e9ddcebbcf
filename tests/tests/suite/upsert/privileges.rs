//! Writes run as the caller, and trust nothing on the caller's `search_path`.

use super::*;

fn with_collector() -> (Database, String, Session) {
    let mut db = Database::new(&format!("{PLAIN} INSERT INTO t VALUES (1, 'mine'), (2, 'theirs')"));
    let role = db.role("collector");
    db.run(&format!("SELECT intake.grant_access('{role}', 'operator')"));
    let session = Session::connect(&db.url_as(&role));
    (db, role, session)
}

#[test]
fn each_privilege_is_needed_only_for_its_own_work() {
    let (mut db, role, mut collector) = with_collector();
    for (privilege, records, summary) in [
        ("SELECT", r#"[{"id": 1, "v": "mine"}]"#, "1 unchanged"),
        ("INSERT", r#"[{"id": 3}]"#, "1 inserted"),
        ("UPDATE (v)", r#"[{"id": 3, "v": "b"}]"#, "1 updated"),
    ] {
        collector.refuses(&call(records, REJECT), "42501", "permission denied for table t");
        db.run(&format!("GRANT {privilege} ON t TO {role}"));
        assert_eq!(collector.upsert(records), summary);
    }
    db.run(&format!("REVOKE SELECT ON t FROM {role}"));
    collector.refuses(&call(r#"[{"id": 1, "v": "mine"}]"#, ""), "42501", "permission denied");
}

#[test]
fn row_security_applies_and_reveals_nothing_of_a_hidden_row() {
    let (mut db, role, _) = with_collector();
    db.run(&format!(
        "GRANT ALL ON t TO {role}; ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY odd ON t USING (id % 2 = 1)"
    ));
    // The plans made for the superuser must not serve the next role.
    assert_eq!(db.upsert(r#"[{"id": 2, "v": "theirs"}]"#), "1 unchanged");
    db.run(&format!("SET ROLE {role}"));
    assert_eq!(db.upsert(r#"[{"id": 1, "v": "b"}, {"id": 3, "v": "c"}]"#), "1 inserted, 1 updated");
    for records in [r#"[{"id": 2, "v": "theirs"}]"#, r#"[{"id": 2, "v": "guess"}]"#, r#"[{"id": 4}]"#] {
        db.refuses(&call(records, REJECT), "42501", "row-level security");
    }
    db.run(&format!("RESET ROLE; CREATE POLICY any_insert ON t FOR INSERT WITH CHECK (true); SET ROLE {role}"));
    assert_eq!(db.upsert_with(r#"[{"id": 2, "v": "theirs"}]"#, REJECT).rejects(), ["1 id 2 23505"]);
    db.run("RESET ROLE");
    assert_eq!(db.rows(), "1|b\n2|theirs\n3|c");
}

#[test]
fn a_row_that_may_be_read_but_not_updated_is_an_error() {
    let (mut db, role, mut collector) = with_collector();
    db.run(&format!(
        "GRANT ALL ON t TO {role}; ALTER TABLE t ENABLE ROW LEVEL SECURITY;
         CREATE POLICY see ON t FOR SELECT USING (true); CREATE POLICY change ON t FOR UPDATE USING (id = 1)"
    ));
    assert_eq!(collector.upsert(r#"[{"id": 1, "v": "b"}, {"id": 2, "v": "theirs"}]"#), "1 updated, 1 unchanged");
    collector.refuses(&call(r#"[{"id": 2, "v": "b"}]"#, ""), "42501", "UPDATE policy");
}

#[test]
fn a_hostile_search_path_changes_nothing() {
    let mut db = Database::new(
        "CREATE TABLE t (id bigint PRIMARY KEY, v text CHECK (v <> 'bad')) PARTITION BY RANGE (id);
         CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, 'a');
         CREATE SCHEMA trap;
         CREATE FUNCTION trap.unnest(t[]) RETURNS SETOF t LANGUAGE plpgsql AS $$ BEGIN RAISE 'sprung'; END $$;
         CREATE FUNCTION trap.get_byte(bytea, int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN RAISE 'sprung'; END $$",
    );
    db.run("CREATE TEMP TABLE pg_class (); CREATE TEMP TABLE pg_index (); CREATE TEMP TABLE pg_attribute ()");
    for operand in ["bigint", "int", "tid", "oid", "text"] {
        db.run(&format!(
            "CREATE FUNCTION trap.equal({operand}, {operand}) RETURNS bool LANGUAGE plpgsql AS $$ BEGIN RAISE 'sprung'; END $$;
             CREATE OPERATOR trap.= (LEFTARG = {operand}, RIGHTARG = {operand}, FUNCTION = trap.equal)"
        ));
    }
    db.run("CREATE TEMP TABLE text (); CREATE TEMP TABLE oid (); CREATE TEMP TABLE regproc ()");
    db.run("SET search_path = pg_temp, trap, pg_catalog, public");
    let records = r#"[{"id": 1, "v": "b"}, {"id": 2, "v": "c"}, {"id": 3, "v": "bad"}]"#;
    assert_eq!(db.upsert_with(records, &format!("'{{id}}', {REJECT}")).rejects(), ["3 v bad 23514"]);
    assert_eq!(db.rows(), "1|b\n2|c");
}
