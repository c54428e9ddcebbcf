//! A target that is rewritten, altered or truncated.

use super::*;

#[test]
fn the_newest_file_keeps_its_row_when_the_table_is_rewritten_or_gains_a_column() {
    let mut db = Database::new(items::TABLE);
    let driver = Driver::new(&db, "[jobs.t]\ntable = 't'\nrequest.file = '*.csv'\nreply.format = 'csv'");
    for day in 1..4 {
        driver.write(&format!("2026-10-0{day}.csv"), format!("id,v,w\n1,day {day},{day}\n"));
        driver.run(&["run"]).exits(0);
    }
    for change in ["VACUUM FULL t", "ALTER TABLE t ADD COLUMN w int", "TRUNCATE t"] {
        db.run(change);
        driver.run(&["run"]).exits(0);
        assert_eq!(db.run("SELECT v FROM t"), "day 3", "{change}");
    }
}

#[test]
fn a_file_is_loaded_again_into_a_partitioned_table_that_was_truncated() {
    let mut db = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id); CREATE TABLE rest PARTITION OF t DEFAULT",
    );
    let driver =
        Driver::new(&db, "[jobs.t]\ntable = 't'\nrequest.file = 'a.csv'\nreply.format = 'csv'\nreplace = true");
    driver.write("a.csv", "id,v\n1,a\n2,b\n");
    for change in ["", "TRUNCATE t", "TRUNCATE rest"] {
        db.run(change);
        driver.run(&["run"]).exits(0).says("2 inserted");
    }
}

#[test]
fn a_past_window_is_not_final_with_half_of_its_rows() {
    let mut db = Database::new(items::TABLE);
    let operator = std::sync::Mutex::new(Some(db.connect()));
    let site = Site::new(move |request| {
        if let Some(mut operator) = operator.lock().unwrap().take_if(|_| request.number("page") == 3) {
            operator.until("SELECT count(*) FROM t", "20");
            operator.run("TRUNCATE t");
        }
        items::page(request, 40)
    });
    Driver::new(&db, &items::job("t", &site, crate::jobs::PAST_WINDOW)).run(&["run"]).exits(0);
    assert_eq!(db.run("SELECT state, (SELECT count(*) FROM t) FROM intake.partitions"), "final|40");
}
