//! `"$digest"`: records with no key of their own.

use serde_json::Value;

use super::*;
use crate::scene::Scene;

const TABLE: &str = "CREATE TABLE t (digest uuid PRIMARY KEY, day date, amount numeric, shop text);";
const KEYS: &str = "columns.digest = '$digest'\nrequest.query.page = '{page}'\nrequest.retries = 0\npaging = { style = 'page', first = 1 }\n";

struct Statement {
    lines: Vec<Value>,
    fails_at: usize,
}

/// Two lines a page. Each has its number too, or equal pages would be taken for a repeat.
fn statement(schema: &str, keys: &str, amounts: &[i32]) -> Scene<Statement> {
    Scene::new(schema, &format!("{KEYS}{keys}"), lines(amounts), |request, statement| match request.number("page") {
        page if page == statement.fails_at => Reply::new(503, "busy"),
        page => Reply::json(Value::from_iter(statement.lines.iter().skip((page - 1) * 2).take(2).cloned())),
    })
}

fn lines(amounts: &[i32]) -> Statement {
    let line = |(number, amount)| json!({"day": "2026-03-02", "amount": amount, "number": number});
    Statement { lines: amounts.iter().enumerate().map(line).collect(), fails_at: 0 }
}

fn amounts(db: &mut Database) -> String {
    db.run("SELECT string_agg(amount::text, ' ' ORDER BY amount) FROM t")
}

#[test]
fn equal_records_are_numbered_through_a_pass_that_is_resumed() {
    let mut scene = statement(TABLE, "replace = true", &[5, 5, 5, 7, 5, 7, 5]);
    scene.state.lock().unwrap().fails_at = 3;
    scene.run(1).says("4 inserted");
    scene.state.lock().unwrap().fails_at = 0;
    scene.run(0).says("3 inserted");
    assert_eq!(amounts(&mut scene.db), "5 5 5 5 5 7 7");
    scene.set(lines(&[7, 7, 5, 5, 5, 5, 5])).run(0).says("0 inserted, 0 updated, 7 unchanged");
    scene.set(lines(&[5, 7, 5, 5, 9, 5])).run(0).says("1 inserted").says("2 deleted");
    assert_eq!(amounts(&mut scene.db), "5 5 5 5 7 9");
}

#[test]
fn it_does_not_depend_on_how_a_list_is_cut() {
    let mut random = fastrand::Rng::with_seed(33);
    let values = Vec::from_iter((0..3000).map(|_| random.u8(..40)));
    let mut db = Database::new(TABLE);
    let mut expected = "3000 inserted";
    for cut in ["paging.size = 7", "paging.size = 1000\nsettings.page_time = '1ms'", ""] {
        let job = format!(
            "[jobs.t]\ntable = 't'\nrequest.file = 'a.csv'\nreply.format = 'csv'\ncolumns.digest = '$digest'\n{cut}"
        );
        let driver = Driver::new(&db, &job);
        driver
            .write("a.csv", format!("amount,shop\n{}", String::from_iter(values.iter().map(|it| format!("{it},a\n")))));
        driver.run(&["run", "--full"]).exits(0).says(expected);
        expected = "3000 unchanged";
    }
    assert_eq!(db.number("SELECT sum(amount) FROM t"), values.iter().map(|it| i64::from(*it)).sum::<i64>());
}

#[test]
fn a_new_column_changes_no_digest_and_a_constant_is_part_of_it() {
    let mut scene = statement(
        TABLE,
        "partitions = ['a', 'b']\nrequest.query.shop = '{partition}'\ncolumns.shop.value = '{partition}'",
        &[1, 1, 2],
    );
    scene.run(0).says("6 inserted");
    scene.db.run("ALTER TABLE t ADD number int");
    scene.run(0).says("0 inserted, 6 updated");
    scene.db.run("ALTER TABLE t DROP day");
    scene.run(2).says(r#"column "day" goes into "$digest""#);
}

#[test]
fn it_is_of_values_and_is_the_same_in_every_session_and_release() {
    let mut db =
        Database::new("CREATE TABLE t (digest uuid PRIMARY KEY, at timestamptz, amount numeric, a text, b text)");
    let upsert = |db: &mut Database, record: &str| {
        db.run(&format!(
            r#"SELECT inserted FROM intake.upsert('t', '[{record}]', columns => '{{"digest": "$digest"}}')"#
        ))
    };
    assert_eq!(upsert(&mut db, r#"{"at": "2026-03-02T09:00:00+09:00", "amount": 1200.50, "a": "x"}"#), "1");
    assert_eq!(db.run("SELECT digest FROM t"), "ea1aae28-e88a-8ed0-842b-7e8016b44be6");
    db.run("SET timezone = 'Asia/Seoul'");
    assert_eq!(
        upsert(&mut db, r#"{"b": null, "a": "x", "amount": "1,200.5", "at": "2026-03-02 00:00Z", "other": 1}"#),
        "0"
    );
    assert_eq!(upsert(&mut db, r#"{"a": "x"}, {"b": "x"}, {"a": "xb"}, {"a": "x", "b": ""}, {"a": "x"}, {}"#), "6");
}

#[test]
fn lines_and_further_tables_take_it_too() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY);
        CREATE TABLE c (t_id int, digest uuid, n int, PRIMARY KEY (t_id, digest)); CREATE TABLE a (digest text PRIMARY KEY, n int)";
    let keys = "reply.records = '/r'
        children = [{ table = 'c', records = '/l', parent = { t_id = 'id' }, columns.digest = '$digest' }]
        also = [{ table = 'a', records = '/a', columns.digest = '$digest' }]";
    let body =
        |lines: Value| json!({"r": [{"id": 1, "l": lines}, {"id": 2, "l": [{"n": 1}]}], "a": [{"n": 1}, {"n": 1}]});
    let mut scene = crate::scene::saying(schema, keys, body(json!([{"n": 1}, {"n": 1}, {"n": 2}])));
    scene.run(0);
    assert_eq!((scene.rows("c"), scene.rows("a")), (4, 2));
    scene.set(body(json!([{"n": 2}, {"n": 1}]))).run(0).says("0 inserted, 0 updated, 7 unchanged, 1 deleted");
}

#[test]
fn a_rejected_record_is_retried_under_a_digest_of_its_own() {
    let schema = format!("{TABLE} ALTER TABLE t ADD CONSTRAINT small CHECK (amount < 9)");
    let mut scene = statement(&schema, "settings.on_bad_record = 'reject'", &[9, 1, 9, 9]);
    scene.run(0).says("3 rejected");
    scene.db.run("ALTER TABLE t DROP CONSTRAINT small");
    assert_eq!(scene.db.run("SELECT written FROM intake.retry_rejects('t', at_most => 1)"), "1");
    scene.driver.run(&["retry"]).exits(0).says("2 written");
    scene.run(0).says("4 unchanged");
    assert_eq!(amounts(&mut scene.db), "1 9 9 9");
}

#[test]
fn preview_suggests_it_and_proposes_its_table() {
    let mut scene = crate::scene::saying("", "", json!([{"amount": 1}, {"amount": 1}]));
    scene.driver.run(&["preview"]).says(r#"columns.digest = "$digest""#);
    let sql =
        scene.add("columns.digest = '$digest'").driver.run(&["preview", "--sql"]).exits(0).says("digest uuid").stdout;
    scene.db.run(&sql);
    scene.driver.run(&["preview"]).exits(0).says("would insert 2");
    scene.run(0).says("2 inserted");
    scene.driver.run(&["audit", "t"]).exits(0);
    assert_eq!(scene.db.run("SELECT count(*) FROM intake.lost_keys"), "0");
}
