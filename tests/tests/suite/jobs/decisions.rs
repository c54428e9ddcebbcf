//! What the database decides for a collector: where a counted list ends, and what to do after an error.

use super::*;

/// Gives pages of those sizes while a token comes back. Says how many it gave, and how the run ended.
fn read_counted(db: &mut Database, sizes: &[usize], total: &str) -> (usize, String) {
    let (run, mut given) = (start(db), 0);
    while let mut token = claim(db, run)
        && !token.is_empty()
    {
        let (mut sizes, mut first) = (sizes.iter().chain([&0]), 1);
        while !token.is_empty() {
            let size = *sizes.next().expect("an empty page ends it");
            let more = format!(", '{first}', total => {total}, at_total => true");
            token = apply(db, &token, &items::records(first..first + size).to_string(), &more);
            (given, first) = (given + 1, first + size);
        }
    }
    (given, finish(db, run))
}

#[test]
fn a_counted_list_ends_at_a_total_that_can_be_believed_and_else_at_an_empty_page() {
    for (total, pages, outcome) in [
        ("25", 3, "completed"),
        ("NULL", 4, "completed"),
        ("0", 4, "completed"),
        // It counts the pages.
        ("3", 4, "completed"),
        ("26", 8, "incomplete"),
    ] {
        let mut db = defined(r#"{"pause_max": 0}"#);
        assert_eq!(read_counted(&mut db, &[10, 10, 5], total), (pages, outcome.into()), "{total}");
        assert_eq!(count(&mut db), 25);
    }
}

#[test]
fn a_failure_of_paging_starts_over_and_another_resumes() {
    for (kind, checkpoint) in [("paging", ""), ("network", "2")] {
        let mut db = defined("{}");
        let run = start(&mut db);
        let token = claim(&mut db, run);
        let token = apply(&mut db, &token, r#"[{"id": 1}]"#, ", '2'");
        db.run(&format!("SELECT intake.record_failure('{token}', '{kind}')"));
        assert_eq!(db.run("SELECT checkpoint FROM intake.partitions"), checkpoint);
    }
}

#[test]
fn a_lock_is_waited_for_ever_longer_and_any_other_error_is_not() {
    let mut db = Database::new("");
    let waits =
        "SELECT string_agg(coalesce(floor(log(2, extract(epoch FROM wait) / 0.15))::text, action), ' ' ORDER BY n)
                 FROM generate_series(1, 7) n, intake.judge_error";
    for sqlstate in ["55P03", "40001", "40p01"] {
        assert_eq!(db.run(&format!("{waits}('{sqlstate}', n)")), "0 1 2 3 4 5 skip");
    }
    for sqlstate in ["23505", "57014"] {
        assert_eq!(db.run(&format!("SELECT * FROM intake.judge_error('{sqlstate}')")), "skip||");
    }
    db.refuses("SELECT intake.judge_error('lock')", "22023", "sqlstate");
    db.refuses("SELECT intake.judge_error('55P03', 0)", "22023", "attempt");
}

#[test]
fn a_collector_that_only_follows_the_answers_gets_a_page_past_a_limit() {
    for (most, outcome) in [(7, "100|completed"), (0, "0|incomplete")] {
        let mut db = defined(r#"{"pause_max": 0}"#);
        db.run(&format!(
            "CREATE FUNCTION limited() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                IF (SELECT count(*) FROM fresh) > {most} THEN RAISE configuration_limit_exceeded; END IF;
                RETURN NULL; END $$;
             CREATE TRIGGER limited AFTER INSERT ON t REFERENCING NEW TABLE AS fresh EXECUTE FUNCTION limited()"
        ));
        let run = start(&mut db);
        let (mut token, mut from, records) = (claim(&mut db, run), "0".to_owned(), items::records(1..=100));
        while !from.is_empty() {
            let call = format!("intake.apply_page('{token}', '{records}', last => true, from_record => {from})");
            match db.attempt(&format!("SELECT token, next_record FROM {call}")) {
                Ok(row) => {
                    (token, from) = row.split_once('|').map(|(token, from)| (token.into(), from.into())).unwrap()
                }
                Err(error)
                    if db.run(&format!("SELECT action FROM intake.judge_error('{}')", error.code().code()))
                        == "wait" => {}
                Err(_) => break,
            }
        }
        assert_eq!(format!("{}|{}", count(&mut db), finish(&mut db, run)), outcome);
    }
}
