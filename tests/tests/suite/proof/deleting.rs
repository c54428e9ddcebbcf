//! Two readings, and one brake.

use super::*;

const LINES: &str = "CREATE TABLE t (id int PRIMARY KEY, at int);
    CREATE TABLE lines (t int REFERENCES t, name text, PRIMARY KEY (t, name));";
const CHILD: &str = "[[jobs.t.children]]\ntable = 'lines'\nparent.t = 'id'\n";

fn orders(count: usize, names: &str) -> Vec<Value> {
    let lines = Vec::from_iter(names.chars().map(|name| json!({"name": name})));
    (0..count).map(|id| json!({"id": id, "lines": lines})).collect()
}

#[test]
fn no_list_deletes_no_row_of_a_job_that_has_had_one() {
    let keys = "replace = true\nreply.records = '/data'";
    let mut scene = saying(items::TABLE, keys, json!({"data": records(0..30)}));
    scene.run(0);
    for body in [json!({}), json!({"data": null}), json!({"data": {}, "error": "rate limited"})] {
        scene.set(body).run(1);
        assert_eq!(scene.rows("t"), 30);
    }
    let failed = scene.run(1).says("30 of 30 rows of public.t were not listed, and are held");
    scene.release(&failed).run(0).says("30 deleted");

    let driver = &scene.driver;
    driver.write("intake.toml", "[jobs.t]\ntable = 't'\nrequest.file = 'a.csv'\nreply.format = 'csv'\nreplace = true");
    for (text, code) in [("id\n1\n2\n3\n", 0), ("", 1)] {
        driver.write("a.csv", text);
        driver.run(&["run"]).exits(code);
    }
    assert_eq!(scene.db.run("SELECT count(*) FROM t; SELECT unlisted FROM intake.held_deletions"), "3\n3");
}

#[test]
fn small_scopes_are_weighed_together() {
    let keys = format!(
        "replace = ['v']\npartitions = {:?}\ncolumns.v = '{{partition}}'\nrequest.query.shop = '{{partition}}'",
        Vec::from_iter(0..50)
    );
    let answer = |request: &Request, open: &mut std::ops::Range<usize>| {
        let shop = request.number("shop");
        Reply::json(records((shop * 30..shop * 30 + 30).filter(|_| open.contains(&shop))))
    };
    let mut scene = Scene::new(items::TABLE, &keys, 0..50, answer);
    scene.run(0);
    scene.set(0..0);
    for _ in 0..2 {
        scene.run(1).says("are held");
        assert!(scene.rows("t") > 1400);
    }
    let failed = scene.run(1);
    scene.release(&failed).run(0);
    assert_eq!(scene.rows("t"), 0);

    // Five shops of fifty may close, even if they are the first to be read.
    scene.set(0..50).run(0);
    scene.set(5..50).driver.run(&["run"]);
    scene.run(0);
    assert_eq!(scene.rows("t"), 1350);
}

#[test]
fn a_list_cannot_dwindle_past_the_share_of_its_peak() {
    for (days_between, is_held) in [(0, true), (8, false)] {
        let mut scene = saying(items::TABLE, "replace = true", records(0..1000));
        scene.run(0);
        scene.set(records(0..550)).run(0);
        scene.db.advance_clock(&format!("{days_between} days"));
        let finished = scene.set(records(0..302)).run(is_held.into());
        if is_held {
            assert_eq!(scene.rows("t"), 550);
            scene.release(&finished.says("of the week's peak of 1000")).run(0);
        }
        assert_eq!(scene.rows("t"), 302);
        // The release has begun a new peak, and the week has not.
        scene.set(records(0..200)).run((!is_held).into());
    }
    let mut scene = saying(&filled(1000), "replace = []", records(0..300));
    scene.run(1).says("700 of 1000 rows");
    scene.configure("replace.at_most = '100%'").run(0).says("700 deleted");
}

#[test]
fn lines_have_the_brake_too_but_one_that_gives_way_to_another_does_not_count() {
    let paged = |request: &Request, all: &mut Vec<Value>| Reply::json(json!(page_of(all, request)));
    let mut scene = Scene::new(LINES, &format!("{NUMBERED}{CHILD}records = 'lines'"), orders(300, "ab"), paged);
    scene.run(0);
    scene.set(orders(300, "cd")).run(0).says("600 deleted");
    scene.set(orders(300, ""));
    for _ in 0..2 {
        scene.run(1).says("lines in public.lines were not listed, and are held");
        assert!(scene.rows("lines") > 500);
    }
    let failed = scene.run(1);
    scene.release(&failed).run(0);
    assert_eq!(scene.rows("lines"), 0);
}

#[test]
fn a_sign_of_more_beside_a_parents_lines_spares_those_and_nothing_else() {
    let order = |id: i32, names: &[&str], has_more: bool| {
        let data = Vec::from_iter(names.iter().map(|name| json!({"name": name})));
        json!({"id": id, "at": id, "lines": {"data": data, "has_more": has_more}})
    };
    let keys = format!("replace = true\n{CHILD}records = '/lines/data'\n");
    let mut scene = saying(LINES, &keys, (1..=3).map(|id| order(id, &["a", "b", "c"], false)).collect());
    scene.run(0);
    let failed = scene.set(json!([order(1, &["a"], true), order(2, &["a"], false)])).run(1);
    let failed = failed.says("a flag for more at /lines/has_more");
    assert_eq!(scene.db.run("SELECT string_agg(t || name, ' ' ORDER BY t, name) FROM lines"), "1a 1b 1c 2a");
    scene.configure(&format!("{keys}{}", advice(&failed, "mirror"))).run(0);
    assert_eq!(scene.rows("lines"), 4);
}

#[test]
fn windows_that_each_bring_a_part_of_the_lines_need_a_child_that_does_not_mirror() {
    let keys = format!(
        "windows = {{ from = '2020-01-01', until = '2020-01-03', step = '1 day' }}
         request.query.day = '{{window.start:%d}}'\n{CHILD}records = 'lines'\n"
    );
    let answer =
        |request: &Request, (): &mut ()| Reply::json(json!(orders(300, ["d", "abc"][request.number("day") % 2])));
    let mut scene = Scene::new(LINES, &keys, (), answer);
    scene.run(1);
    let failed = scene.run(1).says("another partition has listed them");
    assert_eq!(scene.rows("lines"), 1200);
    scene.configure(&format!("{keys}{}", advice(&failed, "mirror"))).run(0);
    assert_eq!((scene.rows("lines"), scene.rows("intake.held_deletions")), (1200, 0));
}

#[test]
fn two_jobs_cannot_replace_the_same_rows() {
    let site = Site::new(|request| Reply::json(records((request.number("from")..).take(30))));
    let job = |name: &str, from: usize, keys: &str| {
        format!(
            "[jobs.{name}]\ntable = 't'\nrequest.url = '{}/?from={from}'\n{}\n",
            site.url,
            keys.replace("NAME", name)
        )
    };
    let (mut db, both) = (Database::new(items::TABLE), |keys| job("a", 0, keys) + &job("b", 30, keys));
    let driver = Driver::new(&db, &both("replace = true"));
    driver.run(&["run"]).exits(2).says(r#"job "a" already replaces rows of"#).says("another constant in each");
    assert_eq!(db.run("SELECT max(id) FROM t"), "29");
    driver.write("intake.toml", both("replace = ['v']\ncolumns.v = { value = 'NAME' }"));
    (0..2).for_each(|_| drop(driver.run(&["run"]).exits(0)));
    assert_eq!(db.run("SELECT count(*), (SELECT sum(deleted) FROM intake.runs) FROM t"), "60|0");
}

#[test]
fn a_row_that_is_written_while_the_one_reply_is_on_its_way_stays() {
    let db = Database::new(&filled(4));
    let (application, ids) = (Mutex::new(db.connect()), Mutex::new(vec![0, 1, 2]));
    let site = Site::new(move |_| {
        let reply = Reply::json(records(ids.lock().unwrap().clone()));
        if application.lock().unwrap().run("INSERT INTO t VALUES (99) ON CONFLICT DO NOTHING RETURNING id") == "99" {
            ids.lock().unwrap().push(99);
        }
        reply
    });
    let driver = Driver::new(&db, &bare_job(&site, "replace = true"));
    driver.run(&["run"]).exits(0).says("1 deleted");
    assert_eq!(
        (db.connect().run("SELECT id FROM t ORDER BY id"), site.take_requests().len()),
        ("0\n1\n2\n99".into(), 2)
    );
    db.connect().run("INSERT INTO t VALUES (50)");
    driver.run(&["run"]).exits(0).says("1 deleted");
    assert_eq!(site.requests().len(), 1, "one reply is proof against a row that was there before");
}

#[test]
fn a_record_that_slides_between_two_pages_stays_and_the_second_reading_stops_when_it_is_seen() {
    for (joins, total) in [(None, ""), (Some(1000), "reply.total = '/total'")] {
        let answer = move |request: &Request, ids: &mut Vec<usize>| {
            if request.number("page") == 2 && ids[0] == 0 {
                ids.remove(0);
                ids.extend(joins);
            }
            Reply::json(json!({"data": records(page_of(ids, request)), "total": joins.map(|_| 30)}))
        };
        let keys = format!("replace = true\nreply.records = '/data'\npaging.first = 1\n{NUMBERED}{total}");
        let mut scene = Scene::new(&filled(30), &keys, Vec::from_iter(0..30), answer);
        scene.run(0);
        assert_eq!(scene.db.run("SELECT id FROM t WHERE id = 10; SELECT deleted FROM intake.runs"), "10\n0");
        assert!(!scene.site.take_numbers("page")[3..].contains(&3));
        scene.run(0).says("1 deleted");
        scene.site.take_requests();
        scene.run(0);
        assert!(scene.site.take_numbers("page").is_sorted(), "with nothing to delete there is one reading");
    }
}

#[test]
fn under_a_budget_the_next_pass_is_the_second_reading() {
    let answer = |request: &Request, (): &mut ()| Reply::json(records(page_of(&Vec::from_iter(0..15), request)));
    let budget = "source = 's'\n[sources.s]\nbudget.requests = 100";
    for (keys, deleted) in [
        (format!("replace = true\n{budget}"), "0\n1"),
        ("replace.confirm = 'next_pass'".into(), "0\n1"),
        (format!("replace.confirm = 'now'\n{budget}"), "1\n0"),
    ] {
        let keys = format!("settings.refresh_every = '1 day'\n{NUMBERED}{keys}");
        let mut scene = Scene::new(&filled(16), &keys, (), answer);
        (0..2).for_each(|_| drop(scene.run(0)));
        assert_eq!(scene.db.run("SELECT deleted FROM intake.runs ORDER BY id"), deleted, "{keys}");
    }
}

#[test]
fn a_window_that_was_final_is_deleted_from_only_in_a_full_run() {
    let mut scene = saying(items::TABLE, &format!("replace = true\n{}", crate::jobs::PAST_WINDOW), records(0..5));
    scene.run(0);
    scene.set(records(0..2)).add("request.query.fields = 'all'").run(0).says("2 unchanged");
    assert_eq!(scene.rows("t"), 5);
    scene.driver.run(&["run", "--full"]).exits(0).says("3 deleted");
}

#[test]
fn what_an_insert_does_tells_an_archive_from_a_partition() {
    let with_trigger = |body: &str| {
        format!(
            "{} CREATE TABLE heir (PRIMARY KEY (id)) INHERITS (t); CREATE TABLE log (id bigint);
             CREATE FUNCTION route(given t) RETURNS t LANGUAGE sql AS 'INSERT INTO heir SELECT given.*; SELECT NULL::t';
             CREATE FUNCTION before() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; END $$;
             CREATE TRIGGER before BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION before();",
            items::TABLE
        )
    };
    let logging = with_trigger("IF NEW.id < 0 THEN INSERT INTO log VALUES (NEW.id); RETURN NULL; END IF; RETURN NEW");
    let archive = format!("{logging} INSERT INTO heir SELECT generate_series(100, 109);");
    for (schema, rows) in [(archive, "5|10"), (with_trigger("RETURN route(NEW)"), "0|5")] {
        let mut scene = saying(&schema, "replace = true", records(0..5));
        (0..2).for_each(|_| drop(scene.run(0)));
        assert_eq!(scene.db.run("SELECT (SELECT count(*) FROM ONLY t), count(*) FROM heir"), rows);
    }
}
