//! Tables that are partitioned by inheritance, hypertables, and tables of Citus.

use intake_tests::driver::Driver;
use intake_tests::engines::{Engine, Installation};
use intake_tests::sites::items;
use serde_json::json;

use super::*;
use crate::jobs::{apply, claim, finish, read_page, start};
use crate::last_run;

/// Makes a test of each function for each engine.
macro_rules! on_every_engine {
    ($($check:ident),*) => {$(
        mod $check {
            use super::Engine;

            #[test]
            fn inheritance() {
                super::$check(Engine::Inheritance);
            }

            #[test]
            #[cfg_attr(not(has_timescale), ignore = "TimescaleDB is not installed")]
            fn timescale() {
                super::$check(Engine::Timescale);
            }

            #[test]
            #[cfg_attr(not(has_citus), ignore = "Citus is not installed")]
            fn citus() {
                super::$check(Engine::Citus);
            }
        }
    )*};
}

on_every_engine!(
    agrees_with_the_model,
    a_job_replaces_emits_and_audits,
    children_mirror_their_lists,
    any_type_keeps_its_value,
    a_call_is_atomic_and_gives_way,
    many_new_rows_meet_a_bad_one_and_a_lock,
    cases_are_tracked_or_refused
);

fn agrees_with_the_model(engine: Engine) {
    let mut installation = engine.install();
    model::check(&mut installation.db, 0..16, Some(engine));
}

fn spread(engine: Engine, schema: &str, tables: &[(&str, &str)]) -> Installation {
    let mut installation = engine.install();
    installation.db.run(schema);
    tables.iter().for_each(|(table, column)| engine.spread(&mut installation.db, table, column));
    installation
}

const VERSIONS: &str = "SELECT id, xmin, xmax, ctid FROM t ORDER BY id";

fn a_job_replaces_emits_and_audits(engine: Engine) {
    let schema = "CREATE TABLE t (id bigint PRIMARY KEY, v text, gone timestamptz)";
    let Installation { mut db, servers: _servers } = spread(engine, schema, &[("t", "id")]);
    db.run("CREATE VIEW shown AS SELECT * FROM t WHERE id <> 3");
    let (site, ids) = items::shifting(1..=25, |_, _| None);
    let driver = |db: &Database, replace: &str| {
        let settings = format!("replace = {replace}\nsettings = {{ emit_changes = 't', audit_published = 'shown' }}");
        Driver::new(db, &items::job("t", &site, &settings))
    };
    let events = |db: &mut Database| {
        db.run(
            "WITH taken AS (DELETE FROM intake._event RETURNING key::int, payload)
             SELECT string_agg(concat_ws(' ', payload ->> 'change', key, payload #>> '{row,v}'), ', ' ORDER BY key) FROM taken",
        )
    };
    let deleting = driver(&db, "true");
    deleting.run(&["validate"]).exits(0);
    deleting.run(&["run"]).exits(0).says("25 inserted");
    assert_eq!(events(&mut db).matches("insert").count(), 25);
    let versions = db.run(VERSIONS);
    deleting.run(&["run"]).exits(0).says("25 unchanged");
    assert_eq!((db.run(VERSIONS), events(&mut db)), (versions, "".into()));

    db.run("UPDATE t SET v = 'stale' WHERE id = 7");
    ids.lock().unwrap().splice(..2, [26]);
    deleting.run(&["run"]).exits(0);
    assert_eq!(last_run(&mut db, "inserted, updated, deleted, unchanged"), "1|1|2|46");
    assert_eq!(events(&mut db), "delete 1 item 1, delete 2 item 2, update 7 item 7, insert 26 item 26");

    db.run("DELETE FROM t WHERE id = 9");
    deleting.run(&["audit", "t"]).says("missing");
    assert_eq!(db.run("SELECT listed, missing, unpublished FROM intake.audits"), "24|1|1");
    assert_eq!(db.run("SELECT listed FROM intake.record_audit('t', 'default', '[]')"), "");

    let marking = driver(&db, "{ soft_delete = 'gone' }");
    ids.lock().unwrap().retain(|&id| id != 4);
    marking.run(&["run"]).exits(0);
    assert_eq!(db.run("SELECT id FROM t WHERE gone IS NOT NULL"), "4");
    assert_eq!(events(&mut db), "update 4 item 4, insert 9 item 9");
    ids.lock().unwrap().push(4);
    marking.run(&["run"]).exits(0).says("1 updated");
    assert_eq!(db.run("SELECT count(*), count(gone) FROM t"), "24|0");
}

fn children_mirror_their_lists(engine: Engine) {
    // One child is spread by its parent's id, and the other by its own.
    let schema = "CREATE TABLE t (id int PRIMARY KEY, shop text, void boolean);
        CREATE TABLE lines (order_id int, n int, v int CHECK (v > 0), PRIMARY KEY (order_id, n));
        CREATE TABLE notes (id int PRIMARY KEY, order_id int NOT NULL)";
    let tables = [("t", "id"), ("lines", "order_id"), ("notes", "id")];
    let Installation { mut db, servers: _servers } = spread(engine, schema, &tables);
    db.run(
        r#"SELECT intake.define_job('j', 't', settings =>
               '{"replace": {"scope": "shop"}, "delete_when": {"void": true}, "on_bad_record": "reject"}');
           SELECT intake.define_child('j', c, c::regclass, '/' || c, '{"order_id": "id"}') FROM unnest('{lines,notes}'::text[]) c;
           INSERT INTO t VALUES (99, 'another')"#,
    );
    let order = |id: i32, lines: &[i32]| {
        let notes: Vec<_> = lines.iter().map(|n| json!({"id": id * 10 + n})).collect();
        let lines: Vec<_> = lines.iter().map(|n| json!({"n": n, "v": n})).collect();
        json!({"id": id, "shop": "ours", "lines": lines, "notes": notes})
    };
    let stored = "SELECT string_agg(id::text, ' ' ORDER BY id) FROM t;
        SELECT string_agg((order_id * 10 + n)::text, ' ' ORDER BY order_id, n) FROM lines;
        SELECT string_agg(id::text, ' ' ORDER BY id) FROM notes";
    read_page(&mut db, Value::from_iter((1..=5).map(|id| order(id, &[1, 2]))), "");
    let next = json!([order(1, &[1, 2]), order(2, &[2, 3]), order(3, &[0]), {"id": 4, "shop": "ours", "void": true}]);
    let run = start(&mut db);
    // Only PostgreSQL's own tables show that a row is older than the reply.
    for _ in 0..if engine == Engine::Inheritance { 1 } else { 2 } {
        let token = claim(&mut db, run);
        apply(&mut db, &token, &next.to_string(), ", last => true");
    }
    assert_eq!(finish(&mut db, run), "completed");
    assert_eq!(db.run(stored), "1 2 3 99\n11 12 22 23\n11 12 22 23 30");
    assert_eq!(db.run("SELECT target, sqlstate FROM intake.rejects WHERE open"), "lines|23514");
    db.run("ALTER TABLE lines DROP CONSTRAINT lines_v_check");
    if engine == Engine::Inheritance {
        db.run("ALTER TABLE lines_0 DROP CONSTRAINT lines_v_check; ALTER TABLE lines_1 DROP CONSTRAINT lines_v_check");
    }
    assert_eq!(db.run("SELECT written FROM intake.retry_rejects('j')"), "1");
}

fn any_type_keeps_its_value(engine: Engine) {
    let schema = "CREATE TYPE mood AS ENUM ('up', 'down'); CREATE TYPE pair AS (a int, b date);
        CREATE DOMAIN required AS text NOT NULL;
        CREATE TABLE t (dropped int, day date NOT NULL, part char(2), m mood, p pair, r required, days date[], f float8, j json,
            UNIQUE NULLS NOT DISTINCT (day, part));
        ALTER TABLE t DROP dropped";
    let Installation { mut db, servers: _servers } = spread(engine, schema, &[("t", "day")]);
    let records = |edition: usize| {
        let record = |day: usize| {
            json!({"day": format!("2026-03-{day:02}"), "part": day.is_multiple_of(2).then_some("ab"), "m": (["up", "down"][edition]),
                "p": {"a": edition, "b": "2026-04-05"}, "r": if day == 1 { edition } else { 7 }, "f": 0.1 + 0.2 * edition as f64,
                "days": [[format!("2026-04-0{}", edition + 1), null]], "j": {"e": edition}})
        };
        Value::from_iter((1..=9).map(record)).to_string()
    };
    db.use_defaults();
    let mut odd = db.connect();
    odd.run("SET datestyle = 'SQL, DMY'; SET extra_float_digits = -3; SET array_nulls = off; SET search_path = public, pg_catalog");
    let key = "key => '{day,part}'";
    let summaries = [0, 0, 1, 1].map(|edition| odd.upsert_with(&records(edition), key).summary());
    assert_eq!(summaries, ["9 inserted", "9 unchanged", "9 updated", "9 unchanged"]);
    assert_eq!(
        db.run("SELECT part, m, p, r, days, f FROM t WHERE day < '2026-03-03' ORDER BY day"),
        "|down|(1,2026-04-05)|1|{{2026-04-02,NULL}}|0.30000000000000004\nab|down|(1,2026-04-05)|7|{{2026-04-02,NULL}}|0.30000000000000004"
    );
    let tombstones = settings(r#""delete_when": {"m": "down"}"#);
    assert_eq!(odd.upsert_with(&records(1), &format!("{key}, {tombstones}")).summary(), "9 deleted");
}

fn many_new_rows_meet_a_bad_one_and_a_lock(engine: Engine) {
    let schema = "CREATE TABLE t (id bigint PRIMARY KEY, v text CHECK (v <> 'bad'), added int DEFAULT 7)";
    let Installation { mut db, servers: _servers } = spread(engine, schema, &[("t", "id")]);
    let one_is_bad = page(120, |id| if id == 77 { "\"bad\"".into() } else { "2".into() });
    db.refuses(&call(&one_is_bad, ""), "23514", "position 77");
    assert_eq!(db.upsert_with(&one_is_bad, REJECT).summary(), "119 inserted, 1 rejected");
    db.run("DELETE FROM t");
    let mut user = db.connect();
    user.run("BEGIN; INSERT INTO t VALUES (20, 'mine')");
    db.refuses(&call(&page(120, |_| "1".into()), ""), "55P03", "");
    user.run("ROLLBACK");
    assert_eq!(db.upsert(&page(120, |_| "1".into())), "120 inserted");
    assert_eq!(db.number("SELECT sum(added) FROM t"), 840);
}

fn a_call_is_atomic_and_gives_way(engine: Engine) {
    let schema = "CREATE TABLE t (id bigint PRIMARY KEY, v text CHECK (v <> 'bad'))";
    let Installation { mut db, servers: _servers } = spread(engine, schema, &[("t", "id")]);
    db.upsert(&page(20, |_| "1".into()));
    let before = db.rows();
    let last_is_bad = page(30, |id| if id == 30 { "\"bad\"".into() } else { "2".into() });
    db.refuses(&call(&last_is_bad, &settings(r#""batch_max": 4"#)), "23514", "position 30");
    db.run(&format!("BEGIN; {}; ROLLBACK", call(&page(30, |_| "3".into()), "")));
    assert_eq!(db.rows(), before);

    db.run("DELETE FROM t WHERE id = 20");
    let mut user = db.connect();
    user.run("BEGIN; UPDATE t SET v = v WHERE id = 5; INSERT INTO t VALUES (20, 'mine')");
    assert_eq!(db.upsert(&page(19, |_| "1".into())), "19 unchanged");
    db.refuses(&call(&page(19, |_| "2".into()), ""), "55P03", "");
    db.refuses(&call(&page(20, |_| "1".into()), ""), "55P03", "");
    let impatient = settings(r#""lock_timeout": "10s", "batch_timeout": "100ms", "batch_retries": 1"#);
    db.refuses(&call(&page(20, |_| "1".into()), &impatient), "57014", "batch_timeout");

    // The record that loses the race for its key becomes an update.
    let (mut session, patient) = (db.connect(), settings(r#""lock_timeout": "30s""#));
    let racer = std::thread::spawn(move || session.upsert_with(&page(20, |_| "1".into()), &patient).summary());
    let activity = if engine == Engine::Citus { "citus_stat_activity" } else { "pg_stat_activity" };
    let waiting =
        format!("SELECT count(*) FROM {activity} WHERE wait_event = 'transactionid' AND datname = current_database()");
    db.until(&waiting, "1");
    user.run("COMMIT");
    assert_eq!(racer.join().unwrap(), "1 updated, 19 unchanged");
}

fn cases_are_tracked_or_refused(engine: Engine) {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, due date, status text); SELECT intake.define_job('j', 't')";
    let Installation { mut db, servers: _servers } = spread(engine, schema, &[("t", "id")]);
    let labels = r#"{"active": "on", "vanished": "off", "withdrawn": "off", "postponed": "off", "retired": "off"}"#;
    let track = format!("SELECT intake.track_cases('j', '{{id}}', 'status', 'due', '{labels}')");
    if engine == Engine::Citus {
        return db.refuses(&track, "0A000", "Citus cannot lock");
    }
    db.run(&track);
    let listed =
        json!([{"id": 1, "due": "2999-01-01", "status": "on"}, {"id": 5, "due": "2999-01-01", "status": "on"}]);
    read_page(&mut db, &listed, "");
    db.run("SELECT intake.apply_correction('j', '{5}', 'cancelled', current_date)");
    read_page(&mut db, &listed, "");
    assert_eq!(db.run("SELECT status FROM t ORDER BY id"), "on\noff");
}

#[test]
#[cfg_attr(not(has_timescale), ignore = "TimescaleDB is not installed")]
fn a_hypertable_of_times_is_searched_only_in_the_chunks_of_its_records() {
    let Installation { mut db, servers: _servers } = Engine::Timescale.install();
    db.run(
        "CREATE TABLE t (id int, at timestamptz, v int, PRIMARY KEY (id, at));
         SELECT create_hypertable('t', by_range('at', interval '1 day'));
         INSERT INTO t SELECT 1, timestamptz '2026-01-01' + n * interval '1 day', 0 FROM generate_series(0, 99) n",
    );
    db.run("BEGIN");
    let records = r#"[{"id": 1, "at": "2026-01-02", "v": 0}, {"id": 1, "at": "2026-04-01", "v": 0}]"#;
    assert_eq!(db.upsert(records), "2 unchanged");
    let chunks = "SELECT count(DISTINCT relation) FROM pg_locks WHERE relation IN (SELECT inhrelid FROM pg_inherits WHERE inhparent = 't'::regclass)";
    assert_eq!(db.run(chunks), "2");
}

#[test]
#[cfg_attr(not(has_timescale_compression), ignore = "TimescaleDB is not installed with compression")]
fn compressed_chunks_are_written_without_row_locks() {
    let schema = "CREATE TABLE t (id bigint PRIMARY KEY, v text, due date); SELECT intake.define_job('j', 't', settings => '{\"replace\": true}')";
    let Installation { mut db, servers: _servers } = spread(Engine::Timescale, schema, &[("t", "id")]);
    read_page(&mut db, items::records(1..=9), "");
    db.run("UPDATE t SET v = 'stale' WHERE id = 4; ALTER TABLE t SET (timescaledb.compress)");
    db.run("SELECT compress_chunk(c) FROM show_chunks('t') c");
    let run = start(&mut db);
    // A hypertable loses a row only after two readings. The first finds 7 records unchanged, and the second all 9.
    for _ in 0..2 {
        let token = claim(&mut db, run);
        apply(&mut db, &token, &items::records(2..=10).to_string(), ", last => true");
    }
    assert_eq!(finish(&mut db, run), "completed");
    assert_eq!(last_run(&mut db, "inserted, updated, deleted, unchanged"), "1|1|1|16");
    assert_eq!(db.run("SELECT min(id), max(id), count(*) FILTER (WHERE v = 'stale') FROM t"), "2|10|0");
    let labels = r#"{"active": "on", "vanished": "off", "withdrawn": "off", "postponed": "off", "retired": "off"}"#;
    db.refuses(&format!("SELECT intake.track_cases('j', '{{id}}', 'v', 'due', '{labels}')"), "0A000", "compressed");
}

#[test]
#[cfg_attr(not(has_citus), ignore = "Citus is not installed")]
fn reference_and_partitioned_tables_of_citus_take_an_operators_job() {
    let Installation { mut db, servers: _servers } = Engine::Citus.install();
    db.run("CREATE ROLE collector LOGIN");
    db.run("SET citus.enable_ddl_propagation = off; SELECT intake.grant_access('collector', 'operator'); RESET ALL");
    let site = items::site(25);
    for (name, definition) in [
        ("everywhere", "; SELECT create_reference_table('everywhere')"),
        (
            "parted",
            "PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF parted DEFAULT; SELECT create_distributed_table('parted', 'id')",
        ),
    ] {
        db.run(&format!("CREATE TABLE {name} (id int PRIMARY KEY, v text, n bigserial) {definition}"));
        db.run(&format!("GRANT ALL ON {name}, {name}_n_seq TO collector"));
        db.run(&format!("INSERT INTO {name} VALUES (1, 'stale'), (99, 'gone')"));
        let driver = Driver::new(&db, &items::job(name, &site, "replace = true")).env("PGUSER", "collector");
        driver.run(&["run"]).exits(0);
        assert_eq!(last_run(&mut db, "inserted, updated, deleted"), "24|1|1", "{name}");
        driver.run(&["run"]).exits(0).says("25 unchanged");
    }
}

#[test]
#[cfg_attr(not(has_citus), ignore = "Citus is not installed")]
fn a_published_view_that_citus_cannot_join_is_refused_when_the_job_is_defined() {
    let Installation { mut db, servers: _servers } = spread(Engine::Citus, PLAIN, &[("t", "id")]);
    db.upsert(&page(9, |_| "1".into()));
    for (name, placing) in [
        ("beside", "create_distributed_table('beside', 'id', colocate_with => 't')"),
        ("everywhere", "create_reference_table('everywhere')"),
        ("apart", "create_distributed_table('apart', 'id', colocate_with => 'none')"),
        ("here", "true"),
    ] {
        db.run(&format!("CREATE TABLE {name} (id bigint PRIMARY KEY); SELECT {placing}"));
        db.run(&format!("INSERT INTO {name} VALUES (1), (2)"));
    }
    let listed = format!("SELECT unpublished FROM intake.record_audit('j', 'default', '{}')", page(9, |_| "1".into()));
    let define = r#"SELECT intake.define_job('j', 't', settings => '{"audit_published": "shown"}')"#;
    db.refuses(define, "42P01", "which is no view");
    for (view, can_be_joined) in [
        ("SELECT id FROM t WHERE id < 3", true),
        ("SELECT id FROM t ORDER BY id LIMIT 2", true),
        ("SELECT id FROM t JOIN beside USING (id)", true),
        ("SELECT id FROM everywhere", true),
        ("SELECT id FROM apart", false),
        ("SELECT id FROM here", true),
        ("SELECT id + 0 AS id FROM beside", false),
    ] {
        db.run(&format!("DROP VIEW IF EXISTS shown; CREATE VIEW shown AS {view}"));
        if can_be_joined {
            db.run(define);
            assert_eq!(db.run(&listed), "7", "{view}");
        } else {
            db.refuses(define, "0A000", "cannot be joined to table public.t");
            db.refuses(&listed, "0A000", "");
        }
    }
}

#[test]
fn children_that_get_no_rows_are_left_alone_and_validate_says_so() {
    let mut db = Database::new(&format!(
        "{PLAIN} CREATE TABLE archive () INHERITS (t); INSERT INTO archive VALUES (9, 'old');
         CREATE TABLE log (what text);
         CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO log VALUES (TG_OP); RETURN NEW; END $$;
         CREATE TRIGGER stamp BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION stamp();
         SELECT intake.define_job('j', 't', settings => '{{\"replace\": true}}')"
    ));
    read_page(&mut db, items::records([1]), "");
    assert_eq!(db.rows(), "1|item 1\n9|old");
    assert!(
        db.run("SELECT problem FROM intake.diagnose('t')").contains("such as public.archive, so they are left alone")
    );

    db.run("CREATE RULE route AS ON INSERT TO t WHERE NEW.id > 5 DO INSTEAD INSERT INTO archive VALUES (NEW.*)");
    assert!(db.run("SELECT remedy FROM intake.diagnose('t')").contains("CREATE UNIQUE INDEX ON public.archive (id)"));
    read_page(&mut db, items::records([2, 8, 9]), "");
    assert_eq!(last_run(&mut db, "inserted, updated, deleted"), "2|1|1");
    db.run("CREATE UNIQUE INDEX ON archive (id)");
    assert_eq!(db.run("SELECT problem FROM intake.diagnose('t')"), "");
}

#[test]
fn a_trigger_may_make_the_first_child_when_the_first_row_comes() {
    let mut db = Database::new(&format!(
        "{PLAIN} CREATE FUNCTION route() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             CREATE TABLE IF NOT EXISTS child (PRIMARY KEY (id)) INHERITS (t); INSERT INTO child SELECT NEW.*; RETURN NULL;
         END $$;
         CREATE TRIGGER route BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION route()"
    ));
    assert_eq!([1, 2].map(|v| db.upsert(&page(3, |_| v.to_string()))), ["3 inserted", "3 updated"]);
}

#[test]
fn a_foreign_table_is_refused_when_the_job_is_defined() {
    let Installation { mut db, .. } = spread(Engine::Inheritance, PLAIN, &[("t", "id")]);
    db.run(
        "CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
         CREATE FOREIGN TABLE far () INHERITS (t_0) SERVER files OPTIONS (filename '/dev/null')",
    );
    db.refuses("SELECT intake.define_job('j', 'far')", "42809", "foreign table");
    db.refuses("SELECT intake.define_job('j', 't')", "42809", "keeps rows in the foreign table public.far");
    db.run("DROP FOREIGN TABLE far; SELECT intake.define_job('j', 't')");
    start(&mut db);
}
