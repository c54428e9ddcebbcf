//! `pg-intake init`.

use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Request, Site};
use serde_json::json;

/// Twelve orders in pages of five.
fn orders(request: &Request) -> Reply {
    let page = request.query("page").map_or(1, |page| page.parse().unwrap());
    let results = Vec::from_iter((page * 5 - 4..=(page * 5).min(12)).map(|id| json!({"id": id, "total": id * 10})));
    let next = (page < 3).then(|| format!("{}?page={}", request.path(), page + 1));
    Reply::json(json!({"count": 12, "next": next, "results": results}))
}

fn without_file(db: &Database) -> Driver {
    let driver = Driver::new(db, "");
    std::fs::remove_file(driver.path("intake.toml")).unwrap();
    driver
}

fn file(driver: &Driver) -> String {
    std::fs::read_to_string(driver.path("intake.toml")).unwrap()
}

#[test]
fn two_commands_lead_from_a_url_to_a_filled_table() {
    let (site, mut db) = (Site::new(orders), Database::new(""));
    let driver = without_file(&db);
    let shown = driver.run(&["init", &format!("{}/api/orders/", site.url)]).exits(0).says("run --create").stdout;
    assert_eq!(shown, file(&driver));
    assert!(shown.starts_with("[jobs.orders]\n") && shown.contains(r#"paging.style = "link""#), "{shown}");
    assert_eq!(db.run("SELECT to_regclass('orders'), count(*) FROM intake.jobs"), "|0");
    driver.run(&["run", "--create"]).exits(0).says("CREATE TABLE orders").says("12 inserted");
    assert_eq!(db.number("SELECT sum(total)::int FROM orders"), 780);
}

#[test]
fn the_file_is_only_added_to_and_no_job_or_table_is_taken_over() {
    let (site, db) = (Site::new(orders), Database::new("CREATE TABLE users (id int PRIMARY KEY, total int)"));
    let own = "\u{FEFF}# Ours.\r\n[jobs.orders] # first\r\ntable = 'sales'\r\nrequest.url = 'http://127.0.0.1:1/' # no line end";
    let (driver, url) = (Driver::new(&db, own), |path: &str| format!("{}/{path}", site.url));
    driver.run(&["init", &url("orders")]).exits(2).says(r#"has a job "orders" already"#);
    driver.run(&["init", &url("sales")]).exits(2).says("table sales is in use");
    driver.run(&["init", &url("users")]).exits(2).says("table users is in use");
    assert_eq!((file(&driver), site.requests().len()), (own.into(), 0));

    driver.run(&["init", &url("users"), "--table", "public.users"]).exits(0).says("[jobs.users]");
    driver.run(&["init", &url("orders"), "--job", "old orders"]).exits(0).says(r#"[jobs."old orders"]"#);
    let text = file(&driver);
    assert!(text.starts_with(own) && !text.replace("\r\n", "").contains('\n'), "{text}");
    driver.run(&["run", "--create", "users", "old orders"]).exits(0).says("users: completed").says("TABLE orders");

    driver.write("intake.toml", "");
    driver.run(&["init", &url("users"), "--table", "other.users"]).exits(2).says("the database has a job");
    driver.write("intake.toml", "jobs = {}");
    driver.run(&["init", &url("more")]).exits(2).says("cannot be added");
    assert_eq!(file(&driver), "jobs = {}");
}

#[test]
fn credentials_are_sent_and_reach_neither_the_file_nor_the_output() {
    let secrets = ["from-the-shell-123", "in+the/query", "odd-header-456", "hunter2hunter2"];
    let site = Site::new(move |request| {
        let is_known = request.header("authorization") == Some("Bearer from-the-shell-123")
            && request.query("apiKey").as_deref() == Some(secrets[1])
            && request.header("x-shop") == Some(secrets[2])
            || request.header("authorization") == Some("Basic a2ltOmh1bnRlcjJodW50ZXIy");
        if is_known {
            Reply::json(json!([{"id": 1}]))
        } else {
            Reply::new(401, format!("not {:?}", request.header("x-shop")))
        }
    });
    let db = Database::new("");
    let driver = without_file(&db).env("SHOP_TOKEN", secrets[0]);
    let url = format!("{}/items?state=all&apiKey=in%2Bthe%2Fquery", site.url);
    let refused = driver.run(&["init", &url, "-H", "X-Shop: odd-header-456"]).exits(1).says("401");
    let malformed = driver.run(&["init", &url, "-H", secrets[2]]).exits(2).says("Name: value");
    assert!(!driver.path("intake.toml").exists());
    let headers = ["Authorization: Bearer from-the-shell-123", "X-Shop: odd-header-456", "Accept: application/json"];
    let arguments =
        Vec::from_iter(["-vv", "init", &url].into_iter().chain(headers.into_iter().flat_map(|it| ["-H", it])));
    let made = driver.run(&arguments).exits(0).says("Set ITEMS_APIKEY and ITEMS_SHOP in the environment");
    let by_flag = driver.run(&["init", &format!("{}/a", site.url), "-u", "kim:hunter2hunter2"]).exits(0);
    let in_url = driver.run(&["init", &format!("{}/b", site.url.replace("//", "//kim:hunter2hunter2@"))]).exits(0);
    let text = file(&driver);
    let all = [refused, malformed, made, by_flag, in_url].map(|it| it.output()).concat() + &text;
    assert!(secrets.iter().chain(&["in%2Bthe"]).all(|secret| !all.contains(secret)), "{all}");
    for kept in ["Bearer ${SHOP_TOKEN}", "state=all&apiKey=${ITEMS_APIKEY}", "application/json", "${B_PASSWORD}"] {
        assert!(text.contains(kept), "{text}");
    }
    driver.run(&["run", "--create", "items"]).exits(2).says("is not set");
    let driver = driver.env("ITEMS_APIKEY", secrets[1]).env("ITEMS_SHOP", secrets[2]);
    let driver = driver.env("A_USER", "kim").env("A_PASSWORD", secrets[3]);
    driver.run(&["run", "--create", "items", "a"]).exits(0).says("items: completed").says("a: completed");
}

#[test]
fn a_file_or_a_pattern_makes_a_job_wherever_the_configuration_is() {
    let mut db = Database::new("");
    let driver = without_file(&db);
    driver.write("in/Stock [old].CSV", "Stock of March;;\n;;\nID;Item Name;Price\n1;bolt;4,50\n2;nut;0,25\n");
    driver.write("in/day-1.jsonl", r#"{"id": 1, "on": true}"#);
    driver.write("in/day-2.jsonl", r#"{"id": 2, "on": false}"#);
    driver.write("in/shops.json", r#"{"data": [{"id": 7}, {"id": 8}]}"#);
    driver.write("in/readings.csv", "city,value\nBusan,1\nBusan,1\n");
    driver.write("etc/note", "");
    driver.run(&["init", "in/Stock [old].CSV", "--table", "stock"]).exits(0).says(r#"reply.format = "csv""#);
    driver.run(&["init", "in/day-*.jsonl"]).exits(0).says("[jobs.day]");
    driver.run(&["init", "in/stok.csv"]).exits(2).says("there is no file");
    driver.run(&["init", "in/shops.json", "-H", "A: b"]).exits(2).says("are for a URL");
    driver.run(&["run", "--create"]).exits(0);
    driver.run(&["-c", "etc/other.toml", "init", "in/shops.json"]).exits(0).says(r#"reply.records = "/data""#);
    driver.run(&["-c", "etc/other.toml", "run", "--create"]).exits(0);
    let sums = "SELECT (SELECT sum(price) FROM stock), (SELECT count(*) FROM day), (SELECT sum(id) FROM shops)";
    assert_eq!(db.run(sums), "4.75|2|15");
    driver.run(&["init", "in/readings.csv"]).exits(0).says("warning: table readings needs a key");
    driver.write("in/parts.csv", "sku,name\nA1,bolt\nB7,nut\n");
    driver.run(&["init", "in/parts.csv"]).exits(0).says(r#"key = ["sku"]"#).says("the key is a guess");
    driver.run(&["run", "--create", "parts"]).exits(0).says("2 inserted");
}

#[test]
fn what_may_be_a_secret_or_an_id_stays_out_of_the_file_and_in_the_records() {
    let [step, sha, app] =
        ["a1b2c3d4e5f6a1b2c3d4e5f6", "9f8e7d6c5b4a39f8e7d6c5b4a3", "1b4e28ba-2fa1-11d2-883f-0016d3cca427"];
    let (site, mut db) =
        (Site::new(move |_| Reply::json(json!([{"id": 1, "sha": sha, "of": step}]))), Database::new(""));
    let driver = without_file(&db).env("PGPASSWORD", "the-same-word");
    let url = format!("{}/commits/{step}?sha={sha}&appid={app}", site.url);
    driver.run(&["init", &url, "-u", "the-same-word:"]).exits(0);
    let text = file(&driver);
    assert!([step, sha, app, "PGPASSWORD"].iter().all(|it| !text.contains(it)), "{text}");
    let variables = [("PATH_ID", step), ("SHA_ID", sha), ("APPID", app), ("USER", "kim")];
    let driver = variables.iter().fold(driver, |driver, (name, value)| driver.env(&format!("COMMITS_{name}"), value));
    driver.run(&["run", "--create"]).exits(0);
    assert_eq!(db.run("SELECT sha, of FROM commits"), format!("{sha}|{step}"));
}
