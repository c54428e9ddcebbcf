//! Jobs side by side, and those that wait for others.

use super::*;

const CHAIN: &str = "CREATE TABLE t (id int PRIMARY KEY, v text); CREATE VIEW ids AS SELECT id FROM t;
    CREATE TABLE details (id int PRIMARY KEY, v text); CREATE TABLE notes (id int PRIMARY KEY REFERENCES details, v text);
    CREATE TABLE alone (LIKE t INCLUDING ALL)";

#[test]
fn jobs_wait_for_those_that_fill_their_partitions_and_parents() {
    for command in [&["run"][..], &["run", "--jobs", "4"], &["serve"]] {
        let (mut db, shop) = (Database::new(CHAIN), Shop::new());
        let jobs = [
            shop.job("notes", "notes", "notes/1", ""),
            shop.job("details", "details", "details/{partition}", "partitions = { from = 'ids', key = 'id' }"),
            shop.job("alone", "alone", "2", ""),
            shop.job("t", "t", "list/1", ""),
        ];
        shop.set(1, "hang");
        let running = Driver::new(&db, &jobs.concat()).start(command);
        db.until("SELECT count(*) FROM alone", "1");
        shop.set(1, "a");
        await_runs(&mut db, 4);
        assert_eq!(
            db.run("SELECT string_agg(job, ' ' ORDER BY id) FROM intake.runs WHERE job <> 'alone'"),
            "t details notes"
        );
        assert_eq!(db.run("SELECT id FROM notes"), "1");
        if command == ["serve"] {
            end(running)
        } else {
            running.finish().exits(0)
        };
    }
}

#[test]
fn so_many_run_at_once_over_a_bounded_number_of_connections() {
    for (command, most_sessions) in [(&["run", "--jobs", "3"][..], 6), (&["serve"], 9)] {
        let (mut db, shop) = (Database::new(items::TABLE), Shop::new());
        let jobs = String::from_iter((0..20).map(|id| shop.job(&format!("j{id}"), "t", &id.to_string(), "")));
        (0..20).for_each(|id| shop.set(id, "hang"));
        let running = Driver::new(&db, &format!("serve.jobs = 3\n{jobs}")).start(command);
        for id in 0..20 {
            eventually("three are asking", || shop.site.requests().len() == 20.min(id + 3));
            assert!(db.number(&format!("SELECT count(*) {SESSIONS}")) <= most_sessions);
            shop.set(id, "a");
        }
        await_runs(&mut db, 20);
        if command == ["serve"] {
            end(running)
        } else {
            running.finish().exits(0)
        };
    }
}

#[test]
fn jobs_whose_tables_refer_to_each_other_go_in_the_files_order() {
    let schema =
        "CREATE TABLE t (id int PRIMARY KEY, v text, u int); CREATE TABLE u (id int PRIMARY KEY REFERENCES t, v text);
        ALTER TABLE t ADD FOREIGN KEY (u) REFERENCES u";
    let (db, shop) = (Database::new(schema), Shop::new());
    Driver::new(&db, &(shop.job("t", "t", "1", "") + &shop.job("u", "u", "1", "")))
        .run(&["run", "--jobs", "2"])
        .exits(0);
}
