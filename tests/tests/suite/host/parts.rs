//! A page that is too slow for one statement.

use intake_tests::http::{Reply, Site};
use serde_json::json;

use super::*;

/// One page of `count` records, in which the first key comes again at the end, and one record is bad.
fn one_page(count: usize) -> Site {
    Site::new(move |_| {
        let mut records = items::records(1..=count);
        records.as_array_mut().unwrap().extend([json!({"id": 1, "v": "again"}), json!({"id": 0, "n": "bad"})]);
        Reply::json(json!({"items": records, "others": []}))
    })
}

fn job(site: &Site, extra: &str) -> String {
    let clash = if extra.contains("on_key_clash") { "" } else { "settings.on_key_clash = 'last'" };
    format!(
        "[jobs.t]\ntable = 't'\nrequest.url = '{}'\nreply.records = '/items'\ncolumns.place = '$ordinal'
         settings.on_bad_record = 'reject'\nsettings.pause_max = 0\n{clash}\n{extra}",
        site.url
    )
}

fn slow_table(seconds: &str) -> Database {
    let table =
        "CREATE TABLE t (id int PRIMARY KEY, v text, place int, n int, xact xid8 DEFAULT pg_current_xact_id());";
    Database::new(&format!(
        "{table} CREATE TABLE u (id int PRIMARY KEY); {}",
        before_each_row("t", &format!("PERFORM pg_sleep({seconds})"))
    ))
}

#[test]
fn a_page_is_written_in_parts_after_a_timeout_or_past_page_time_and_counts_once() {
    for (timeout, extra) in [("1s", ""), ("0", "settings.page_time = '100ms'")] {
        let (site, mut db) = (one_page(300), slow_table("0.005"));
        db.run("INSERT INTO t VALUES (999)");
        let driver = Driver::new(&db, &job(&site, &format!("replace = true\n{extra}")));
        let name = db.name.clone();
        db.run(&format!("ALTER DATABASE {name} SET statement_timeout = '{timeout}'"));
        driver.run(&["run"]).exits(0);
        assert_eq!(
            last_run(&mut db, "pages, fetched, inserted, updated, duplicates, rejected, deleted"),
            "1|302|300|0|1|1|1"
        );
        assert_eq!(db.run("SELECT count(DISTINCT xact) > 2, count(*) FILTER (WHERE place = id) FROM t"), "t|299");
        assert_eq!(
            db.run("SELECT v, place FROM t WHERE id = 1; SELECT position FROM intake.rejects"),
            "again|301\n302"
        );
        driver.run(&["run"]).exits(0).says("0 updated, 300 unchanged");
        assert_eq!(site.requests().len(), 2);
    }
}

#[test]
fn parts_grow_again_after_a_slow_spell() {
    let (site, mut db) = (one_page(1000), slow_table("0"));
    // A sequence counts the statements, since it outlasts their rollback.
    db.run(
        "CREATE SEQUENCE tries;
         CREATE FUNCTION spell() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(30) WHERE nextval('tries') <= 4; RETURN NULL; END $$;
         CREATE TRIGGER spell BEFORE INSERT ON t EXECUTE FUNCTION spell()",
    );
    let (driver, name) = (Driver::new(&db, &job(&site, "")), db.name.clone());
    db.run(&format!("ALTER DATABASE {name} SET statement_timeout = '1500ms'"));
    driver.run(&["run"]).exits(0).says("1000 inserted");
    assert_eq!(db.run("SELECT count(DISTINCT xact) BETWEEN 5 AND 50 FROM t"), "t");
}

#[test]
fn a_page_that_must_be_whole_is_never_split() {
    let also = "[[jobs.t.also]]\ntable = 'u'\nrecords = '/others'";
    for (extra, why) in [(also, "also writes other tables"), ("settings.on_key_clash = 'reject'", "on_key_clash")] {
        let (site, mut db) = (one_page(300), slow_table("0.005"));
        let (driver, name) =
            (Driver::new(&db, &job(&site, &format!("settings.page_time = '1ms'\n{extra}"))), db.name.clone());
        db.run(&format!("ALTER DATABASE {name} SET statement_timeout = '1s'"));
        driver.run(&["run"]).exits(1).says("statement timeout").says(why);
        assert_eq!(db.run(&format!("SELECT count(*) FROM t; ALTER DATABASE {name} RESET statement_timeout")), "0");
        driver.run(&["run"]).exits(0);
        assert_eq!(db.run("SELECT count(DISTINCT xact) FROM t"), "1");
    }
}

#[test]
fn only_the_last_part_moves_the_checkpoint_or_is_evidence() {
    let mut db = defined(r#"{"replace": true, "pause_max": 0}"#);
    db.run("INSERT INTO t VALUES (99)");
    let part = |db: &mut Database, token: &str, arguments: &str| {
        let call =
            format!("intake.apply_page('{token}', '{}', '2', true, total => 5, {arguments})", items::records(1..=5));
        let row = db.run(&format!("SELECT token, received, next_record FROM {call}"));
        row.split_once('|').map(|(token, rest)| (token.to_owned(), rest.to_owned())).unwrap()
    };
    // The first run ends after two parts.
    for is_whole in [false, true] {
        let run = start(&mut db);
        let mut token = claim(&mut db, run);
        for (from, expected) in [(0, "2|2"), (2, "2|4")] {
            let (next, counts) = part(&mut db, &token, &format!("from_record => {from}, part_size => 2"));
            assert_eq!(counts, expected);
            token = next;
        }
        assert_eq!(db.run("SELECT checkpoint, state FROM intake.partitions; SELECT count(*) FROM t"), "|open\n5");
        for wrong in ["part_size => 1", "from_record => -1", "from_record => 0, part_size => 0"] {
            db.refuses(&format!("SELECT intake.apply_page('{token}', '[]', {wrong})"), "22023", "from_record");
        }
        if is_whole {
            assert_eq!(part(&mut db, &token, "from_record => 4").1, "1|");
        }
        assert_eq!(finish(&mut db, run), if is_whole { "completed" } else { "incomplete" });
    }
    assert_eq!(db.run("SELECT unsteady FROM intake.partitions; SELECT count(*), max(id) FROM t"), "\n5|5");
}

#[test]
fn a_case_that_a_later_part_revives_gets_the_pages_labels_in_every_part() {
    let mut db = Database::new(
        r#"CREATE TABLE t (id int PRIMARY KEY, bundle int, status text, due date); CREATE INDEX ON t (bundle);
        INSERT INTO t VALUES (1, 1, 'on', '2099-01-01'), (2, 1, 'on', '2099-01-01');
        SELECT intake.define_job('j', 't', settings => '{"pause_max": 0}');
        SELECT intake.track_cases('j', '{bundle}', 'status', 'due', '{"active": "on", "vanished": "off"}', '{"confirm_after": 0}');
        SELECT intake.observe_case('j', '{1}', 'absent') FROM generate_series(1, 2)"#,
    );
    let records =
        r#"[{"id": 1, "status": "second", "due": "2099-01-01"}, {"id": 2, "status": "second", "due": "2099-02-01"}]"#;
    let run = start(&mut db);
    let mut token = claim(&mut db, run);
    for (from, labels) in [(0, "off"), (1, "second")] {
        token = apply(&mut db, &token, records, &format!(", from_record => {from}, part_size => 1"));
        assert_eq!(db.run("SELECT DISTINCT status FROM t"), labels);
    }
}
