//! A reply with no list is weak evidence, or none.

use super::*;
use crate::sources::bare;

type Answer = fn() -> Reply;

fn filled(reply: Answer, config: &str) -> (Database, Driver, Site) {
    let site = Site::new(move |_| reply());
    let (mut db, driver) = bare(&site, config);
    db.run("INSERT INTO t SELECT generate_series(1, 100)");
    (db, driver, site)
}

#[test]
fn any_number_of_rows_is_held_on_every_kind_of_silence_until_a_release() {
    let silences: [(Answer, &str); 9] = [
        (|| Reply::json("{}"), ""),
        (|| Reply::json("[null, {}]"), ""),
        (|| Reply::new(204, ""), ""),
        (|| Reply::new(200, "\r\n"), "reply.format = 'jsonl'"),
        (|| Reply::json(r#"{"ok": true, "items": [{"id": 1}]}"#), "reply = { envelope = '/ok', records = '/rows' }"),
        (|| Reply::json(r#"{"items": null}"#), "reply.records = '/items'"),
        (|| Reply::json(r#"{"days": [{"day": 1}]}"#), "reply.records = '/days/*/items'"),
        (|| Reply::new(200, "<r><items/></r>"), "reply = { format = 'xml', records = '/r/items' }"),
        (
            || Reply::new(200, "<table></table>"),
            "reply = { format = 'html', envelope = 'table', records = 'tr', fields.id = 'td' }",
        ),
    ];
    for (number, (reply, config)) in silences.into_iter().enumerate() {
        let replace = ["replace = []", "replace.at_most = '100%'"][number % 2];
        let (mut db, driver, _site) = filled(reply, &format!("{replace}\n{config}"));
        driver
            .run(&["run"])
            .exits(1)
            .says("100 of 100 rows of public.t were not listed, and are held: a reply had no list");
        assert_eq!(count(&mut db), 100, "{config}");
        db.run("DELETE FROM t WHERE id > 1");
        driver.run(&["run"]).exits(1).says("1 of 1 rows of public.t were not listed, and are held");
        db.run("SELECT intake.release_deletions('t')");
        driver.run(&["run"]).says("1 deleted");
        assert_eq!(count(&mut db), 0);
    }
}

#[test]
fn an_empty_list_a_total_of_zero_and_a_rule_are_evidence() {
    let words: [(Answer, &str); 4] = [
        (|| Reply::json("[ ]"), ""),
        (|| Reply::json(r#"{"days": []}"#), "reply.records = '/days/*/items'"),
        (|| Reply::json(r#"{"items": null, "total": 0}"#), "reply = { records = '/items', total = '/total' }"),
        (|| Reply::new(204, ""), "reply.rules = [{ status = 204, then = 'empty' }]"),
    ];
    for (reply, config) in words {
        let (mut db, driver, _site) = filled(reply, &format!("replace.at_most = '100%'\n{PAST_WINDOW}{config}"));
        driver.run(&["run"]).exits(0).says("100 deleted");
        assert_eq!(state(&mut db), "final");
    }
}

#[test]
fn a_past_window_is_final_on_silence_only_when_a_later_run_agrees() {
    for (is_lasting, rows) in [(true, 0), (false, 1)] {
        let silent = Switch::on();
        let switch = silent.clone();
        let site = Site::new(move |_| Reply::json(json!({"items": (!silent.is_on()).then(|| items::records([1]))})));
        let keys = "reply.records = '/items'\nsettings.refresh_every = '7 days'\npaging.ignore = ['reply.records']";
        let (mut db, driver) = bare(&site, &format!("{PAST_WINDOW}{keys}"));
        driver.run(&["run"]).exits(0).says("is read again before it is final");
        assert_eq!((site.requests().len(), state(&mut db)), (1, "complete".into()));
        switch.set(is_lasting);
        driver.run(&["run"]).exits(0);
        assert_eq!((state(&mut db), count(&mut db)), ("final".into(), rows));
    }
}

#[test]
fn silence_in_the_middle_of_a_list_or_of_a_further_list_holds_too() {
    let site = Site::new(|request| {
        Reply::json(json!({"items": (request.number("page") == 1).then(|| items::records(0..10))}))
    });
    let (mut db, driver) =
        bare(&site, "replace = []\nrequest.query.page = '{page}'\nreply.records = '/items'\npaging.style = 'page'");
    db.run("INSERT INTO t SELECT generate_series(0, 200)");
    driver.run(&["run"]).exits(1).says("191 of 201 rows");

    let mut db = defined("{}");
    db.run(
        r#"CREATE TABLE notes AS SELECT generate_series(1, 100) AS id; ALTER TABLE notes ADD PRIMARY KEY (id);
        SELECT intake.define_also('j', 'notes', 'notes', settings => '{"replace": []}')"#,
    );
    assert_eq!(read_page(&mut db, r#"[{"id": 1}]"#, r#", also => '{"notes": null}', total => 1"#), "incomplete");
    assert_eq!(read_page(&mut db, "null", r#", also => '{"notes": null}'"#), "incomplete");
    db.run("DELETE FROM notes WHERE id > 1");
    assert_eq!(read_page(&mut db, "[]", r#", also => '{"notes": null}'"#), "completed");
    assert_eq!(db.run("TABLE notes"), "");
}

#[test]
fn a_silent_second_reading_does_not_vouch_for_a_short_first() {
    let mut db = defined(r#"{"replace": true}"#);
    db.run("INSERT INTO t VALUES (3)");
    let run = start(&mut db);
    for (records, more) in [(r#"[{"id": 1}]"#, ", last => true, total => 2"), ("null", ", last => true")] {
        let token = claim(&mut db, run);
        apply(&mut db, &token, records, more);
    }
    assert_eq!((count(&mut db), state(&mut db)), (2, "failed".into()));
}

#[test]
fn a_cursor_may_end_in_silence_once_the_total_of_its_first_page_is_reached() {
    let site = Site::new(|request| match request.query("after") {
        None => Reply::json(json!({"items": items::records(0..3), "total": 3, "next": "a"})),
        Some(_) => Reply::json(r#"{"items": null}"#),
    });
    let config = "request.query.after = '{cursor}'\nreply = { records = '/items', total = '/total' }\npaging = { style = 'cursor', next = '/next' }";
    let (mut db, driver) = bare(&site, &format!("{PAST_WINDOW}{config}"));
    driver.run(&["run"]).exits(0);
    assert_eq!(state(&mut db), "final");
}

#[test]
fn silence_where_a_total_or_more_was_promised_is_a_failure() {
    let (mut db, driver, _site) = filled(
        || Reply::json(r#"{"data": null, "error": "x"}"#),
        "replace = []\nreply = { records = '/data', total = '/total' }",
    );
    db.run("DELETE FROM t WHERE id > 5");
    driver.run(&["run"]).exits(1).says("neither a list nor its total");
    assert_eq!(count(&mut db), 5);

    let silences: [Answer; 2] = [|| Reply::new(204, ""), || Reply::json(r#"{"items": null}"#)];
    for silence in silences {
        let site = Site::new(move |request| match request.number("page") {
            1 => Reply::json(json!({"items": items::records(0..3), "more": true})),
            _ => silence(),
        });
        let config = "replace = []\nrequest.query.page = '{page}'\nreply.records = '/items'\npaging = { style = 'page', has_more = '/more' }";
        let (mut db, driver) = bare(&site, config);
        db.run("INSERT INTO t VALUES (7)");
        // The second run resumes, and must still know what was promised.
        (0..2).for_each(|_| drop(driver.run(&["run"]).exits(1).says("said there was more")));
        assert_eq!(count(&mut db), 4);
    }
}

#[test]
fn silence_or_an_error_taken_for_a_record_is_not_the_only_read_of_a_partition() {
    let once = "partitions = [{ name = 'a', version = '1' }]\nrequest.query.p = '{partition}'\n";
    let answers: [(Answer, &str); 2] =
        [(|| Reply::json("{}"), "a reply had no list"), (|| Reply::json(r#"{"error": "slow down"}"#), "readable key")];
    for (kind, (reply, why)) in [PAST_WINDOW, once].into_iter().flat_map(|kind| answers.map(|answer| (kind, answer))) {
        let (_db, driver, site) =
            filled(reply, &format!("{kind}settings.on_bad_record = 'reject'\npaging.ignore = ['reply.records']"));
        driver.run(&["run"]).exits(0).says("is read again").says(why);
        (0..2).for_each(|_| drop(driver.run(&["run"]).exits(0)));
        assert_eq!(site.requests().len(), 2, "{kind} {why}");
    }
}
