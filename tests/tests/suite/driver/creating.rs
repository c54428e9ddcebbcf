//! `pg-intake run --create`.

use std::time::{Duration, Instant};

use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Site, Switch};
use serde_json::{Value, json};

use crate::jobs::access::with_level;

fn job(site: &Site, extra: &str) -> String {
    format!("[jobs.t]\ntable = 't'\nrequest.url = '{}/t'\n{extra}\n", site.url)
}

fn saying(records: Value) -> Site {
    Site::new(move |_| Reply::json(&records))
}

fn columns(db: &mut Database, table: &str) -> String {
    db.run(&format!(
        "SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum)
         FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attnum > 0"
    ))
}

#[test]
fn a_chain_is_made_in_one_run_whatever_its_order_and_each_link_has_its_keys_type() {
    let site = Site::new(|request| match Vec::from_iter(request.path().split('/').skip(1))[..] {
        ["shops"] => Reply::json(json!([{"id": 1, "opened": "2026-01-05"}, {"id": 2, "opened": "2026-02-01"}])),
        ["shops", "1", "orders"] => Reply::json("[]"),
        ["shops", _, "orders"] => Reply::json(json!([{"id": "A-7", "lines": [{"sku": "x", "count": 2}]}])),
        _ => Reply::json(json!([{"id": 5, "text": "late"}])),
    });
    let config = r#"
        [jobs.notes]
        table = "notes"
        partitions = { from = "Orders", key = "id" }
        columns.order_id = "{partition}"
        request.url = "URL/orders/{partition}/notes"
        [jobs.orders]
        table = "public.orders"
        partitions = { from = "shops", key = "id" }
        columns = { shop_id = "{partition}", opened = "{partition.opened}", label = "shop {partition}" }
        request.url = "URL/shops/{partition}/orders"
        children = [{ table = "lines", records = "/lines", parent = { shop_id = "shop_id", order_id = "id" } }]
        [jobs.shops]
        table = "shops"
        request.url = "URL/shops""#;
    for at_once in ["1", "3"] {
        let mut db = Database::new("");
        let driver = Driver::new(&db, &config.replace("URL", &site.url));
        driver.run(&["run"]).exits(2).says("run --create makes it");
        assert_eq!(db.run("SELECT to_regclass('shops')"), "");
        driver.run(&["run", "--create", "--jobs", at_once]).exits(0).says("CREATE TABLE lines");
        assert_eq!(columns(&mut db, "orders"), "id text, label text, opened date, shop_id bigint");
        let joined = "SELECT s.id, l.sku, n.text FROM shops s JOIN orders o ON o.shop_id = s.id
                      JOIN lines l ON l.shop_id = s.id JOIN notes n ON n.order_id = o.id";
        assert_eq!(db.run(joined), "2|x|late");
        site.take_requests();
        assert!(!driver.run(&["run", "--create"]).exits(0).stdout.contains("TABLE"));
        assert_eq!(site.requests().len(), 4);
    }
}

#[test]
fn a_partitions_column_takes_any_type_of_its_key() {
    let site = saying(json!([{"id": 1}]));
    let mut db =
        Database::new("CREATE TABLE p (u uuid, c varchar(5)); INSERT INTO p VALUES (gen_random_uuid(), '007')");
    let extra = "partitions = { from = 'p', key = ['u', 'c'] }
        request.query.of = '{partition}'
        columns = { both = '{partition}', c = '{partition.c}', u = '{partition.u}' }";
    let driver = Driver::new(&db, &job(&site, extra));
    driver.run(&["preview", "--sql"]).exits(0).says("u uuid");
    driver.run(&["run", "--create"]).exits(0);
    assert_eq!(columns(&mut db, "t"), "id bigint, c character varying(5), u uuid, both text");
}

#[test]
fn a_field_gets_its_column_on_whichever_page_it_first_comes() {
    let site = Site::new(|request| match request.number("page") {
        57 => Reply::json(
            json!([{"id": 57, "a\"; DROP TABLE t; --": "x\n; DROP TABLE t", "tags": [{"id": 1, "hue": 3}]}]),
        ),
        60 => Reply::json(json!([{"id": 60, "lastSeen": "2026-03-04"}])),
        page @ 1..60 => Reply::json(json!([{"id": page, "tags": [{"id": 1}]}])),
        _ => Reply::json("[]"),
    });
    let extra = "paging = { style = 'page', first = 1 }\nrequest.query.page = '{page}'\nreplace = true
        settings = { history = 't_history', changed_at = 'synced_at', on_new_field = 'fail' }
        children = [{ table = 'tags', records = '/tags', parent = { t_id = 'id' } }]";
    let mut db = Database::new("");
    let made = Driver::new(&db, &job(&site, extra)).run(&["--json", "run", "--create"]).exits(0).json();
    let tables = Vec::from_iter(made.iter().filter_map(|line| line["table"].as_str()));
    assert_eq!(tables, ["t", "tags", "t", "tags", "t"]);
    for table in ["t", "t_history"] {
        let counts = format!(r#"SELECT count(*), count(last_seen), count("a""; drop table t; --") FROM {table}"#);
        assert_eq!(db.run(&counts), "60|1|1");
    }
    assert_eq!(db.run("SELECT t_id, hue FROM tags WHERE hue IS NOT NULL"), "57|3");
}

#[test]
fn what_a_new_setting_needs_is_added_and_nothing_is_changed_or_dropped() {
    let site = saying(json!([{"id": 1, "size": "XL", "place": {"city": "Busan"}, "secret": 1}]));
    let mut db =
        Database::new("CREATE TABLE t (id int PRIMARY KEY, size int, own text); INSERT INTO t VALUES (9, 9, 'x')");
    let extra = "columns = { city = '/place/city', secret = false }\nreplace.soft_delete = 'gone_at'
        settings = { changed_at = 'synced_at', history = 'earlier' }";
    Driver::new(&db, &job(&site, extra))
        .run(&["run", "--create"])
        .exits(1)
        .says("XL")
        .says("CREATE TABLE public.earlier");
    let time = "timestamp with time zone";
    let expected =
        format!("id integer, size integer, own text, secret text, city text, gone_at {time}, synced_at {time}");
    assert_eq!(columns(&mut db, "t"), expected);
    assert_eq!(db.run("SELECT id, size, own FROM t"), "9|9|x");
}

#[test]
fn no_table_is_made_that_the_job_could_not_use() {
    let mut db = Database::new("");
    let readings = json!([{"city": "Busan", "value": 1}, {"city": "Busan", "value": 1}]);
    for (records, extra, words) in [
        (readings.clone(), "", "table t needs a key"),
        (json!([]), "", "no record was seen"),
        (json!([{"id": 1}]), "settings.on_bad_recrod = 'reject'", "on_bad_record"),
        (json!([{"id": 1}]), "key = 'idd'", "idd"),
        (
            json!([{"id": 1, "email": "a@b.example"}]),
            "columns.emial = false",
            "\"emial\" of table t, and the nearest is \"email\"",
        ),
        (
            json!([{"product_id": 1, "n": 1}]),
            "since = 'n'\nrequest.query.s = '{since}'",
            "write key = [\"product_id\"]",
        ),
        (json!([Value::from_iter((0..1001).map(|n| (format!("f{n}"), n)))]), "key = 'f0'", "over 1000 columns"),
        (json!([{"id": 1}]), "children = [{ table = 'c', records = '/c', parent = { t_id = 'idd' } }]", "idd"),
    ] {
        let site = saying(records);
        Driver::new(&db, &job(&site, extra)).run(&["run", "--create"]).exits(2).says(words);
        assert_eq!(db.run("SELECT to_regclass('t')"), "", "{extra}");
    }
    let site = saying(readings);
    let driver = Driver::new(&db, &job(&site, "key = ['digest']\ncolumns.digest = '$digest'"));
    driver.run(&["run", "--create"]).exits(0).says("2 inserted");
}

#[test]
fn it_acts_as_the_caller_and_spends_the_sources_budget() {
    let (site, mut db) = (saying(json!([{"id": 1}])), Database::new("REVOKE CREATE ON SCHEMA public FROM PUBLIC"));
    let (role, _) = with_level(&mut db, "maker", "operator");
    let config = job(&site, "source = 's'\n[sources.s]\nbudget.requests = 3");
    let driver = Driver::new(&db, &config).env("PGUSER", &role);
    driver.run(&["run", "--create"]).exits(1).says("permission denied for schema public");
    db.run(&format!("GRANT CREATE ON SCHEMA public TO {role}"));
    driver.run(&["run", "--create"]).exits(0);
    assert_eq!(db.run("SELECT relowner::regrole FROM pg_class WHERE oid = 't'::regclass"), role);
    db.run("DROP TABLE t");
    driver.run(&["run", "--create"]).exits(75);
    assert_eq!(site.requests().len(), 3);
}

#[test]
fn readers_do_not_queue_for_long_behind_a_new_column() {
    let (site, mut db) = (saying(json!([{"id": 1, "v": 2}])), Database::new("CREATE TABLE t (id int PRIMARY KEY)"));
    let mut slow = db.connect();
    slow.run("BEGIN; TABLE t");
    let running = Driver::new(&db, &job(&site, "")).start(&["run", "--create"]);
    let waits = "SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass AND NOT granted
                 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    let deadline = Instant::now() + Duration::from_secs(60);
    while db.number(waits) == 0 {
        assert!(Instant::now() < deadline, "{}", running.output());
    }
    // This would wait for as long as the slow reader stays, if the driver did.
    db.run("SET statement_timeout = '30s'; TABLE t");
    slow.run("COMMIT");
    running.finish().exits(0);
    assert_eq!(db.run("TABLE t"), "1|2");
}

#[test]
fn drivers_that_start_together_make_one_table() {
    let (site, mut db) = (saying(json!([{"id": 1, "v": 2}])), Database::new(""));
    let driver = Driver::new(&db, &job(&site, ""));
    let outputs = [(); 3].map(|()| driver.start(&["run", "--create"])).map(|running| running.finish());
    assert!(outputs.iter().all(|it| matches!(it.code, Some(0 | 75))), "{outputs:?}");
    assert_eq!(outputs.iter().filter(|it| it.stdout.contains("CREATE TABLE")).count(), 1);
    assert_eq!(db.run("TABLE t"), "1|2");
}

#[test]
fn only_fields_that_the_job_wants_and_can_hold_get_a_column() {
    let site =
        saying(json!([{"id": 1, "place": {"city": "Busan"}, "validFrom": "2026-01-01", "email": "a@b.example"}]));
    let mut db = Database::new("CREATE TABLE t (id int PRIMARY KEY, city text)");
    let run = |extra: &str| {
        let extra = format!("columns.city = '/place/city'\nsettings.history = 'earlier'\n{extra}");
        Driver::new(&db, &job(&site, &extra)).run(&["run", "--create"])
    };
    assert!(!run("settings.on_new_field = 'ignore'").exits(0).says("CREATE TABLE").stdout.contains("ALTER"));
    assert!(!run("columns.emial = false").exits(2).says("emial").stdout.contains("ALTER"));
    run("").exits(0).says("ADD COLUMN email");
    assert!(!run("").exits(0).says("fields with no column: validFrom").stdout.contains("ALTER"));
    assert_eq!(columns(&mut db, "t"), "id integer, city text, email text");
}

#[test]
fn mixed_xml_reads_alike_in_the_run_that_adds_its_column_and_in_the_next() {
    let site = Site::new(|_| Reply::new(200, "<all><item><id>1</id><note>a <b>b</b></note></item></all>"));
    let mut db = Database::new("CREATE TABLE t (id int PRIMARY KEY)");
    let driver = Driver::new(&db, &job(&site, "reply = { format = 'xml', records = '/all/item' }"));
    driver.run(&["run", "--create"]).exits(0);
    driver.run(&["run"]).exits(0).says("1 unchanged");
    assert_eq!(db.run("TABLE t"), "1|a b");
}

#[test]
fn a_column_gets_the_values_that_an_earlier_run_has_missed_and_no_advice_comes_too_late() {
    let has_grown = Switch::default();
    let site = Site::new({
        let has_grown = has_grown.clone();
        move |request| {
            let ids = (request.number("since") + 1..=if has_grown.is_on() { 3 } else { 2 }).rev();
            Reply::json(Value::from_iter(ids.map(|id| json!({"id": id, "locked": id != 2}))))
        }
    });
    let mut db = Database::new("CREATE TABLE t (id int PRIMARY KEY, own text)");
    let driver = Driver::new(&db, &job(&site, "since = { column = 'id', start = 0 }\nrequest.query.since = '{since}'"));
    driver.run(&["run"]).exits(0).says("fields with no column: locked");
    has_grown.set(true);
    let made = driver.run(&["run", "--create"]).exits(0).says("ADD COLUMN locked").says("read from the start");
    assert!(!made.stdout.contains("RENAME"));
    assert_eq!(db.run("SELECT id, locked FROM t ORDER BY id"), "1|t\n2|f\n3|t");
    assert_eq!(driver.run(&["run", "--create"]).exits(0).says("1 fetched").stderr, "");
}
