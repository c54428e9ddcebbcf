use intake_tests::http::{Reply, Site, Switch};
use intake_tests::sites::items;
use serde_json::json;

use super::bare;
use crate::collector;

#[test]
fn nothing_is_deleted_until_a_replace_read_is_complete() {
    let broken = Switch::on();
    let switch = broken.clone();
    let site = Site::new(move |request| {
        if broken.is_on() && request.number("page") == 2 { Reply::new(500, "") } else { items::page(request, 25) }
    });
    let (mut db, driver) = collector(&site, "replace = []");
    db.run("INSERT INTO t SELECT generate_series(1, 40)");
    driver.run(&["run"]).exits(1);
    assert_eq!(db.number("SELECT count(*) FROM t"), 40);
    switch.set(false);
    driver.run(&["run"]).exits(0).says("15 deleted");
    assert_eq!(db.run("SELECT min(id), max(id), count(*) FROM t"), "1|25|25");
}

#[test]
fn further_lists_of_a_reply_commit_with_it() {
    let site = Site::new(|_| {
        Reply::json(
            json!({"items": [{"id": 1, "bids": [{"of": 1, "n": 1}, {"of": 1, "n": 2}]}, {"id": 2}], "notes": {"text": "a\u{0}b", "odd": 1}}),
        )
    });
    let config = "reply.records = '/items'
        [[jobs.t.also]]\ntable = 'bids'\nrecords = '/items/*/bids'\nreplace = ['of']
        [[jobs.t.also]]\ntable = 'notes'\nrecords = '/notes'\ncolumns.n = '$ordinal'";
    let (mut db, driver) = bare(&site, config);
    db.run("CREATE TABLE bids (of bigint REFERENCES t, n int, PRIMARY KEY (of, n)); CREATE TABLE notes (n int PRIMARY KEY, text text CONSTRAINT no CHECK (false))");
    db.run("INSERT INTO t VALUES (1); INSERT INTO bids VALUES (1, 9)");
    driver.run(&["run"]).exits(1).says("notes");
    assert_eq!(db.run("SELECT count(*), (SELECT array_agg(n) FROM bids) FROM t"), "1|{9}");
    db.run("ALTER TABLE notes DROP CONSTRAINT no");
    driver.run(&["run"]).exits(0).says("4 inserted").says("1 deleted").says("notes.odd");
    assert_eq!(db.run("SELECT array_agg(n ORDER BY n), (SELECT text FROM notes) FROM bids"), "{1,2}|a\u{FFFD}b");

    driver.write("intake.toml", super::bare_job(&site, &config.replace("'/notes'", "'/missing'")));
    driver.run(&["run"]).exits(1).says("nothing at /missing");
}
