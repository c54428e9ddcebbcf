//! Each of these once ended every session of the server.

use super::*;

#[test]
fn a_table_that_changed_after_the_snapshot_is_taken_as_it_is_now() {
    for level in ["REPEATABLE READ", "SERIALIZABLE"] {
        for (change, rows) in [
            ("ALTER id TYPE bigint", "1|a\n2|b"),
            ("ALTER id TYPE text", "1|a\n2|b"),
            ("DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v, id)", "1|a\n2|b"),
            ("DROP id, ADD id int PRIMARY KEY", "a|1\nb|2"),
        ] {
            let mut db = Database::new("CREATE TABLE t (id numeric PRIMARY KEY, v text)");
            db.run(&format!("SELECT intake.upsert('t', '[]'); COMMIT; BEGIN ISOLATION LEVEL {level}; SELECT 1"));
            db.connect().run(&format!("ALTER TABLE t {change}"));
            let upsert = r#"SELECT inserted FROM intake.upsert('t', '[{"id": 1, "v": "a"}, {"id": 2, "v": "b"}]')"#;
            assert_eq!([db.run(upsert), db.run(upsert), db.run("COMMIT; TABLE t")], ["2", "0", rows], "{change}");
        }
    }
}

#[test]
fn a_key_that_is_no_b_tree_is_refused() {
    let mut db = Database::new("CREATE EXTENSION btree_gist");
    if db.number("SHOW server_version_num") >= 180_000 {
        db.run("CREATE TABLE t (id int, valid daterange, PRIMARY KEY (id, valid WITHOUT OVERLAPS))");
    } else {
        // The index as PostgreSQL 18 marks it.
        db.run("CREATE TABLE t (id int, valid daterange, EXCLUDE USING gist (id WITH =, valid WITH &&))");
        db.run("UPDATE pg_index SET indisunique = true, indisprimary = true WHERE indrelid = 't'::regclass");
    }
    let records = r#"'[{"id": 1, "valid": "[2026-01-01,2026-02-01)"}]'"#;
    for key in ["NULL", "'{id,valid}'"] {
        db.refuses(&format!("SELECT intake.upsert('t', {records}, {key})"), "0A000", "not a B-tree");
    }
    db.run("CREATE UNIQUE INDEX ON t (valid, id)");
    assert_eq!(db.run(&format!("SELECT inserted FROM intake.upsert('t', {records}, '{{id,valid}}')")), "1");
}

#[test]
fn a_lack_of_memory_is_an_error_wherever_it_strikes() {
    let cluster = Cluster::start();
    let columns = Vec::from_iter((1..60).map(|column| format!("c{column} text"))).join(", ");
    let mut db =
        cluster.database(&format!("CREATE TABLE t (id int PRIMARY KEY, list int[], {columns}); SET jit = off"));
    let fields = Vec::from_iter((1..60).map(|column| format!(r#""c{column}":"x""#))).join(",");
    let array = |each: &str, count: usize| {
        format!("(SELECT '[' || string_agg({each}, ',') || ']' FROM generate_series(1, {count}) n)")
    };
    let inputs = [
        array(&format!(r#"'{{"id":' || n || ',{fields}}}'"#), 20_000),
        array(r#"'{"id":"bad' || n || '"}'"#, 20_000),
        array(r#"'{"id":1,"f' || n || '":1}'"#, 300_000),
        format!(r#"'[{{"id":1,"list":' || {} || '}}]'"#, array("'1'", 1_000_000)),
        r#"'[{"id":1,"c1":"\n' || repeat('x', 20000000) || '"}]'"#.into(),
    ];
    for (place, input) in inputs.iter().enumerate() {
        db.run(&format!("DROP TABLE IF EXISTS input; CREATE TABLE input AS SELECT {input} AS records"));
        let mut failures = 0;
        for megabytes in [4, 12, 24, 40, 64, 100] {
            let mut session = db.connect();
            let pid = session.run("SELECT pg_backend_pid() FROM intake.upsert('t', '[]')");
            let pages = std::fs::read_to_string(format!("/proc/{pid}/statm")).unwrap();
            let limit = pages.split(' ').next().unwrap().parse::<u64>().unwrap() * 4096 + (megabytes << 20);
            succeed(cluster.command("prlimit").args(["--pid", &pid, &format!("--as={limit}")]));
            for call in [format!("upsert('t', records, {REJECT})"), "suggest_table('x', records)".into()] {
                if let Err(error) = session.attempt(&format!("BEGIN; SELECT count(intake.{call}) FROM input")) {
                    assert!(
                        ["53200", "22023"].contains(&error.code().code()),
                        "input {place}, {megabytes} MB: {error}"
                    );
                    failures += 1;
                }
                assert_eq!(
                    session.run(r#"ROLLBACK; SELECT unknown_fields FROM intake.preview('t', '[{"x": 1}]')"#),
                    "{x}"
                );
            }
        }
        assert!(failures > 0, "input {place}");
    }
    assert!(!cluster.log().contains("terminated by signal"));
}

/// Waits for a spinlock that another process holds for two seconds.
const STALL: &str = r#"
    #include "postgres.h"
    #include <sys/mman.h>
    #include <sys/wait.h>
    #include <unistd.h>
    #include "fmgr.h"
    #include "storage/spin.h"
    PG_MODULE_MAGIC;
    PG_FUNCTION_INFO_V1(stall);
    Datum stall(PG_FUNCTION_ARGS) {
        slock_t *lock = mmap(NULL, sizeof *lock, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        SpinLockInit(lock);
        SpinLockAcquire(lock);
        pid_t holder = fork();
        if (holder == 0) {
            sleep(2);
            SpinLockRelease(lock);
            _exit(0);
        }
        SpinLockAcquire(lock);
        waitpid(holder, NULL, 0);
        PG_RETURN_VOID();
    }"#;

#[test]
fn a_spinlock_that_another_backend_holds_for_seconds_is_waited_for() {
    let cluster = Cluster::start();
    let schema = [items::TABLE, &c_function(&cluster, "stall", STALL), &before_each_row("t", "PERFORM stall()")];
    let mut db = cluster.database(&schema.concat());
    for (id, gives_way) in [(1, true), (2, false)] {
        let arguments = format!(r#"'[{{"id": {id}}}]', settings => '{{"give_way": {gives_way}}}'"#);
        assert_eq!(db.run(&format!("SELECT inserted FROM intake.upsert('t', {arguments})")), "1");
    }
}
