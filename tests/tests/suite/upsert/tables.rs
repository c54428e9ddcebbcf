//! Kinds of table, and tables that change between calls.

use super::*;

#[test]
fn a_partitioned_table_rejects_the_row_that_has_no_partition() {
    let mut db = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
         CREATE TABLE high (v text, id int NOT NULL); ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
         INSERT INTO t VALUES (1, 'same address'), (11, 'a')",
    );
    let outcome = db.upsert_with(r#"[{"id": 2, "v": "new"}, {"id": 11, "v": "b"}, {"id": 99}]"#, REJECT);
    assert_eq!(outcome.summary(), "1 inserted, 1 updated, 1 rejected");
    assert_eq!(outcome.rejects(), ["3 id 99 23514"]);
    assert_eq!(db.rows(), "1|same address\n2|new\n11|b");
}

#[test]
fn the_children_of_an_inherited_table_are_left_alone() {
    let mut db =
        Database::new(&format!("{PLAIN} CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES (1, 'a')"));
    assert_eq!([1, 2].map(|v| db.upsert(&page(1, |_| v.to_string()))), ["1 inserted", "1 updated"]);
    assert_eq!(db.run("TABLE child"), "1|a");
}

#[test]
fn a_temporary_table_of_only_a_key_works() {
    let mut db = Database::new("CREATE TEMP TABLE t (id int PRIMARY KEY)");
    assert_eq!([1, 2].map(|count| db.upsert(&page(count, |_| "1".into()))), ["1 inserted", "1 inserted, 1 unchanged"]);
}

#[test]
fn a_rule_cannot_unbalance_the_counts() {
    let mut db = Database::new(&format!(
        "{PLAIN} CREATE TABLE other (n int); CREATE RULE divert AS ON INSERT TO t DO INSTEAD INSERT INTO other VALUES (1), (2)"
    ));
    assert_eq!(db.upsert(r#"[{"id": 1}]"#), "1 inserted");
}

#[test]
fn a_session_follows_changes_to_the_table() {
    let mut db = Database::new("CREATE TABLE t (gone int, id int PRIMARY KEY, v text)");
    let changes = [
        "",
        "ALTER TABLE t DROP gone",
        "ALTER TABLE t ADD w int DEFAULT 5",
        "ALTER TABLE t ALTER v TYPE int USING v::int, ALTER id TYPE numeric",
        "ALTER TABLE t DROP v, ADD v text",
        "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id)",
        "ALTER TABLE t RENAME TO old; CREATE TABLE t (v text, id int PRIMARY KEY); INSERT INTO t SELECT v, id FROM old",
    ];
    for (round, change) in changes.into_iter().enumerate() {
        db.connect().run(change);
        let outcome = db.upsert_with(&page(round + 1, |_| round.to_string()), "");
        assert_eq!([outcome.count("inserted"), outcome.count("updated")], [1, round], "{change}");
        assert_eq!(db.run("SELECT DISTINCT v FROM t"), round.to_string());
    }
}

#[test]
fn a_plan_made_for_an_empty_table_never_scans_it() {
    let mut db = Database::new(&format!("{PLAIN} ANALYZE t"));
    let scans = "SELECT seq_scan FROM pg_stat_xact_user_tables WHERE relname = 't'";
    db.run("BEGIN; SET LOCAL enable_indexscan = off; SET LOCAL enable_tidscan = off; SET LOCAL enable_nestloop = off");
    let before = db.run(scans);
    for count in [1, 2, 2000] {
        db.upsert(&page(count, |_| count.to_string()));
    }
    assert_eq!(db.run(scans), before);
}

/// Another session's DDL can void a plan at any moment. Here a policy does it, as the planner evaluates it.
#[test]
fn a_plan_voided_while_it_is_made_never_scans_the_table_either() {
    let mut db = Database::new(&format!(
        "{PLAIN} ANALYZE t; CREATE SEQUENCE plans;
         CREATE FUNCTION void_first_plan() RETURNS boolean LANGUAGE plpgsql AS
             $$ BEGIN IF nextval('plans') = 1 THEN DISCARD PLANS; END IF; RETURN true; END $$;
         CREATE FUNCTION while_planning() RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS
             $$ BEGIN RETURN void_first_plan(); END $$;
         ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY every_row ON t USING (while_planning())"
    ));
    let role = db.role("collector");
    db.run(&format!("SELECT intake.grant_access('{role}', 'operator'); GRANT ALL ON t, plans TO {role}"));
    db.run(&format!("BEGIN; SET LOCAL ROLE {role}"));
    let scans = "SELECT pg_stat_get_xact_numscans('t'::regclass)";
    let before = db.run(scans);
    assert_eq!(db.upsert(&page(200, |_| "1".into())), "200 inserted");
    assert_eq!(db.run(scans), before);
}

#[test]
fn a_lookup_uses_the_keys_index_however_small_the_table_began() {
    for (table, holder) in [("", "t"), ("PARTITION BY LIST (v); CREATE TABLE part PARTITION OF t DEFAULT", "part")] {
        let mut db = Database::new(&format!(
            "CREATE TABLE t (v int, id int, PRIMARY KEY (id, v)) {table}; CREATE INDEX narrow ON {holder} (v); ANALYZE t"
        ));
        db.run("BEGIN");
        assert_eq!(db.upsert(&page(1000, |_| "1".into())), "1000 inserted");
        assert_eq!(db.run("SELECT pg_stat_get_xact_numscans('narrow'::regclass)"), "0");
    }
}

#[test]
fn a_trigger_may_upsert_into_another_table() {
    let mut db = Database::new(&format!(
        "{PLAIN} CREATE TABLE mirror (id bigint PRIMARY KEY, v text CHECK (v <> '2'));
         CREATE FUNCTION mirror() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN PERFORM intake.upsert('mirror', json_build_array(NEW)); RETURN NEW; END $$;
         CREATE TRIGGER mirror AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION mirror()"
    ));
    assert_eq!(db.upsert_with(&page(3, |id| id.to_string()), REJECT).summary(), "2 inserted, 1 rejected");
    assert_eq!(db.run("TABLE mirror ORDER BY id"), "1|1\n3|3");
}

#[test]
fn a_trigger_cannot_alter_the_table_under_the_call() {
    let mut db = Database::new(&format!(
        "{PLAIN} CREATE FUNCTION reshape() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN ALTER TABLE t ALTER v TYPE int USING 1; RETURN NULL; END $$;
         CREATE TRIGGER reshape AFTER INSERT ON t EXECUTE FUNCTION reshape()"
    ));
    db.refuses(&call(&page(200, |_| "1".into()), ""), "55006", "being used");
}
