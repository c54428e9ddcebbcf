//! What bad records and unusual tables cost.

use super::*;

const KEPT_MEMORY: &str = "SELECT sum(used_bytes) FROM pg_backend_memory_contexts WHERE name = 'TopMemoryContext'";

#[test]
fn rejects_and_errors_that_a_trigger_catches_leave_no_memory_behind() {
    let catching =
        before_each_row("t", "BEGIN PERFORM 1 / (NEW.id - NEW.id); EXCEPTION WHEN division_by_zero THEN END");
    let mut db = Database::new(&format!("{} {catching}", items::TABLE));
    let kept = [1, 2].map(|round| {
        let records = generated(5000, &format!("'id', CASE WHEN n % 2 = 0 THEN 'bad' ELSE n::text END, 'v', {round}"));
        assert_eq!(db.run(&format!("SELECT rejected FROM intake.upsert('t', {records}, {REJECT})")), "2500");
        db.number(KEPT_MEMORY)
    });
    assert!(kept[1] - kept[0] < 10_000, "{kept:?}");
}

#[test]
fn an_error_that_a_trigger_raises_again_keeps_its_own_code() {
    for (code, is_bad_record) in [("ZZ123", false), ("23Z99", true)] {
        let body = format!(
            "BEGIN RAISE 'first' USING ERRCODE = '{code}', CONSTRAINT = 'c'; EXCEPTION WHEN OTHERS THEN
                BEGIN PERFORM 1 / (NEW.id - NEW.id); EXCEPTION WHEN OTHERS THEN END; RAISE; END"
        );
        let mut db = Database::new(&format!("{} {}", items::TABLE, before_each_row("t", &body)));
        let error = db.error(r#"SELECT intake.upsert('t', '[{"id": 1}]')"#);
        assert_eq!((error.code().code(), error.constraint()), (code, Some("c")));
        assert_eq!(error.message().contains("bad record"), is_bad_record);
    }
}

#[test]
fn records_that_miss_a_foreign_key_cost_a_few_times_a_clean_load() {
    let cluster = Cluster::start();
    let mut db = cluster.database(
        "CREATE TABLE parent AS SELECT generate_series(1, 100) AS id; ALTER TABLE parent ADD PRIMARY KEY (id)",
    );
    let mut load = |count: usize, is_bad: &str| {
        db.run("DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, parent int REFERENCES parent, v text)");
        let records = generated(
            count,
            &format!("'id', n, 'v', md5(n::text), 'parent', CASE WHEN {is_bad} THEN 0 ELSE n % 100 + 1 END"),
        );
        let before = db.run("SELECT pg_current_wal_insert_lsn()");
        let rejected = db.number(&format!("SELECT rejected FROM intake.upsert('t', {records}, {REJECT})"));
        assert_eq!(rejected, db.number(&format!("SELECT count(*) FROM generate_series(1, {count}) n WHERE {is_bad}")));
        [
            db.number(&format!("SELECT pg_current_wal_insert_lsn() - '{before}'")),
            db.number("SELECT pg_relation_size('t')"),
        ]
    };
    for count in [1000, 10_000] {
        let clean = load(count, "false");
        for is_bad in ["n % 10 = 0", "hashint4(n) % 10 = 0", "hashint4(n) % 100 = 0", "n % 2 = 0", "n <= 100", "n = 3"]
        {
            let cost = load(count, is_bad);
            assert!(
                cost[0] <= 5 * clean[0] && cost[1] <= 5 * clean[1],
                "{count}, {is_bad}: {cost:?} against {clean:?}"
            );
        }
    }
}

#[test]
fn a_default_that_cannot_work_fails_the_call_and_blames_no_record() {
    for (column, spoil, code) in [
        ("serial", "SELECT setval('t_n_seq', 2147483647)", "2200H"),
        ("smallint GENERATED ALWAYS AS IDENTITY", "SELECT setval('t_n_seq', 32767)", "2200H"),
        ("serial", "ALTER SEQUENCE t_n_seq AS bigint; SELECT setval('t_n_seq', 2147483647)", "22003"),
        ("serial UNIQUE", "INSERT INTO t SELECT -n, NULL, n FROM generate_series(1, 100) n", "23505"),
    ] {
        let mut db =
            Database::new(&format!("CREATE TABLE t (id int PRIMARY KEY, v int CHECK (1 / v > 0), n {column})"));
        let upsert = |records: &str| format!("SELECT rejected FROM intake.upsert('t', '{records}', {REJECT})");
        assert_eq!(db.run(&upsert(r#"[{"id": 1, "v": 0}]"#)), "1");
        db.run(spoil);
        db.refuses(&upsert(r#"[{"id": 1}, {"id": 2}]"#), code, "No record is at fault");
    }
}

/// How many rows of `table` and its partitions this transaction has read by scanning them.
const SCANNED: &str =
    "SELECT sum(seq_tup_read) + coalesce(sum(idx_tup_fetch), 0) FROM pg_stat_xact_user_tables WHERE relname LIKE 't%'";

#[test]
fn neither_row_security_nor_the_plan_cache_has_a_table_scanned_for_each_record() {
    let partitioned = "PARTITION BY HASH (id); CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0)";
    for (key, rest, setting, most_scans) in [
        ("numeric PRIMARY KEY", "", "", 0),
        ("numeric PRIMARY KEY", partitioned, "", 2),
        ("numeric UNIQUE NULLS NOT DISTINCT", "", "", 2),
        (
            "int PRIMARY KEY",
            "",
            "SET plan_cache_mode = force_custom_plan; SET enable_indexscan = off; SET enable_tidscan = off",
            0,
        ),
        ("int PRIMARY KEY", partitioned, "SET plan_cache_mode = force_custom_plan; SET enable_indexscan = off", 0),
    ] {
        let mut db = Database::new(&format!(
            "CREATE TABLE t (id {key}, v text) {rest}; INSERT INTO t SELECT generate_series(1, 10000), 'old';
             ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY some_rows ON t USING (v <> 'hidden'); GRANT ALL ON t TO PUBLIC"
        ));
        let (_, mut operator) = with_level(&mut db, "operator", "operator");
        operator.run(&format!("BEGIN; {setting}"));
        let records = generated(100, "'id', n + 9950, 'v', 'new'");
        assert_eq!(
            operator.run(&format!("SELECT inserted, updated FROM intake.upsert('t', {records}, '{{id}}')")),
            "50|50"
        );
        let read = operator.number(SCANNED);
        assert!(read <= most_scans * 10_000 + 1000, "{key} {rest}: {read}");
        operator.run("ROLLBACK");
        db.run("UPDATE t SET v = 'hidden' WHERE id = 1");
        operator.refuses(
            r#"SELECT intake.upsert('t', '[{"id": 1, "v": "hidden"}]', '{id}')"#,
            "42501",
            "row-level security",
        );
    }
}
