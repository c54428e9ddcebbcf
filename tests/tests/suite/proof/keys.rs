//! One key, one record.

use super::*;

const DATED: &str = "CREATE TABLE t (id int PRIMARY KEY, v text, at timestamptz);
    CREATE TABLE lines (t int REFERENCES t, list_value text, PRIMARY KEY (t, list_value));";
const CHILD: &str = "children = [{ table = 'lines', records = 'lines', parent.t = 'id' }]\n";

#[test]
fn records_of_one_page_that_share_a_key_and_differ_fail_it() {
    for (first, second, words) in [
        (json!({"id": 1, "v": "tea"}), json!({"id": 1, "v": "rice", "lines": []}), "(id)=(1) and differ in v"),
        (json!({"id": 1, "v": "rice", "lines": ["a"]}), json!({"id": 1, "v": "rice", "lines": []}), "differ in lines"),
    ] {
        let mut scene = saying(DATED, CHILD, json!([first, second]));
        let failed = scene.run(1).says(words);
        assert_eq!(scene.db.run("SELECT kind FROM intake.failures"), "key");
        scene.add(&format!("settings.{}", advice(&failed, "on_key_clash"))).run(0);
        assert_eq!(scene.db.run("SELECT v FROM t"), "rice");
    }
    saying(items::TABLE, "columns.v = '$ordinal'", json!([{"id": 1}, {"id": 1}])).run(0).says("1 duplicates");
}

#[test]
fn many_keys_that_differ_across_pages_fail_every_run_and_a_few_do_not() {
    let paged = |request: &Request, all: &mut Vec<Value>| Reply::json(json!(page_of(all, request)));
    for (keys, code) in [(20, 1), (35, 0)] {
        let all = Vec::from_iter((0..40).map(|n| json!({"id": n % keys, "v": n})));
        let mut scene = Scene::new(items::TABLE, NUMBERED, all, paged);
        for _ in 0..2 {
            assert_eq!(scene.run(code).stdout.contains("different pages have different records"), code == 1);
        }
        assert_eq!(scene.db.number("SELECT v FROM t WHERE id = 0"), keys);
    }
}

#[test]
fn two_partitions_with_the_same_keys_fail_until_the_key_tells_them_apart() {
    let answer = |request: &Request, (): &mut ()| {
        Reply::json(Value::from_iter((0..50).map(|id| json!({"id": id, "v": request.query("shop")}))))
    };
    let mut scene = Scene::new(items::TABLE, "partitions = ['a', 'b']\nrequest.query.shop = '{partition}'", (), answer);
    (0..2).for_each(|_| drop(scene.run(1).says("give the table a key that tells them apart")));
    scene.db.run("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, v)");
    scene.run(0);
    assert_eq!(scene.rows("t"), 100);
}

#[test]
fn a_file_may_not_have_two_records_for_a_key_even_on_different_pages() {
    let job = "[jobs.t]\ntable = 't'\nrequest.file = 'a.csv'\nreply.format = 'csv'\npaging.size = 2";
    let db = Database::new(items::TABLE);
    let driver = Driver::new(&db, job);
    driver.write("a.csv", "id,v\n1,tea\n2,salt\n3,oil\n1,rice\n");
    driver.run(&["run"]).exits(1).says(r#"(id)=("1") and differ in v"#);
}

#[test]
fn under_since_the_newer_record_wins_whatever_the_order() {
    let order = |v: &str, minute: u8| json!({"id": 1, "v": v, "at": format!("2020-01-01T10:0{minute}Z"), "lines": [v]});
    let keys = format!("since = 'at'\nrequest.query.since = '{{since}}'\n{CHILD}");
    let (mut scene, stored) = (saying(DATED, &keys, Value::Null), "SELECT v, list_value FROM t, lines");
    scene.set(json!([order("shipped", 3), order("new", 1)])).run(0);
    assert_eq!(scene.db.run(stored), "shipped|shipped");
    scene.set(json!([order("paid", 0)])).run(0).says("1 outdated");
    assert_eq!(scene.db.run(stored), "shipped|shipped");
    scene.set(json!([order("sent", 3)])).run(0);
    assert_eq!(scene.db.run(stored), "sent|sent");

    scene.db.run("UPDATE t SET at = '2999-01-01'");
    scene.set(json!([order("paid", 4)])).run(0).says("1 updated");
    scene.set(json!([order("restored", 0)])).driver.run(&["run", "--full"]).exits(0);
    assert_eq!(scene.db.run(stored), "restored|restored");
}

#[test]
fn a_later_window_wins_in_whatever_order_they_are_read() {
    let answer = |request: &Request, broken: &mut usize| match request.number("day") {
        day if day == *broken => Reply::new(400, ""),
        day => Reply::json(Value::from_iter((0..50).map(|id| json!({"id": id, "v": day})))),
    };
    let keys = "windows = { from = '2020-01-01', until = '2020-01-04', step = '1 day' }
        request.query.day = '{window.start:%d}'";
    for broken in 1..=3 {
        let mut scene = Scene::new(items::TABLE, keys, broken, answer);
        scene.run(1);
        scene.set(0).run(0);
        assert_eq!(scene.db.run("SELECT DISTINCT v FROM t"), "3", "day {broken} was read last");
    }
}

#[test]
fn the_latest_file_wins_when_all_are_read_again_or_an_earlier_one_changes() {
    let job = "[jobs.t]\ntable = 't'\nrequest.file = 'prices-*.csv'\nreply.format = 'csv'\n";
    let mut db = Database::new(&format!("{} ALTER TABLE t ADD note text", items::TABLE));
    let driver = Driver::new(&db, job);
    let mut load = |name: &str, text: &str| {
        driver.write(name, text);
        driver.run(&["run"]).exits(0);
        db.run("SELECT DISTINCT v FROM t")
    };
    let prices = |v: &str| (0..20).fold("id,v\n".to_owned(), |text, id| text + &format!("{id},{v}\n"));
    for day in ["01", "02", "03"] {
        assert_eq!(load(&format!("prices-2025-03-{day}.csv"), &prices(day)), day);
    }
    assert_eq!(load("intake.toml", &format!("{job}columns.note = 'v'")), "03");
    assert_eq!(load("prices-2025-03-01.csv", &prices("mended")), "03");
    assert_eq!(load("prices-2025-02-28.csv", &prices("late")), "03");
}
