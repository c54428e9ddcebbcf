//! `changed_at` and `history`.

use serde_json::Value;

use super::*;
use crate::scene::saying;

fn with_history(table: &str, columns: &str, key: &str) -> String {
    format!(
        "CREATE TABLE {table} ({columns}, PRIMARY KEY ({key}));
        CREATE TABLE {table}_history (LIKE {table}, valid_from timestamptz NOT NULL, valid_to timestamptz);
        CREATE INDEX ON {table}_history ({key}, valid_from);"
    )
}

fn tables() -> String {
    with_history("t", "id int, v text, synced_at timestamptz, gone_at timestamptz", "id")
}

/// Each version, with a + if it still holds. No two of a row may overlap.
fn versions(db: &mut Database, table: &str, shown: &str) -> String {
    let overlaps = format!(
        "SELECT count(*) FROM {table}_history a JOIN {table}_history b ON a.id = b.id AND a.ctid < b.ctid
        WHERE tstzrange(a.valid_from, a.valid_to) && tstzrange(b.valid_from, b.valid_to)"
    );
    assert_eq!(db.run(&overlaps), "0");
    let version = format!("concat(id, {shown}, CASE WHEN valid_to IS NULL THEN '+' END)");
    db.run(&format!("SELECT string_agg({version}, ' ' ORDER BY id, valid_from) FROM {table}_history"))
}

fn records(text: &str) -> Value {
    text.split(' ').map(|record| json!({"id": record[..1], "v": record[1..]})).collect()
}

const KEYS: &str = "settings = { history = 't_history', changed_at = 'synced_at' }\n";

#[test]
fn each_version_is_kept_through_deletions_of_both_kinds_and_a_replay_writes_nothing() {
    for replace in ["replace = true", "replace.soft_delete = 'gone_at'"] {
        let mut scene = saying(&tables(), &format!("{KEYS}{replace}"), records("1a 2a 3a"));
        scene.run(0);
        let stored = "SELECT xmin, xmax, synced_at FROM t UNION ALL SELECT xmin, xmax, valid_to FROM t_history";
        let (before, first) = (scene.db.run(stored), scene.db.run("SELECT max(synced_at) FROM t"));
        scene.run(0).says("3 unchanged");
        assert_eq!(scene.db.run(stored), before);
        scene.set(records("1a 2b")).run(0);
        assert_eq!(versions(&mut scene.db, "t", "v"), "1a+ 2a 2b+ 3a");
        assert_eq!(scene.db.run(&format!("SELECT min(id) FROM t WHERE synced_at > '{first}'")), "2");
        scene.run(0);
        scene.set(records("1a 2b 3a")).run(0);
        assert_eq!(versions(&mut scene.db, "t", "v"), "1a+ 2a 2b+ 3a 3a+");
        let differing =
            "SELECT id, v, synced_at FROM t EXCEPT SELECT id, v, synced_at FROM t_history WHERE valid_to IS NULL";
        assert_eq!(scene.db.run(differing), "");
    }
}

#[test]
fn columns_go_by_name_and_older_rows_get_a_first_version() {
    let mut scene =
        saying(&format!("{} INSERT INTO t VALUES (1, 'a'), (2, 'a'), (3, 'a')", tables()), KEYS, records("1b 2a"));
    scene.add("replace = true").run(0);
    assert_eq!(versions(&mut scene.db, "t", "v, CASE WHEN valid_from = '-infinity' THEN '<' END"), "1a< 1b+ 3a<");
    scene.set(json!([{"id": 1, "v": "b", "w": 5}, {"id": 2, "v": "a"}]));
    let added = scene.driver.run(&["preview", "--sql"]).exits(0).stdout;
    scene.db.run(&added);
    scene.run(0);
    scene.db.run("ALTER TABLE t ADD x int; ALTER TABLE t_history DROP v, ADD note text DEFAULT '!'");
    scene.set(json!([{"id": 1, "v": "b", "w": 6, "x": 1}, {"id": 2, "v": "a"}])).run(0);
    assert_eq!(versions(&mut scene.db, "t", "w, note"), "1! 1! 15! 16!+ 3!");
}

#[test]
fn children_have_a_history_of_their_own() {
    let schema = tables() + &with_history("c", "id int, t_id int, n int", "id") + "CREATE INDEX ON c (t_id)";
    let keys = format!(
        "{KEYS}replace = true\nchildren = [{{ table = 'c', records = '/l', parent.t_id = 'id', settings.history = 'c_history' }}]"
    );
    let order = |id: i32, lines: Value| json!({"id": id, "l": lines});
    let mut scene = saying(
        &schema,
        &keys,
        json!([order(1, json!([{"id": 1, "n": 1}, {"id": 2, "n": 1}])), order(2, json!([{"id": 3, "n": 1}]))]),
    );
    scene.run(0);
    scene.set(json!([order(1, json!([{"id": 1, "n": 2}]))])).run(0);
    assert_eq!([versions(&mut scene.db, "t", "v"), versions(&mut scene.db, "c", "n")], ["1+ 2", "11 12+ 21 31"]);
}

#[test]
fn a_rejected_record_leaves_no_version_until_it_is_retried() {
    let schema = tables() + "ALTER TABLE t ADD CONSTRAINT nice CHECK (v <> 'x')";
    let mut scene = saying(&schema, &KEYS.replace(" }", ", on_bad_record = 'reject' }"), records("1a 2a 3x"));
    scene.run(0);
    scene.set(records("1b 2x 3x 4a")).run(0);
    assert_eq!(versions(&mut scene.db, "t", "v"), "1a 1b+ 2a+ 4a+");
    scene.db.run("ALTER TABLE t DROP CONSTRAINT nice");
    scene.driver.run(&["retry"]).exits(0);
    assert_eq!(versions(&mut scene.db, "t", "v"), "1a 1b+ 2a 2x+ 3x+ 4a+");
}

#[test]
fn upsert_keeps_versions_in_its_transaction_whoever_races_with_it() {
    let mut db = Database::read_committed(&tables());
    let upsert = |records: &Value| {
        let settings = r#"{"history": "t_history", "delete_when": {"v": "x"}, "lock_timeout": "30s"}"#;
        format!("SELECT intake.upsert('t', '{records}', settings => '{settings}')")
    };
    db.run(&format!(
        "BEGIN; {}; {}; {}; COMMIT",
        upsert(&records("1a 2a")),
        upsert(&records("1b 2x")),
        upsert(&records("1c"))
    ));
    db.run(&format!("BEGIN; {}; ROLLBACK", upsert(&records("1d"))));
    assert_eq!(versions(&mut db, "t", "v"), "1a 1b 1c+ 2a");
    std::thread::scope(|scope| {
        for seed in 0..3 {
            let (mut session, mut random) = (db.connect(), fastrand::Rng::with_seed(seed));
            scope.spawn(move || {
                for _ in 0..60 {
                    let outcome =
                        session.attempt(&upsert(&records(&format!("{}{}", random.u8(1..3), random.char('u'..='x')))));
                    assert!(
                        outcome.as_ref().err().is_none_or(|error| ["55P03", "40001"].contains(&error.code().code())),
                        "{outcome:?}"
                    );
                }
            });
        }
    });
    versions(&mut db, "t", "v");
    assert_eq!(
        db.run("SELECT id, v FROM t ORDER BY 1"),
        db.run("SELECT id, v FROM t_history WHERE valid_to IS NULL ORDER BY 1")
    );
}

#[test]
fn a_label_that_a_case_changes_is_a_version_too() {
    let mut db = Database::new(&with_history("t", "id int, status text, due date, synced_at timestamptz", "id"));
    db.run(
        r#"INSERT INTO t VALUES (1, 'open', '2020-01-01'), (2, 'open', '2099-01-01');
        SELECT intake.define_job('j', 't', settings => '{"history": "t_history", "changed_at": "synced_at"}');
        SELECT intake.track_cases('j', '{id}', 'status', 'due', '{"active": "open", "vanished": "gone"}')"#,
    );
    db.advance_clock("40 days");
    let run = start(&mut db);
    let token = claim(&mut db, run);
    apply(&mut db, &token, "[]", ", last => true");
    db.run(&format!("SELECT intake.finish_run({run})"));
    db.run("SELECT intake.retire_overdue('j')");
    assert_eq!(versions(&mut db, "t", "status"), "1open 1gone+");
    assert_eq!(db.run("SELECT id FROM t WHERE synced_at IS NOT NULL"), "1");
}

#[test]
fn a_history_that_cannot_work_is_refused_with_its_remedy() {
    let mut scene = saying("", KEYS, records("1a"));
    let sql = scene.driver.run(&["preview", "--sql"]).exits(0).stdout;
    scene.db.run(&sql);
    scene.run(0).says("1 inserted");
    assert_eq!(versions(&mut scene.db, "t", "v"), "1a+");

    let mut db = Database::new(&tables());
    db.run("CREATE TABLE unindexed (LIKE t_history); CREATE TABLE single (LIKE t_history, PRIMARY KEY (id)); CREATE TABLE plain (LIKE t)");
    db.run(r#"CREATE TABLE u (LIKE t INCLUDING ALL); SELECT intake.define_job('u', 'u', settings => '{"history": "t_history"}')"#);
    for (setting, code, words) in [
        (r#""history": "t_histroy""#, "42P01", "CREATE TABLE public.t_histroy (LIKE public.t"),
        (r#""history": "t""#, "42P01", "a further table"),
        (r#""history": "unindexed""#, "42809", "CREATE INDEX"),
        (r#""history": "single""#, "42809", "only one version"),
        (r#""history": "plain""#, "42809", "valid_from"),
        (r#""changed_at": "synced""#, "42703", "synced_at"),
        (r#""changed_at": "v""#, "42804", "timestamptz"),
        (r#""history": "t_history""#, "22023", "the same history"),
    ] {
        db.refuses(&format!("SELECT intake.define_job('j', 't', settings => '{{{setting}}}')"), code, words);
    }
}

#[test]
fn a_role_that_cannot_write_the_history_writes_no_row_and_is_told_before() {
    let mut scene = saying(&tables(), KEYS, records("1a"));
    let role = access::with_level(&mut scene.db, "other", "operator").0;
    scene.db.run(&format!("GRANT ALL ON t TO {role}"));
    let driver = scene.driver.env("PGUSER", &role);
    driver.run(&["validate"]).exits(1).says("t_history");
    driver.run(&["run"]).exits(1).says("t_history");
    assert_eq!(scene.db.run("SELECT count(*) FROM t"), "0");
}
