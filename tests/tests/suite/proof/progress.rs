//! Progress belongs to a question and a table.

use intake_tests::cluster::Cluster;

use super::*;

const SINCE_ID: &str = "since = 'id'\nrequest.query.since = '{since}'\n";
const WINDOWS: &str = "windows = { from = '2020-01-01', until = '2020-01-04', step = '1 day' }
    request.query.day = '{window.start:%d}'\n";

/// Thirty records of the kind `a` and thirty earlier ones of `b`, a third on each day.
fn of_kinds(request: &Request, (): &mut ()) -> Reply {
    let number = |name: &str| request.query(name).map(|text| text.parse::<usize>().unwrap());
    let first = if request.query("kinds").is_some_and(|kinds| kinds.contains('b')) { 0 } else { 30 };
    let is_asked = |id: &usize| Some(*id) > number("since") && number("day").is_none_or(|day| id % 3 + 1 == day);
    Reply::json(records((first..60).filter(is_asked)))
}

#[test]
fn another_question_is_read_from_the_start_and_another_credential_or_page_size_is_not() {
    for progress in [SINCE_ID, WINDOWS] {
        let keys = |kinds: &str, n: usize| {
            format!(
                "{progress}request.query.kinds = '{kinds}'\nrequest.query.limit = '{n}00'\nrequest.query.api_key = 'k{n}'\n"
            )
        };
        let mut scene = Scene::new(items::TABLE, &keys("a", 1), (), of_kinds);
        scene.run(0);
        scene.configure(&keys("a", 2)).run(0);
        assert!(scene.db.number("SELECT fetched FROM intake.runs WHERE id = 2") <= 1);
        scene.configure(&(keys("ab", 2) + "settings.keep_progress = true")).run(0);
        assert_eq!(scene.rows("t"), 30);
        scene.configure(&keys("abc", 2)).run(0).says("it was read from the start, because");
        assert_eq!(scene.rows("t"), 60);
    }
}

#[test]
fn a_table_that_was_truncated_is_filled_again_and_one_that_was_rewritten_is_not() {
    let partitioned = "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (45); CREATE TABLE high PARTITION OF t DEFAULT";
    for (schema, progress) in [(items::TABLE, SINCE_ID), (items::TABLE, WINDOWS), (partitioned, SINCE_ID)] {
        let mut scene = Scene::new(schema, progress, (), of_kinds);
        scene.run(0);
        for rewrite in ["VACUUM FULL t", "ALTER TABLE t ALTER v TYPE varchar(20)"] {
            scene.db.run(rewrite);
            scene.run(0);
            assert!(last_run(&mut scene.db, "fetched").parse::<u8>().unwrap() <= 1, "{rewrite}");
        }
        scene.db.run("TRUNCATE t; INSERT INTO t VALUES (1000)");
        scene.run(0).says("table public.t had lost its rows");
        assert_eq!(scene.rows("t"), 31);
    }
}

#[test]
fn a_column_for_a_field_that_was_dropped_is_filled_in_earlier_rows_too() {
    let open_windows = WINDOWS.replace("2020-01-04", "2020-01-05");
    for (column, rule) in [("v", ""), ("label", "columns.label = 'v'")] {
        for progress in [SINCE_ID, WINDOWS] {
            let mut scene = Scene::new("CREATE TABLE t (id int PRIMARY KEY)", progress, (), of_kinds);
            scene.run(0);
            // A job with nothing left to ask meets the column on its next page.
            scene.configure(if progress == WINDOWS { &open_windows } else { progress });
            scene.db.run(&format!("ALTER TABLE t ADD {column} text"));
            scene.add(rule).run(0).says("a field of earlier records has got a column");
            assert_eq!(scene.db.number(&format!("SELECT count({column}) FROM t")), 30);
            scene.run(0);
            assert!(scene.db.number("SELECT fetched FROM intake.runs WHERE id = 3") <= 1);
        }
    }
}

#[test]
fn a_column_that_comes_in_the_midst_of_a_first_pass_is_filled_in_its_earlier_pages() {
    for keys in [SINCE_ID, "settings.refresh_every = 'never'\n"] {
        let keys = format!("{keys}{NUMBERED}request.retries = 0\n");
        let mut scene = Scene::new("CREATE TABLE t (id int PRIMARY KEY)", &keys, true, |request, is_broken| {
            match request.number("page") {
                3 if *is_broken => Reply::new(500, ""),
                _ => Reply::json(records(page_of(&Vec::from_iter(0..45), request))),
            }
        });
        scene.run(1);
        scene.db.run("ALTER TABLE t ADD v text");
        scene.set(false).run(0);
        assert_eq!(scene.db.run("SELECT count(*), count(v) FROM t"), "45|45", "{keys}");
    }
}

#[test]
fn a_partition_that_is_never_read_again_is_read_for_a_new_column() {
    let keys = |names: &str| {
        format!("partitions = [{names}]\nrequest.query.p = '{{partition}}'\nsettings.refresh_every = 'never'\n")
    };
    let answer = |request: &Request, (): &mut ()| Reply::json(records([request.number("p")]));
    let mut scene = Scene::new("CREATE TABLE t (id int PRIMARY KEY)", &keys("'1'"), (), answer);
    scene.run(0);
    scene.db.run("ALTER TABLE t ADD v text");
    scene.configure(&keys("'1', '2'")).run(0);
    assert_eq!(scene.db.run("SELECT count(*), count(v) FROM t"), "2|2");
}

#[test]
fn a_mark_is_kept_for_a_column_that_no_field_feeds_and_by_a_job_that_must_not_start_over() {
    let feed = "since = { next = '/last', start = 'now' }\nrequest.query.since = '{since}'\nreply.records = '/rows'\n";
    let marked = format!("{SINCE_ID}reply.records = '/rows'\n");
    let kept = format!("{marked}settings.keep_progress = true\n");
    let never_full = marked.replace("'id'", "{ column = 'id', full_every = 'never' }");
    // Where "user" is no object, user_name stays unfed and the field unknown.
    for (keys, column, is_kept) in [
        (&*marked, "own", true),
        (feed, "v", true),
        (&kept, "v", true),
        (&never_full, "v", true),
        (&marked, "user_name", false),
    ] {
        let body = json!({"last": 8, "rows": [{"id": 9, "v": "a", "user": 7}]});
        let mut scene = saying("CREATE TABLE t (id int PRIMARY KEY)", keys, body);
        scene.run(0);
        scene.db.run(&format!("ALTER TABLE t ADD {column} text"));
        if !is_kept {
            scene.run(0);
        }
        scene.site.take_requests();
        scene.run(0);
        let asked = Vec::from_iter(scene.site.requests().iter().map(|request| request.query("since")));
        assert_eq!(asked, [Some("8".into())], "{keys}{column}");
    }
}

#[test]
fn of_two_runs_that_meet_one_truncation_only_the_first_starts_over() {
    let mut db = Database::read_committed(&format!("{} SELECT intake.define_job('j', 't')", items::TABLE));
    let page = r#"SELECT applied FROM intake.claim_partition(intake.start_run('j')) c,
        intake.apply_page(c.token, '[{"id": 1}]', '"page 2"')"#;
    intake_tests::eventually("a page is written", || db.connect().run(page) == "t");
    db.run(&format!("TRUNCATE t; BEGIN; {page}"));
    let (mut watcher, mut second) = (db.connect(), db.connect());
    let second = std::thread::spawn(move || second.run("SELECT intake.start_run('j')"));
    watcher.until(
        "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()",
        "1",
    );
    db.run("COMMIT");
    second.join().unwrap();
    assert_eq!(db.run("SELECT checkpoint FROM intake.partitions"), r#""page 2""#);
}

#[test]
fn a_truncation_in_mid_pass_starts_it_over() {
    let mut db = Database::new(items::TABLE);
    let operator = Mutex::new(Some(db.connect()));
    let site = Site::new(move |request| {
        if let Some(mut operator) = operator.lock().unwrap().take_if(|_| request.number("page") == 3) {
            operator.until("SELECT count(*) FROM t", "20");
            operator.run("TRUNCATE t");
        }
        items::page(request, 30)
    });
    Driver::new(&db, &items::job("t", &site, SINCE_ID)).run(&["run"]).exits(0).says("had lost its rows");
    assert_eq!(db.number("SELECT count(*) FROM t"), 30);
}

#[test]
fn an_unlogged_table_is_filled_again_after_a_crash() {
    let (cluster, site) = (Cluster::start(), Site::new(|request| of_kinds(request, &mut ())));
    let mut db = cluster.database(&items::TABLE.replace("TABLE", "UNLOGGED TABLE"));
    let driver = Driver::new(&db, &bare_job(&site, SINCE_ID));
    driver.run(&["run"]).exits(0);
    for (mode, fetched) in [("fast", "1 fetched"), ("immediate", "30 fetched")] {
        cluster.control(&["restart", "-m", mode]);
        db.reconnect();
        driver.run(&["run"]).exits(0).says(fetched);
        assert_eq!(db.number("SELECT count(*) FROM t"), 30);
    }
}

#[test]
fn yesterday_may_gain_a_record_after_todays_first_run() {
    let keys = "windows = { from = '2026-03-01', step = '1 day' }\nrequest.query.day = '{window.start:%d}'";
    let answer =
        |request: &Request, late: &mut usize| Reply::json(records((0..*late).filter(|_| request.number("day") == 1)));
    let mut scene = Scene::new(items::TABLE, keys, 1, answer);
    scene.db.set_clock("timestamptz '2026-03-02 00:10Z'");
    scene.run(0);
    scene.set(2).run(0).says("1 inserted");
}

#[test]
fn a_parent_that_leaves_and_returns_unchanged_gets_its_details_again() {
    let schema = "CREATE TABLE parents (id int PRIMARY KEY, version int); INSERT INTO parents VALUES (1, 1), (2, 1);
        CREATE TABLE t (id int PRIMARY KEY REFERENCES parents ON DELETE CASCADE, v text)";
    let keys = "partitions = { from = 'parents', key = 'id', version = 'version' }\nrequest.query.id = '{partition}'";
    let mut scene = Scene::new(schema, keys, (), |request, ()| Reply::json(records([request.number("id")])));
    for change in ["", "DELETE FROM parents WHERE id = 1", "INSERT INTO parents VALUES (1, 1)"] {
        scene.db.run(change);
        scene.run(0);
    }
    assert_eq!((scene.rows("t"), scene.site.take_numbers("id").len()), (2, 3));
}

#[test]
fn a_value_in_the_future_or_in_another_unit_does_not_carry_the_mark_away() {
    let keys = "since = 'at'\nrequest.query.since = '{since}'";
    let times = json!([{"id": 1, "at": "2020-01-01T00:00Z"}, {"id": 2, "at": "2999-01-01T00:00Z"}]);
    let mut scene = saying("CREATE TABLE t (id int PRIMARY KEY, at timestamptz)", keys, times);
    scene.run(0);
    assert_eq!(scene.db.run("SELECT mark FROM intake.partitions"), "2020-01-01T00:00:00+00:00");

    let epochs = [1_700_000_000, 1_700_000_001_000_i64, 1_700_000_002];
    let numbers = (0..).zip(epochs).map(|(id, at)| json!({"id": id, "at": at})).collect();
    let mut scene = saying("CREATE TABLE t (id int PRIMARY KEY, at bigint)", keys, numbers);
    let failed = scene.run(1).says("as if in another unit");
    scene.add(&advice(&failed, "paging.ignore")).run(0);
    assert_eq!(scene.db.run("SELECT mark FROM intake.partitions"), "1700000002");
}

#[test]
fn a_since_with_no_zone_needs_the_sources_and_steps_back_over_a_repeated_hour() {
    let keys = "since = 'at'\nrequest.query.since = '{since:%Y-%m-%dT%H:%M:%S}'";
    let (schema, at) = ("CREATE TABLE t (id int PRIMARY KEY, at timestamptz)", |at: &str| json!([{"id": 1, "at": at}]));
    for (time, zone, asked) in [
        ("2020-01-01T10:00:00-05:00", "America/New_York", "2020-01-01T09:55:00"),
        ("2025-10-26T02:50:00+02:00", "Europe/Berlin", "2025-10-26T01:45:00"),
    ] {
        let mut scene = saying(schema, keys, at(time));
        scene.run(1).says("set time_zone");
        scene.add(&format!("settings.time_zone = '{zone}'")).run(0);
        scene.run(0);
        assert_eq!(scene.site.requests().pop().unwrap().query("since").unwrap(), asked);
    }
}

#[test]
fn a_run_that_cannot_start_is_a_failed_run() {
    let mut scene = saying(items::TABLE, "", records(0..3));
    scene.run(0);
    let health = "SELECT last_outcome, (SELECT min(severity) FROM intake.alerts) FROM intake.backlog";
    scene.db.run("ALTER TABLE t DROP CONSTRAINT t_pkey");
    scene.run(2);
    assert_eq!(scene.db.run(health), "failed|problem");
    scene.driver.run(&["status", "--check"]).exits(1).says("it could not start");
    scene.db.run("ALTER TABLE t ADD PRIMARY KEY (id)");
    scene.run(0);
    assert_eq!(scene.db.run(health), "completed|");
    scene.configure("request.query.key = '${UNSET}'").run(2);
    assert_eq!(scene.db.run(health), "failed|problem");
}
