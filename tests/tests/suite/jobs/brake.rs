use super::*;

fn filled(replace: &str, rows: usize) -> Database {
    let mut db = defined(&format!(r#"{{"replace": {replace}, "followup": true}}"#));
    db.run(&format!("INSERT INTO t SELECT generate_series(0, {rows} - 1)"));
    db
}

#[test]
fn the_brake_holds_what_is_past_a_share_or_a_count() {
    for (replace, rows, listed, is_held) in [
        ("true", 200, 100, false),
        ("true", 200, 99, true),
        ("true", 99, 0, false),
        (r#"{"at_most": "10%"}"#, 500, 401, false),
        (r#"{"at_most": "10%"}"#, 500, 400, true),
        (r#"{"at_most": 3}"#, 10, 7, false),
        (r#"{"at_most": 3}"#, 10, 6, true),
        ("[]", 200, 100, false),
        ("[]", 200, 99, true),
        (r#"{"at_most": "100%"}"#, 200, 0, false),
    ] {
        let mut db = filled(replace, rows);
        let (outcome, left) = if is_held { ("incomplete", rows) } else { ("completed", listed) };
        assert_eq!(
            (&*read_page(&mut db, items::records(0..listed), ""), count(&mut db)),
            (outcome, left as i64),
            "{replace} {listed}"
        );
    }
}

#[test]
fn held_rows_show_everywhere_and_go_after_a_release() {
    let (site, ids) = items::shifting(0..20, |_, _| None);
    let (mut db, driver) = collector(&site, "replace = true\nafter = 'SELECT 1'\nsettings.refresh_every = '1 day'");
    db.run("INSERT INTO t SELECT generate_series(0, 299)");
    for _ in 0..2 {
        driver
            .run(&["run"])
            .exits(1)
            .says("280 of 300 rows of public.t were not listed, and are held: at_most is 50%")
            .says("not reached");
    }
    assert!(alerts(&mut db).starts_with("problem|280 of 300 rows of t were not listed, and are held"));
    driver.run(&["status", "--check"]).exits(1).says("HELD DELETIONS").says("release_deletions");
    driver.run(&["report"]).exits(0).says("Held deletions").says(">280<");
    assert!(db.run("SELECT intake.metrics()").contains("intake_deletions_held{job_name=\"t\"} 280"));

    db.refuses("SELECT intake.release_deletions('t', 'nowhere')", "42704", "no partition");
    assert_eq!(db.run("SELECT intake.release_deletions('t', 'default')"), "280");
    driver.run(&["status", "--check"]).exits(0).says("the next whole pass will delete them");
    ids.lock().unwrap().pop();
    driver.run(&["run"]).exits(0).says("281 deleted").says("follow-up: done");
    driver.run(&["status", "--check"]).exits(0).says("LAST DELETED").says("281");
    driver.run(&["report"]).exits(0).says("Deleted").says(">281<");
    assert!(db.run("SELECT intake.metrics()").contains("intake_last_run_deleted{job_name=\"t\"} 281"));
    assert_eq!((alerts(&mut db), db.run("SELECT intake.release_deletions('t')")), (String::new(), "0".into()));
}

#[test]
fn a_release_covers_no_more_than_was_held_and_a_source_that_recovers_needs_none() {
    let mut db = filled("true", 1000);
    assert_eq!(read_page(&mut db, items::records(0..400), ""), "incomplete");
    db.run("SELECT intake.release_deletions('j')");
    assert_eq!(read_page(&mut db, "[]", ""), "incomplete");
    assert_eq!(db.run("SELECT unlisted, in_scope, released FROM intake.held_deletions"), "1000|1000|f");
    assert_eq!(read_page(&mut db, items::records(0..990), ""), "completed");
    assert_eq!((count(&mut db), alerts(&mut db)), (990, String::new()));
}

#[test]
fn one_table_that_is_held_keeps_the_others_whole() {
    let mut db = filled("true", 10);
    db.run(
        r#"CREATE TABLE notes (id int PRIMARY KEY); INSERT INTO notes VALUES (1);
        SELECT intake.define_also('j', 'notes', 'notes', settings => '{"replace": {"at_most": 0}}')"#,
    );
    assert_eq!(read_page(&mut db, items::records(0..5), r#", also => '{"notes": []}'"#), "incomplete");
    assert_eq!((count(&mut db), db.run("SELECT target FROM intake.held_deletions")), (10, "notes".into()));
}
