//! Another session writes between our comparing and our writing.

use super::*;

const PATIENT: &str = r#"settings => '{"lock_timeout": "1min", "batch_timeout": "1min", "on_bad_record": "reject"}'"#;
const TABLES: [&str; 3] = [
    PLAIN,
    "CREATE TABLE t (id bigint PRIMARY KEY, v text) PARTITION BY HASH (id);
     CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
     CREATE TABLE t1 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1);",
    // The constraint that a lost race breaks first is not the key's.
    "CREATE TABLE t (id bigint, v text, EXCLUDE (id WITH =)); ALTER TABLE t ADD PRIMARY KEY (id);",
];

/// The rival's table lock lets the writer compare, and holds it there until the rival commits.
fn race(db: &mut Database, rival_sql: &str, writer_sql: String) -> Result<Outcome, Box<postgres::error::DbError>> {
    let mut rival = db.connect();
    rival.run(&format!("BEGIN; LOCK t IN EXCLUSIVE MODE; {rival_sql}"));
    let writer = Background::waiting(db, "Lock", writer_sql);
    rival.run("COMMIT");
    writer.finish()
}

#[test]
fn a_row_that_changes_under_the_writer_is_planned_again() {
    let mut db = Database::read_committed("");
    for table in TABLES {
        db.run(&format!("DROP TABLE IF EXISTS t; {table}"));
        for (rival, summary) in [
            ("INSERT INTO t VALUES (2, 'theirs')", "2 updated"),
            ("INSERT INTO t VALUES (2, 'ours')", "1 updated, 1 unchanged"),
            ("UPDATE t SET v = 'theirs'", "1 inserted, 1 updated"),
            ("UPDATE t SET v = 'ours'", "1 inserted, 1 unchanged"),
            ("UPDATE t SET id = 2", "1 inserted, 1 updated"),
            ("DELETE FROM t", "2 inserted"),
        ] {
            db.run("DELETE FROM t; INSERT INTO t VALUES (1, 'old')");
            let outcome = race(&mut db, rival, call(&page(2, |_| "\"ours\"".into()), PATIENT)).unwrap();
            assert_eq!(outcome.summary(), summary, "{rival} on {table}");
            assert_eq!(db.rows(), "1|ours\n2|ours");
        }
    }
}

#[test]
fn a_lone_record_that_loses_the_race_is_not_rejected() {
    let mut db = Database::read_committed("");
    for table in TABLES {
        db.run(&format!("DROP TABLE IF EXISTS t; {table}"));
        let outcome = race(&mut db, "INSERT INTO t VALUES (1, 'theirs')", call(r#"[{"id": 1, "v": "ours"}]"#, PATIENT));
        assert_eq!(outcome.unwrap().summary(), "1 updated", "{table}");
    }
}

#[test]
fn a_rivals_change_to_another_column_survives() {
    let mut db = Database::read_committed(
        "CREATE TABLE t (id int PRIMARY KEY, v text, views int); INSERT INTO t VALUES (1, 'a', 0)",
    );
    race(&mut db, "UPDATE t SET views = 1", call(r#"[{"id": 1, "v": "b"}]"#, PATIENT)).unwrap();
    assert_eq!(db.rows(), "1|b|1");
}

#[test]
fn an_uncommitted_insert_is_awaited_whichever_way_it_ends() {
    let mut db = Database::read_committed(PLAIN);
    for (ending, summary) in [("COMMIT", "1 updated"), ("ROLLBACK", "1 inserted")] {
        let mut rival = db.connect();
        rival.run("BEGIN; INSERT INTO t VALUES (1, 'theirs')");
        let writer = Background::waiting(&mut db, "Lock", call(r#"[{"id": 1, "v": "ours"}]"#, PATIENT));
        rival.run(ending);
        assert_eq!(writer.finish().unwrap().summary(), summary);
        assert_eq!(db.run("DELETE FROM t RETURNING v"), "ours");
    }
}

#[test]
fn under_a_fixed_snapshot_a_lost_race_is_a_serialization_failure() {
    let mut db = Database::read_committed("");
    for table in TABLES {
        db.run(&format!("DROP TABLE IF EXISTS t; {table}"));
        for rival in ["INSERT INTO t VALUES (1, 'a')", "UPDATE t SET v = 'b'", "DELETE FROM t"] {
            let sql =
                format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {}", call(r#"[{"id": 1, "v": "ours"}]"#, PATIENT));
            assert_eq!(race(&mut db, rival, sql).err().unwrap().code().code(), "40001", "{rival} on {table}");
        }
    }
}

#[test]
fn writers_and_a_deleter_that_collide_at_random_keep_true_counts() {
    let mut db = Database::read_committed("");
    for table in TABLES {
        db.run(&format!("DROP TABLE IF EXISTS t; {table}"));
        let work = |seed: u64| {
            let (mut session, mut random) = (db.connect(), fastrand::Rng::with_seed(seed));
            std::thread::spawn(move || {
                let mut net_rows = 0;
                for _ in 0..150 {
                    let (v, id) = (random.u8(..3), random.u8(1..=6));
                    match session.attempt(&call(&page(random.usize(1..=6), |_| v.to_string()), REJECT)) {
                        Ok(json) => {
                            let outcome = Outcome::parse(&json);
                            assert_eq!(outcome.rejects(), [""; 0]);
                            net_rows += outcome.count("inserted") as i64;
                        }
                        Err(error) => assert_eq!(error.code().code(), "55P03", "{error}"),
                    }
                    net_rows -= session.run(&format!("DELETE FROM t WHERE id = {id} RETURNING 1")).len() as i64;
                }
                net_rows
            })
        };
        let net_rows: i64 = [1, 2, 3].map(work).into_iter().map(|thread| thread.join().unwrap()).sum();
        assert_eq!(db.number("SELECT count(*) FROM t"), net_rows, "{table}");
    }
}
