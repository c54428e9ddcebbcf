//! Hidden cases that pages still list.

use super::*;

const LISTED: &str = "SELECT string_agg(case_key[2], ' ' ORDER BY case_key) FROM intake.cases WHERE listed";

/// A run of a job that asks case by case, in which the source knows none of the hidden ones. Gives how many it asked.
fn ask_about_hidden(db: &mut Database) -> i64 {
    let run = db.number("SELECT intake.start_run('asks')");
    let asked = db.run(&format!(
        "SELECT count(intake.record_case(c.token, o.case_key, 'absent')) FROM intake.claim_partition({run}) c, intake.owed_cases(c.token) o"
    ));
    finish(db, run);
    asked.parse().unwrap()
}

#[test]
fn a_page_notes_the_vanished_cases_that_it_lists_as_live() {
    for layout in ["", "ALTER TABLE lots ENABLE ROW LEVEL SECURITY; CREATE POLICY open ON lots USING (true)"] {
        let mut db = tracked("{}");
        let (role, mut operator) = crate::jobs::access::with_level(&mut db, "operator", "operator");
        db.run(&format!("{layout}; GRANT ALL ON lots TO {role}; SELECT intake.transfer_job('j', '{role}')"));
        page(&mut operator, &[(3, 1, "03-10", "진행")]);
        correct(&mut db, 3, "취하", "03-01");
        vanish(&mut db, 1);
        vanish(&mut db, 2);
        let listing = [(1, 1, "03-10", "진행"), (2, 1, "03-10", "소멸"), (3, 1, "03-10", "진행")];
        assert_eq!([page(&mut operator, &listing), db.run(LISTED)], ["0|0|3", "1"]);
        let versions = "SELECT string_agg(xmin::text, ' ' ORDER BY key) FROM intake._case";
        let before = db.run(versions);
        page(&mut operator, &listing);
        assert_eq!(db.run(versions), before);
        assert_eq!([observe(&mut db, 1, "absent"), db.run(LISTED)], ["vanished", ""]);
    }
}

#[test]
fn one_that_stays_absent_is_asked_about_at_growing_intervals_and_only_while_it_is_listed() {
    let mut db = tracked(r#"{"retire_after": "never"}"#);
    db.run(
        r#"DELETE FROM lots WHERE no = 2; SELECT intake.rescan_cases('j');
        SELECT intake.define_job('asks', NULL, settings => '{"each_case": "j", "pause_max": 0}')"#,
    );
    vanish(&mut db, 1);
    let mut days = Vec::new();
    for day in 1..=45 {
        db.advance_clock("1 day");
        page(&mut db, if day < 36 { &[(1, 1, "03-10", "진행")] } else { &[] });
        days.extend((ask_about_hidden(&mut db) > 0).then_some(day));
    }
    let gaps: Vec<_> = days.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(days.starts_with(&[1, 2, 3, 4]) && gaps.is_sorted() && (5..=7).contains(gaps.last().unwrap()), "{days:?}");
    assert!(days.iter().filter(|&&day| day >= 36).count() <= 1, "{days:?}");
}
