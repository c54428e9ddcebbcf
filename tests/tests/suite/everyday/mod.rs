//! Everyday jobs, each in a few lines of configuration, against servers that others wrote.

mod deletions;
mod drift;
mod logins;
mod shapes;
mod syncs;

use intake_tests::database::Database;
use intake_tests::driver::{Driver, project_path};
use intake_tests::servers::Server;

use crate::last_run;

const ORDERS: &str = r#"
[jobs.orders]
source = "shop"
table = "orders"
request.url = "orders/"
children = [
    { table = "lines", records = "/lines", parent = { order_id = "id" } },
    { table = "taxes", records = "/taxes", parent = { line_id = "id" }, of = "lines" },
]
"#;
const SINCE: &str = "request.query.updated_since = '{since}'\n";

/// A driver with the shop for a source, and these jobs.
fn driver(db: &Database, shop: &Server, jobs: &str) -> Driver {
    let source = format!(
        r#"[sources.shop]
url = "{}/api/"
auth.login = {{ url = "token/", body = {{ username = "etl", password = "${{PW}}" }}, token = "/access" }}
defaults = {{ reply = {{ records = "/results", total = "/count" }}, paging = {{ style = "link", next = "/next" }} }}
"#,
        shop.url
    );
    Driver::new(db, &(source + jobs)).env("PW", "CANARY-password")
}

/// Does as `pg-intake preview --sql | psql`, and gives the SQL.
fn update_tables(db: &mut Database, driver: &Driver) -> String {
    let sql = driver.run(&["preview", "--sql"]).exits(0).stdout;
    db.run(&sql);
    sql
}

/// A shop whose tables have been made and filled once.
fn collected(jobs: &str) -> (Server, Database, Driver) {
    let (shop, mut db) = (Server::shop(), Database::new(""));
    let driver = driver(&db, &shop, jobs);
    update_tables(&mut db, &driver);
    driver.run(&["run"]).exits(0);
    (shop, db, driver)
}

fn counts(db: &mut Database, tables: &str) -> String {
    db.run(&format!(
        "SELECT {}",
        tables.split(' ').map(|table| format!("(SELECT count(*) FROM {table})")).collect::<Vec<_>>().join(", ")
    ))
}

#[test]
fn ten_endpoints_take_thirty_lines_and_two_commands() {
    let config = std::fs::read_to_string(project_path("examples/shop/intake.toml")).unwrap();
    assert!(config.lines().count() <= 30 && config.lines().all(|line| line.len() <= 120));
    let (shop, mut db) = (Server::shop(), Database::new(""));
    let driver =
        Driver::new(&db, &config).env("SHOP_URL", &format!("{}/api", shop.url)).env("SHOP_PASSWORD", "CANARY-password");
    update_tables(&mut db, &driver);
    driver.run(&["validate"]).exits(0).says("ok: 10 job(s)");
    shop.sql("DELETE FROM shop_visit");
    let output = driver.run(&["run"]).exits(0).says("order_lines: 50 inserted").output();
    assert!(!output.contains("warning") && !output.contains("no column"), "{output}");
    let plain = "customers products orders categories suppliers warehouses reviews coupons shipments events";
    assert_eq!(counts(&mut db, plain), ["25"; 10].join("|"));
    assert_eq!(counts(&mut db, "order_lines line_taxes product_tags"), "50|50|25");
    assert_eq!(
        db.run("SELECT address_city, address_geo_lat FROM customers WHERE id IN (3, 5) ORDER BY id"),
        "city 3|1.5\n|"
    );
    assert_eq!(db.run("SELECT list_value FROM product_tags WHERE product_id = 2 ORDER BY list_position"), "new\nred");
    // Only a token that has run out brings another login.
    let logins = "SELECT sum(path = '/api/token/') - sum(status = 401) FROM shop_visit";
    assert_eq!(shop.sql(logins), "1");
    assert_eq!((update_tables(&mut db, &driver), db.run("TABLE intake.alerts")), (String::new(), String::new()));
}

#[test]
fn a_job_that_lacks_its_table_or_a_variable_keeps_no_other_from_running() {
    let job = |name: &str, more: &str| {
        format!("[jobs.{name}]\nsource = 'shop'\ntable = '{name}'\nrequest.url = '{name}/'\n{more}\n")
    };
    let (shop, mut db) = (Server::shop(), Database::new("CREATE TABLE events (id int PRIMARY KEY, name text)"));
    let jobs = [job("coupons", ""), job("reviews", "request.query.key = '${UNSET}'"), job("events", "audit = {}")];
    let driver = driver(&db, &shop, &jobs.concat());
    driver
        .run(&["run"])
        .exits(2)
        .says("relation \"coupons\" does not exist")
        .says("UNSET is not set")
        .says("events: completed");
    assert_eq!(last_run(&mut db, "job, inserted"), "events|25");
    driver.run(&["audit", "coupons", "reviews", "events"]).exits(2).says("events default: 25 listed, 0 missing");
    driver.run(&["preview", "--sql"]).exits(2).says("UNSET is not set").says("CREATE TABLE coupons");
}
