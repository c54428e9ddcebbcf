//! Many partitions or cases that are claimed, and written, together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::Value;

use super::*;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, v int CHECK (v >= 0), part text, place int);";
const ITEMS: &str =
    "CREATE TABLE items AS SELECT id, 'open' AS status, date '2099-01-01' AS due FROM generate_series(1, 600) id;
    ALTER TABLE items ADD PRIMARY KEY (id);";
const TRACKER: &str = "[jobs.items]\ntable = 'items'\nrequest.url = 'http://127.0.0.1:1'
    cases = { case_key = 'id', status_column = 'status', due_column = 'due', labels = { active = 'open', vanished = 'gone' } }";
const WAYS: [&str; 2] = [
    "partitions = { from = 'items', key = 'id' }\nsettings.refresh_every = '1h'\nrequest.query.id = '{partition}'\ncolumns.part = '{partition}'",
    "each_case.of = 'items'\nsettings.refresh_every = '1h'\nrequest.query.id = '{case.id}'\ncolumns.part = '{case.id}'",
];

fn with_partitions(count: usize, settings: &str) -> Database {
    Database::new(&format!(
        r#"{TABLE} SELECT intake.define_job('j', 't', NULL, '{{"part": {{"variable": "partition"}}, "place": "$ordinal"}}', '{settings}');
        SELECT intake.define_partitions('j', to_jsonb(ARRAY(SELECT generate_series(1, {count}))))"#
    ))
}

fn claim_many(db: &mut Session, run: i64, most: usize) -> Vec<String> {
    db.run(&format!("SELECT token FROM intake.claim_partitions({run}, {most})")).lines().map(String::from).collect()
}

/// Gives which were applied.
fn apply_together(db: &mut Session, run: i64, pages: &[(&String, Value, Option<usize>)]) -> String {
    let records: Vec<_> = pages.iter().map(|(_, records, _)| literal(&records.to_string())).collect();
    let pages = Value::from_iter(pages.iter().map(|(token, _, total)| json!({"token": token, "total": total})));
    let call = format!("SELECT applied FROM intake.apply_pages({run}, ARRAY[{}], '{pages}')", records.join(", "));
    let mut applied = String::new();
    intake_tests::eventually("it has its turn", || {
        applied = db.run(&call);
        !applied.is_empty()
    });
    applied
}

fn details(db: &Database, site: &Site, way: &str, more: &str) -> Driver {
    let common = format!("[jobs.t]\ntable = 't'\nconcurrency = 8\nrequest.url = '{}'\nrequest.retries = 0", site.url);
    Driver::new(db, &format!("{common}\n{way}\n{more}\n{TRACKER}"))
}

#[test]
fn each_page_keeps_its_variables_and_ordinals_and_an_odd_one_is_left_out() {
    let mut db = with_partitions(9, r#"{"on_bad_record": "reject"}"#);
    let run = start(&mut db);
    let tokens = claim_many(&mut db, run, 20);
    let records = [
        (json!([{"id": 1}, {"id": 2}]), Some(2)),
        (json!([{"id": 3, "v": "bad"}, {"id": 4}]), None),
        (json!([]), None),
        (json!([{"id": 5, "v": -1}]), None),
        (json!([{"id": 6}]), Some(2)),
        (json!([{"id": 7, "v": 1}]), None),
        (json!([{"id": 7}]), None),
        (json!("no array"), None),
        (json!([{"id": 8}]), None),
    ];
    let pages: Vec<_> = tokens.iter().zip(records).map(|(token, (records, total))| (token, records, total)).collect();
    assert_eq!(apply_together(&mut db, run, &pages), "{t,f,t,f,f,f,f,f,t}");
    assert_eq!(db.run("SELECT id, part, place FROM t ORDER BY id; TABLE intake.rejects"), "1|1|1\n2|1|2\n8|9|1");
    assert_eq!(last_run(&mut db, "pages, fetched, inserted, partitions_completed"), "2|3|3|3");
    assert_eq!(apply_together(&mut db, run, &pages[..1]), "{f}", "the token is spent");

    apply(&mut db, &tokens[1], &pages[1].1.to_string(), ", last => true");
    assert_eq!(db.run("SELECT partition, position FROM intake.rejects"), "2|1");
    assert_eq!(db.run(&format!("SELECT intake.record_failure('{}', 'http')", tokens[3])), "t");
    assert_eq!(finish(&mut db, run), "incomplete");
    assert_eq!(state(&mut db), "complete complete complete failed new new new new complete");
}

#[test]
fn a_reservation_keeps_other_runs_off_and_ends_with_any_change_to_its_partition() {
    let mut db = with_partitions(5, r#"{"followup": true}"#);
    let (run, mut other) = (start(&mut db), db.connect());
    let (tokens, other_run) = (claim_many(&mut db, run, 4), start(&mut other));
    assert_eq!(db.run("SELECT count(claimed_by) FROM intake.partitions"), "4");
    assert_eq!(other.run(&format!("SELECT partition FROM intake.claim_partitions({other_run}, 10)")), "5");
    assert_eq!(claim(&mut other, other_run), "");

    db.run(r#"SELECT intake.reopen('j', '1'), intake.define_partitions('j', '[1, {"name": 2, "version": 2}, 3, 5]')"#);
    let pages: Vec<_> = tokens.iter().zip(1..).map(|(token, id)| (token, json!([{"id": id}]), None)).collect();
    assert_eq!(apply_together(&mut other, other_run, &pages), "{f,f,f,f}");
    assert_eq!(apply_together(&mut db, run, &pages), "{f,f,t,f}");
    assert_eq!(db.run(&format!("SELECT action FROM intake.apply_page('{}', '[]')", tokens[0])), "stale");

    assert_eq!(claim_many(&mut other, other_run, 10).len(), 2);
    drop(other);
    db.until(&format!("SELECT outcome FROM intake.runs WHERE id = {other_run}"), "abandoned");
    assert_eq!(claim_many(&mut db, run, 10).len(), 3);
    assert_eq!(finish(&mut db, run), "incomplete");
}

#[test]
fn a_window_that_was_reserved_before_it_had_settled_is_not_final_and_silence_is_no_evidence() {
    let mut db = defined("{}");
    db.set_clock("'2026-01-03 23:00Z'");
    db.run(
        r#"SELECT intake.define_partitions('j', windows => '{"from": "2026-01-01", "step": "1 day", "lookback": 0}')"#,
    );
    let run = start(&mut db);
    let tokens = claim_many(&mut db, run, 3);
    db.advance_clock("2 hours");
    let pages =
        [(&tokens[0], json!([]), None), (&tokens[1], Value::Null, None), (&tokens[2], json!([{"id": 1}]), None)];
    assert_eq!(apply_together(&mut db, run, &pages), "{t,f,t}");
    assert_eq!(state(&mut db), "final new complete");
}

#[test]
fn arguments_that_do_not_fit_are_refused() {
    let mut db = with_partitions(2, "{}");
    let run = start(&mut db);
    db.refuses(&format!("SELECT intake.claim_partitions({run}, 0)"), "22023", "at_most");
    for arguments in
        [r#"'{"[]"}', '[]'"#, "NULL, NULL", r#"'{"[]"}', '[1]'"#, r#"'{"[]"}', '[{"token": "1", "totl": 1}]'"#]
    {
        db.refuses(&format!("SELECT intake.apply_pages({run}, {arguments})"), "22023", "an object for each");
    }
    db.refuses(
        &format!(r#"SELECT intake.apply_pages({run}, '{{"[]"}}', '[{{"token": "x"}}]')"#),
        "22023",
        "not a token",
    );
}

#[test]
fn one_items_failure_or_reject_touches_only_that_item() {
    let site = Site::new(|request| match request.number("id") {
        id if id % 50 == 1 => Reply::new(503, ""),
        id @ 402 => Reply::json(json!({"id": id, "v": "bad"})),
        id @ 403 => Reply::json(json!({"id": id, "v": -1})),
        id @ 504 => Reply::json(json!({"id": id, "v": 13})),
        id => Reply::json(json!({"id": id, "v": 1, "lines": [{"n": if id == 305 { json!("bad") } else { json!(1) }}]})),
    });
    let unlucky = "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'unlucky'; END $$;
        CREATE TRIGGER refuse BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.v = 13) EXECUTE FUNCTION refuse();
        CREATE TABLE lines (id int, n int, PRIMARY KEY (id, n));";
    let more = "settings.on_bad_record = 'reject'\nsettings.emit_changes = 'c'\nchildren = [{ table = 'lines', records = '/lines', parent.id = 'id' }]";
    for way in WAYS {
        let mut db = Database::new(&format!("{TABLE} {ITEMS} {unlucky}"));
        let driver = details(&db, &site, way, more);
        driver.run(&["run", "t"]).exits(1).says("3 rejected");
        assert_eq!(site.take_requests().len(), 600);
        let counts = "SELECT count(*), count(*) FILTER (WHERE part = id::text) FROM t; SELECT count(*) FROM lines;
            SELECT count(*) FROM intake._event; SELECT count(*) FROM intake.failures; SELECT count(*) < 400 FROM intake.pages";
        assert_eq!(db.run(counts), "585|585\n584\n1169\n13\nt", "{way}");
        driver.run(&["run", "t"]).exits(1);
        assert_eq!(site.take_requests().len(), 13);
    }
}

#[test]
fn failures_among_successes_trip_no_breaker_and_an_outage_does() {
    let answered = Arc::new(AtomicUsize::new(0));
    let seen = answered.clone();
    let site = Site::new(move |request| match (request.number("id"), seen.fetch_add(1, SeqCst)) {
        (id, ..400) if id % 3 > 0 => Reply::json(json!({"id": id})),
        _ => Reply::new(503, ""),
    });
    for way in WAYS {
        let mut db = Database::new(&format!("{TABLE} {ITEMS}"));
        details(&db, &site, way, "").run(&["run", "t"]).exits(1);
        let asked = answered.swap(0, SeqCst);
        assert!((400..430).contains(&asked) && count(&mut db) > 260, "{asked} by {way}");
    }
}

#[test]
fn kills_and_a_second_driver_lose_nothing_and_write_nothing_twice() {
    let (mut random, site) = (
        fastrand::Rng::with_seed(7),
        Site::new(|request| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            Reply::json(json!({"id": request.number("id")}))
        }),
    );
    for way in WAYS {
        let mut db = Database::new(&format!("{TABLE} {ITEMS}"));
        let driver = details(&db, &site, way, "");
        for _ in 0..3 {
            let (wanted, mut running) = (random.usize(40..160), [(); 2].map(|()| driver.start(&["run", "t"])));
            intake_tests::eventually("they get on", || {
                site.requests().len() >= wanted || !running.iter_mut().any(|it| it.is_running())
            });
            running.into_iter().for_each(drop);
            db.until("SELECT count(*) FROM intake.runs WHERE outcome = 'running'", "0");
            site.take_requests();
        }
        let stored = count(&mut db) as usize;
        driver.run(&["run", "t"]).exits(0);
        assert_eq!((site.take_requests().len(), count(&mut db)), (600 - stored, 600));
        assert_eq!(db.run("SELECT sum(inserted), sum(fetched) FROM intake.runs"), "600|600");
    }
}

#[test]
fn a_groups_cases_are_fetched_side_by_side_and_little_is_fetched_while_nothing_can_be_written() {
    let (busy, most) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let (seen, held) = (most.clone(), Switch::on());
    let waits = held.clone();
    let site = Site::new(move |request| {
        seen.fetch_max(busy.fetch_add(1, SeqCst) + 1, SeqCst);
        waits.wait_while_on();
        std::thread::sleep(std::time::Duration::from_millis(50));
        busy.fetch_sub(1, SeqCst);
        Reply::json(json!({"id": request.number("id")}))
    });
    let mut db = Database::new(&format!("{TABLE} {ITEMS}"));
    let driver = details(&db, &site, WAYS[1], "settings.permit_wait = '4s'");
    let running = driver.start(&["run", "t"]);
    intake_tests::eventually("eight are asked for", || most.load(SeqCst) == 8);
    db.run("SELECT intake.acquire_permit()");
    held.set(false);
    running.wait().exits(75);
    assert!(site.requests().len() <= 100 && most.load(SeqCst) == 8, "{}", site.requests().len());
}

#[test]
fn a_new_row_of_a_relation_writes_one_partition() {
    let mut db = defined("{}");
    db.run("CREATE TABLE parts AS SELECT id * 2 AS id, 1 AS version FROM generate_series(1, 12000) id");
    let written = "SELECT count(*) FROM intake._partition WHERE xmin = (SELECT xmin FROM intake._partition ORDER BY id DESC LIMIT 1)";
    assert_eq!(db.number("SELECT intake.define_partitions_from('j', 'parts', '{id}', 'version')"), 12_000);
    db.run("INSERT INTO parts VALUES (1, 1)");
    assert_eq!(db.number("SELECT intake.define_partitions_from('j', 'parts', '{id}', 'version')"), 12_001);
    assert_eq!(db.number(written), 1);

    // An array's order is kept, for the partitions that are still to be read.
    db.run("SELECT intake.define_partitions('j', '[2, 4, 6]')");
    assert_eq!(run_through(&mut db), "2 4 6");
    db.run("SELECT intake.define_partitions('j', '[3, 2, 4, 6]')");
    assert_eq!(db.number(written), 1);
}

#[test]
fn a_relation_is_read_with_the_callers_rights() {
    let mut db = Database::new(&format!(
        "{} CREATE VIEW who AS SELECT current_user::text AS name; CREATE TABLE secret (id int)",
        items::TABLE
    ));
    let (role, mut operator) = access::with_level(&mut db, "operator", "operator");
    db.run(&format!("GRANT ALL ON t, who TO {role}"));
    operator.run("SELECT intake.define_job('j', 't'), intake.define_partitions_from('j', 'who', '{name}')");
    assert_eq!(db.run("SELECT partition FROM intake.partitions"), role);
    operator.refuses("SELECT intake.define_partitions_from('j', 'secret', '{id}')", "42501", "secret");
}

/// Each item has up to three rows, and some of those come and go.
#[test]
fn replacing_deletes_just_what_each_item_no_longer_lists() {
    let lines = |id: usize, round: usize| 0..(id + if id.is_multiple_of(20) { round } else { 0 }) % 4;
    let round = Arc::new(AtomicUsize::new(0));
    let seen = round.clone();
    let site = Site::new(move |request| {
        let id = request.number("id");
        Reply::json(Value::from_iter(lines(id, seen.load(SeqCst)).map(|line| json!({"id": id * 10 + line, "v": id}))))
    });
    for (way, scope) in [(WAYS[0], "part"), (WAYS[1], "part"), (WAYS[0], "v")] {
        let mut db = Database::new(&format!("{TABLE} {ITEMS} CREATE INDEX ON t ({scope})"));
        let driver = details(&db, &site, way, &format!("replace.scope = '{scope}'"));
        for now in [3, 2, 1] {
            round.store(now, SeqCst);
            driver.run(&["run", "t"]).exits(0);
            let listed: Vec<_> =
                (1..=600).flat_map(|id| lines(id, now).map(move |line| (id * 10 + line).to_string())).collect();
            assert_eq!(db.run("SELECT id FROM t ORDER BY id"), listed.join("\n"), "{way} by {scope}");
            db.advance_clock("2 hours");
        }
        let scopes = if scope == "v" { 480 } else { 600 };
        assert_eq!(
            db.run("SELECT count(*) FROM intake._scope; SELECT count(*) < 900 FROM intake.pages"),
            format!("{scopes}\nt")
        );
    }
}

#[test]
fn pages_that_share_a_scope_or_have_no_list_replace_nothing_together() {
    let mut db = with_partitions(4, r#"{"replace": {"scope": ["v"]}}"#);
    let run = start(&mut db);
    let lists = [json!([{"id": 1, "v": 1}]), json!([{"id": 2, "v": 1}]), Value::Null, json!([{"id": 3, "v": 2}])];
    let tokens = claim_many(&mut db, run, 4);
    let pages: Vec<_> = tokens.iter().zip(lists).map(|(token, list)| (token, list, None)).collect();
    assert_eq!(apply_together(&mut db, run, &pages), "{f,f,f,t}");
}

#[test]
fn pages_with_since_further_tables_and_children_commit_together() {
    let edition = Arc::new(AtomicUsize::new(1));
    let site = {
        let edition = edition.clone();
        Site::new(move |request| {
            let (id, edition) = (request.number("id"), edition.load(SeqCst));
            let at = format!("2020-01-0{edition}T00:{:02}:00Z", id % 60);
            let lines = Value::from_iter((edition..4).map(|no| json!({"no": no})));
            let asked = request.query("since").unwrap_or_default();
            Reply::json(json!({"items": [{"id": id, "at": at, "lines": lines}], "notes": [{"id": id, "asked": asked}]}))
        })
    };
    let mut db = Database::new(&format!(
        "{ITEMS} CREATE TABLE t (id int PRIMARY KEY, at timestamptz); CREATE TABLE notes (id int PRIMARY KEY, asked text);
        CREATE TABLE lines (id int, no int, part int, PRIMARY KEY (id, no))"
    ));
    let job = "partitions = { from = 'items', key = 'id' }
        request.query = { id = '{partition}', since = '{since}' }
        since = { column = 'at', start = '2019-01-01', lookback = 0 }
        reply.records = '/items'
        also = [{ table = 'notes', records = '/notes' }]
        children = [{ table = 'lines', records = '/lines', parent.id = 'id', columns.part = '{partition}' }]";
    let driver = details(&db, &site, job, "");
    let commits = "SELECT count(DISTINCT xmin::text) < 100, count(*) FROM t";
    driver.run(&["run", "t"]).exits(0);
    assert_eq!(db.run(&format!("{commits}; SELECT count(*) FROM lines WHERE part = id")), "t|600\n1800");

    edition.store(2, SeqCst);
    driver.run(&["run", "t"]).exits(0);
    assert_eq!(db.run(&format!("{commits}; SELECT count(*), min(no) FROM lines")), "t|600\n1200|2");
    let with_its_own_mark =
        "SELECT count(*) FROM t JOIN notes USING (id) WHERE asked::timestamptz = at - interval '1 day'";
    assert_eq!(db.run(with_its_own_mark), "600");
}
