//! An API that changes its fields.

use super::{collected, update_tables};

#[test]
fn an_added_a_renamed_and_a_retyped_field_are_noticed_and_mended() {
    let job = "[jobs.products]\nsource = 'shop'\ntable = 'products'\nrequest.url = 'products/'\nsettings.on_bad_record = 'reject'";
    let (shop, mut db, driver) = collected(job);
    let alerts = "SELECT severity, message FROM intake.alerts";

    shop.turn("release", 1);
    driver.run(&["run"]).exits(0);
    driver.run(&["status", "--check"]).exits(0).says("1 new field(s) have no column in products: weight");
    assert!(update_tables(&mut db, &driver).starts_with("ALTER TABLE products ADD COLUMN weight numeric;"));
    assert_eq!(db.run(alerts), "");

    shop.turn("release", 2);
    driver.run(&["run"]).exits(1).says("25 updated").says("no longer feed column \"name\"");
    assert_eq!(db.run("SELECT kind, name FROM intake.drift ORDER BY 1"), "missing|name\nnew|title");
    let rename = "ALTER TABLE products RENAME COLUMN name TO title;";
    driver.run(&["preview", "--sql"]).exits(0).says("ADD COLUMN title text;").says(&format!("-- {rename}"));
    db.run(rename);
    driver.run(&["run"]).exits(0).says("25 unchanged");
    assert_eq!(db.run(alerts), "");

    shop.turn("release", 3);
    driver.run(&["run"]).exits(0).says("5 rejected");
    assert!(db.run(alerts).starts_with("notice|5 record(s) were set aside, such as for column \"stock\""));
    driver.run(&["retry"]).exits(1).says("5 retried, 0 written, 0 outdated, 5 rejected again");
    // The records that were rejected lie past the one page that this reads.
    let advice = driver.run(&["preview", "--sql", "--pages", "1"]).exits(0).stdout;
    db.run(
        advice.lines().find_map(|line| line.strip_prefix("-- ").filter(|sql| sql.starts_with("ALTER"))).expect(&advice),
    );
    drop(shop);
    driver.run(&["retry"]).exits(0).says("5 retried, 5 written");
    assert_eq!([db.run("SELECT count(*) FROM products WHERE stock = 'plenty'"), db.run(alerts)], ["5", ""]);
}
