//! The small pages of one list, of which those that wait are written together.

use serde_json::Value;

use super::*;
use crate::scene::Scene;

const PAGES: usize = 400;
const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, v int CHECK (v >= 0), place int);";

/// Ten records a page, each with its id for a value.
fn pages() -> Vec<Value> {
    let page = |page: usize| Value::from_iter((1..=10).map(|at| json!({"id": page * 10 + at, "v": page * 10 + at})));
    (0..PAGES).map(page).collect()
}

/// Each call takes long enough for pages to gather.
fn listing(table: &str, keys: &str, pages: Vec<Value>) -> Scene<Vec<Value>> {
    let slow =
        "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.01); RETURN NULL; END';
        CREATE TRIGGER slow AFTER INSERT ON t EXECUTE FUNCTION slow();";
    let keys = format!("request.query.page = '{{page}}'\npaging = {{ style = 'page', first = 1 }}\n{keys}");
    Scene::new(&format!("{table}{slow}"), &keys, pages, |request, pages| {
        Reply::json(pages.get(request.number("page") - 1).unwrap_or(&json!([])))
    })
}

#[test]
fn they_take_fewer_transactions_and_keep_their_places() {
    let mut scene = listing(TABLE, "columns.place = '$ordinal'\nreplace = true", pages());
    scene.db.run("INSERT INTO t VALUES (0, 0, 1)");
    scene.run(0).says("4000 inserted").says("1 deleted");
    assert_eq!(scene.db.number("SELECT count(*) FROM t WHERE id = place"), 4000);
    assert!(scene.db.number("SELECT count(DISTINCT xmin::text) FROM t") < 300);
}

#[test]
fn a_bad_record_fails_its_own_page_and_few_more_have_been_asked_for() {
    let mut bad = pages();
    bad[299][4]["v"] = json!(-1);
    let mut scene = listing(TABLE, "", bad);
    scene.run(1).says("page=300").says("position 5");
    assert_eq!(scene.rows("t"), 2990);
    assert!(scene.site.take_requests().len() <= 300 + 300 / 8);
    scene.set(pages()).run(0).says("1010 inserted");
    assert_eq!(scene.site.take_numbers("page")[0], 300);
}

#[test]
fn a_record_that_changes_between_two_pages_is_no_clash() {
    let mut moving = pages();
    (200..400).step_by(40).for_each(|page| moving[page][0] = json!({"id": page * 10, "v": 7}));
    let mut scene = listing(TABLE, "", moving);
    scene.run(0).says("3995 inserted, 5 updated");
    assert_eq!(scene.db.run("SELECT v FROM t WHERE id = 3600"), "7");
}

#[test]
fn a_page_that_lacks_a_field_clears_nothing() {
    let mut scene = listing(TABLE, "", pages());
    scene.run(0);
    let mut renamed = pages();
    renamed[350].as_array_mut().unwrap().iter_mut().for_each(|record| *record = json!({"id": record["id"]}));
    scene.db.run("DELETE FROM t WHERE id % 10 = 1 AND id <> 3501");
    scene.set(renamed).run(1).says("no longer feed");
    assert_eq!(scene.db.number("SELECT count(*) FROM t WHERE v IS NULL"), 0);
}

#[test]
fn equal_records_are_numbered_through_them() {
    let scene = listing("CREATE TABLE t (digest uuid PRIMARY KEY, w int);", "columns.digest = '$digest'", pages());
    scene.run(0).says("4000 inserted");
    scene.run(0).says("4000 unchanged");
}

#[test]
fn from_sql_they_are_written_up_to_the_first_that_is_odd() {
    let mut db = defined("{}");
    let run = start(&mut db);
    let first = claim(&mut db, run);
    let call = |token: &str, ids: &[&str]| {
        let records = Vec::from_iter(ids.iter().map(|id| literal(&format!(r#"[{{"id": {id}}}]"#))));
        let pages = Value::from_iter(ids.iter().map(|id| json!({"token": token, "last": false, "checkpoint": id})));
        format!("SELECT applied, token FROM intake.apply_pages({run}, ARRAY[{}], '{pages}')", records.join(", "))
    };
    let mut answer = String::new();
    intake_tests::eventually("it has its turn", || {
        answer = db.run(&call(&first, &["1", "2", "[]", "4"]));
        !answer.starts_with('|')
    });
    let (applied, next) = answer.split_once('|').unwrap();
    assert_eq!([applied, &db.run("SELECT checkpoint FROM intake.partitions")], ["{t,t,f,f}", r#""2""#]);
    intake_tests::eventually("the old token is refused", || db.run(&call(&first, &["5", "6"])) == "{f,f}|");
    db.refuses(&call(next, &["5", "6"]).replacen("false", "true", 1), "22023", "each must have that");
    apply(&mut db, next, r#"[{"id": 3}]"#, ", last => true");
    assert_eq!(db.run("SELECT string_agg(id::text, ' ' ORDER BY id) FROM t"), "1 2 3");
}

#[test]
fn a_later_page_does_not_change_how_an_earlier_one_is_read() {
    let mut prices = pages();
    (prices[300][0]["price"], prices[301][0]["price"]) = ("1.234".into(), "1,5".into());
    let mut scene = listing("CREATE TABLE t (id int PRIMARY KEY, price numeric);", "settings.infer = true", prices);
    scene.driver.run(&["run"]);
    assert_eq!(scene.db.run("SELECT price FROM t WHERE id = 3001"), "1.234");
}
