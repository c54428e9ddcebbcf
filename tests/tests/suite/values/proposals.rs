//! A proposal for a file is the table that a careful person would have typed.

use intake_tests::database::Database;
use intake_tests::driver::Driver;

/// The columns and the key of the table that is proposed for the files, and the rows that a run then stores.
fn proposed(files: &[&str]) -> (String, String, i64) {
    let mut db = Database::new("");
    let driver = Driver::new(&db, "[jobs.t]\ntable = 't'\nrequest.file = 'in/*.csv'\nreply.format = 'csv'");
    files.iter().enumerate().for_each(|(place, text)| driver.write(&format!("in/{place}.csv"), text));
    db.run(&driver.run(&["preview", "--sql"]).exits(0).stdout);
    let columns = db.run(
        "SELECT string_agg(attname || ' ' || format_type(atttypid, NULL), ', ' ORDER BY attnum)
         FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 0",
    );
    let key =
        db.run("SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 't'::regclass AND contype = 'p'");
    driver.run(&["run"]).exits(0);
    (columns, key, db.number("SELECT count(*) FROM t"))
}

#[test]
fn columns_have_the_types_that_all_their_values_spell() {
    for (text, columns) in [
        ("Report,Stock,\nPrinted,2026-03-04,\n,,\nid,name,qty\n1,tea,5", "id bigint, name text, qty bigint"),
        ("id,name,qty\n1,tea,5,\n2,rice,8,", "id bigint, name text, qty bigint"),
        ("id,price,zip,phone\n1,4.50,01234,+4930", "id bigint, price numeric, zip text, phone text"),
        ("id,ok,a,b\n1,true,2026/03/04,4 Mar 2026\n2,false,,", "id bigint, ok boolean, a date, b date"),
        ("id;price;day\n1;4,5;25.12.2026\n2;1.200;01.02.2026", "id bigint, price numeric, day date"),
        ("id,country\n1,NO", "id bigint, country text"),
        ("id,code,at\n1,12,2026-03-04T09:00Z\n2,A7,", "id bigint, code text, at timestamp with time zone"),
    ] {
        let (found, key, _) = proposed(&[text]);
        assert_eq!((&*found, &*key), (columns, "PRIMARY KEY (id)"), "{text}");
    }
}

#[test]
fn a_key_holds_for_several_files() {
    let days = [1, 2, 3].map(|day| {
        (1..=3).fold("station_id,day,rain".to_owned(), |text, id| format!("{text}\n{id},2026-03-0{day},0.{day}"))
    });
    let (_, key, rows) = proposed(&days.each_ref().map(String::as_str));
    assert_eq!((&*key, rows), ("PRIMARY KEY (station_id, day)", 9));
}
