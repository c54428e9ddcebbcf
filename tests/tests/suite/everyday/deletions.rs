//! Records that the source has deleted.

use super::{ORDERS, SINCE, collected, counts};
use crate::last_run;

const DELETE: &str = "DELETE FROM shop_tax WHERE line_id <= 4; DELETE FROM shop_line WHERE order_id <= 2; DELETE FROM shop_order WHERE id <= 2";
const VOID: &str = "UPDATE shop_order SET status = 'void', updated_at = datetime('now') WHERE id = 7";
const WEEKLY: &str = "since = { column = 'updated_at', full_every = '7 days' }\n";

#[test]
fn a_weekly_full_pass_and_a_tombstone_delete_an_order_with_its_children() {
    let (shop, mut db, driver) =
        collected(&format!("{ORDERS}{SINCE}{WEEKLY}replace = true\nsettings.delete_when.status = 'void'"));
    db.run("ALTER TABLE lines ADD FOREIGN KEY (order_id) REFERENCES orders; ALTER TABLE taxes ADD FOREIGN KEY (line_id) REFERENCES lines");
    shop.sql(&format!("{DELETE}; {VOID}"));
    driver.run(&["run"]).exits(0);
    assert_eq!((&*counts(&mut db, "orders lines taxes"), &*last_run(&mut db, "deleted")), ("24|48|48", "5"));
    db.advance_clock("7 days");
    driver.run(&["run"]).exits(0).says("taxes: 0 inserted, 0 updated, 88 unchanged, 4 deleted");
    assert_eq!((&*counts(&mut db, "orders lines taxes"), &*last_run(&mut db, "deleted")), ("22|44|44", "10"));
    driver.run(&["audit", "orders"]).exits(0).says("23 listed, 0 missing");
}

#[test]
fn with_soft_delete_both_only_mark_it_and_it_can_come_back() {
    let keys = "replace.soft_delete = 'deleted_at'\nsettings.delete_when.status = 'void'";
    let (shop, mut db, driver) = collected(&format!("{ORDERS}{SINCE}{WEEKLY}{keys}"));
    let marked = "SELECT string_agg(id::text, ' ' ORDER BY id) FROM orders WHERE deleted_at IS NOT NULL";
    shop.sql(&format!("{DELETE}; {VOID}"));
    driver.run(&["run"]).exits(0);
    assert_eq!(db.run(marked), "7");
    driver.run(&["run", "--full"]).exits(0);
    assert_eq!(
        [db.run(marked), counts(&mut db, "orders lines taxes"), last_run(&mut db, "deleted")],
        ["1 2 7", "25|50|50", "2"]
    );
    shop.sql(&VOID.replace("void", "paid"));
    driver.run(&["run"]).exits(0);
    assert_eq!(db.run(marked), "1 2");
}
