//! When a correction takes effect, and how it is undone.

use super::*;

const ON_ABSENCE: &str = r#"{"corrections_hide": "absent"}"#;
const EFFECTS: &str = "SELECT string_agg(effect, ', ' ORDER BY case_key, published_on) FROM intake.corrections";

fn restore(db: &mut Database, no: usize) -> String {
    db.run(&format!(
        "SELECT concat_ws(' ', state, note) FROM intake.restore_case('j', '{{c,{no}}}', 'the court says so')"
    ))
}

#[test]
fn under_absent_a_correction_only_says_why_a_case_has_gone() {
    let mut db = tracked(ON_ABSENCE);
    assert_eq!(
        [correct(&mut db, 1, "경매 취하", "03-01"), observe(&mut db, 1, "present")],
        ["active pending", "active"]
    );
    assert_eq!(
        [correct(&mut db, 1, "경매 취하", "03-01"), case(&mut db, 1)],
        ["active already applied", "active 진행 유찰"]
    );
    assert_eq!(db.run("SELECT pending FROM intake.cases ORDER BY case_key"), "withdrawn\n");
    assert_eq!([observe(&mut db, 1, "absent"), case(&mut db, 1)], ["withdrawn", "withdrawn 취하 취하"]);
    assert_eq!(db.run("SELECT evidence, detail FROM intake.hidden_cases"), "correction|경매 취하");

    vanish(&mut db, 2);
    assert_eq!([correct(&mut db, 2, "기일취소", "03-01"), db.run(EFFECTS)], ["postponed", "withdrawn, postponed"]);
}

#[test]
fn an_announcement_overrules_a_pending_correction_and_the_setting_may_change() {
    let mut db = tracked(ON_ABSENCE);
    correct(&mut db, 1, "변경", "03-01");
    correct(&mut db, 2, "취하", "03-01");
    page(&mut db, &[(1, 1, "04-10", "진행")]);
    assert_eq!([observe(&mut db, 1, "absent"), db.run(EFFECTS)], ["suspected", "overruled, pending"]);
    assert_eq!(correct(&mut db, 1, "변경", "03-01"), "suspected already applied");
    db.run(&track("{}"));
    assert_eq!([correct(&mut db, 2, "취하", "03-01"), db.run(EFFECTS)], ["withdrawn", "overruled, withdrawn"]);
    db.refuses(&track(r#"{"corrections_hide": "absnet"}"#), "22023", "corrections_hide");
}

#[test]
fn pending_corrections_do_not_carry_an_implausible_absence_past_the_hold() {
    let mut db =
        tracked(r#"{"corrections_hide": "absent", "absent_minimum": 3, "absent_percent": 10, "confirm_after": 0}"#);
    db.run("INSERT INTO lots (no, lot) SELECT generate_series(3, 8), 1; SELECT intake.rescan_cases('j')");
    let mut results = Vec::new();
    for no in 1..=5 {
        correct(&mut db, no, "취하", "03-01");
        observe(&mut db, no, "absent");
        results.push(observe(&mut db, no, "absent"));
    }
    assert_eq!(results, ["withdrawn", "withdrawn", "withdrawn", "suspected held", "suspected held"]);
    assert_eq!((db.number("SELECT intake.release_cases('j')"), case(&mut db, 5)), (2, "withdrawn 취하".into()));
}

#[test]
fn present_shows_any_hidden_case_again_and_it_stays() {
    let mut db = tracked(r#"{"retire_after": "1 day"}"#);
    correct(&mut db, 1, "취하", "03-01");
    assert_eq!([observe(&mut db, 1, "present"), case(&mut db, 1)], ["active", "active 진행 진행"]);
    assert_eq!(page(&mut db, &[(1, 2, "03-10", "유찰")]), "0|1|0");
    assert_eq!(
        [correct(&mut db, 1, "취하", "03-01"), case(&mut db, 1)],
        ["active already applied", "active 진행 유찰"]
    );

    db.advance_clock("20 days");
    page(&mut db, &[]);
    assert_eq!(db.number("SELECT intake.retire_overdue('j')"), 2);
    assert_eq!([observe(&mut db, 2, "present"), db.run("SELECT intake.retire_overdue('j')")], ["active", "0"]);
}

#[test]
fn a_restored_case_is_hidden_only_by_new_evidence() {
    let mut db = tracked("{}");
    correct(&mut db, 1, "취하", "03-01");
    db.advance_clock("5 days");
    assert_eq!([restore(&mut db, 1), case(&mut db, 1)], ["active", "active 진행 진행"]);
    assert_eq!(
        db.run("SELECT evidence, detail FROM intake.case_events ORDER BY id DESC LIMIT 1"),
        "restored|the court says so"
    );
    db.run("SELECT intake.prune('0'); SELECT intake.rescan_cases('j')");
    assert_eq!(correct(&mut db, 1, "취하", "03-01"), "active already applied");
    assert_eq!(correct(&mut db, 1, "경매 취하", "03-04"), "active outdated");
    assert_eq!(correct(&mut db, 1, "경매 취하", "03-07"), "withdrawn");

    vanish(&mut db, 2);
    assert_eq!([restore(&mut db, 2), observe(&mut db, 2, "absent")], ["active", "suspected"]);
    db.run("UPDATE lots SET status = '매각' WHERE no = 2");
    assert_eq!([restore(&mut db, 2), restore(&mut db, 9)], ["active", "unknown case"]);
}

#[test]
fn an_old_correction_says_nothing_of_a_case_that_is_first_seen_as_still_to_come() {
    let mut db = tracked("{}");
    page(&mut db, &[(3, 1, "03-11", "진행"), (4, 1, "02-01", "진행"), (5, 1, "03-11", "진행")]);
    let results = [(3, "01-15"), (4, "01-15"), (5, "02-25")].map(|(no, day)| correct(&mut db, no, "변경", day));
    assert_eq!(results, ["active outdated", "postponed", "postponed"]);
}

#[test]
fn each_change_of_label_owes_the_follow_ups() {
    let mut db = tracked(r#"{"retire_after": "1 day"}"#);
    db.run(
        r#"SELECT intake.define_job('j', 'lots', settings => '{"followup": true}'),
            intake.define_job('totals', NULL, settings => '{"followup": true, "follows": ["j"]}')"#,
    );
    let settle = |db: &mut Database| {
        let owed = db.run("SELECT string_agg(job, ' ' ORDER BY job) FROM intake.backlog WHERE followup_owed");
        db.run("UPDATE intake._job SET followup_mark = intake._followup_mark(id)");
        owed
    };
    settle(&mut db);
    correct(&mut db, 1, "면적 정정", "03-01");
    observe(&mut db, 1, "absent");
    assert_eq!(settle(&mut db), "");
    vanish(&mut db, 1);
    assert_eq!(settle(&mut db), "j totals");
    restore(&mut db, 1);
    assert_eq!(settle(&mut db), "j totals");
    db.run(r#"SELECT intake.apply_correction('j', '{c,1}', '취하', '2026-03-02', '{"lot": 2}')"#);
    assert_eq!(settle(&mut db), "j totals");
    db.advance_clock("20 days");
    page(&mut db, &[]);
    settle(&mut db);
    assert_eq!([db.run("SELECT intake.retire_overdue('j')"), settle(&mut db)], ["2", "j totals"]);
}

#[test]
fn a_correction_waits_for_an_absence_wherever_a_job_asks_about_the_cases() {
    let asking = r#"SELECT intake.define_job('details', NULL, settings => '{"each_case": "j"}')"#;
    for (settings, effect) in [("{}", "active pending"), (r#"{"corrections_hide": "any"}"#, "withdrawn")] {
        let mut db = tracked(settings);
        crate::jobs::access::with_level(&mut db, "stranger", "operator").1.run(&asking.replace("details", "foreign"));
        assert_eq!(correct(&mut db, 2, "cancelled", "03-01"), "withdrawn");
        db.run(asking);
        assert_eq!(correct(&mut db, 1, "cancelled", "03-01"), effect);
    }
}

/// A run of a job that corrects the cases of `j`, its token, and corrections that withdraw both cases.
fn correcting(db: &mut Database) -> (i64, String, String) {
    db.run(
        r#"CREATE TABLE notices (id int PRIMARY KEY);
        SELECT intake.define_job('notices', 'notices', settings => '{"corrects": "j", "pause_max": 0}')"#,
    );
    let run = db.number("SELECT intake.start_run('notices')");
    let withdrawal =
        |no| serde_json::json!({"case_key": ["c", no], "correction": "취하", "published_on": "2026-03-01"});
    (run, claim(db, run), format!("corrections => '[{}, {}]'", withdrawal(1), withdrawal(2)))
}

#[test]
fn corrections_commit_with_their_page_or_not_at_all() {
    let mut db = tracked("{}");
    let (run, token, corrections) = correcting(&mut db);
    let page = |records: &str, more: &str| format!("SELECT intake.apply_page('{token}', '{records}', {more})");
    db.refuses(&page(r#"[{"id": "bad"}]"#, &corrections), "22P02", "bad");
    db.refuses(&page(r#"[{"id": 1}]"#, &corrections.replace("published_on", "date")), "22023", "published_on");
    db.refuses(&page(r#"[{"id": 1}]"#, &corrections.replace("03-01", "13-01")), "22008", "2026-13-01");
    assert_eq!([case(&mut db, 1), db.run("TABLE notices")], ["active 진행 유찰", ""]);
    apply(&mut db, &token, r#"[{"id": 1}]"#, &format!(", last => true, {corrections}"));
    assert_eq!(
        [case(&mut db, 1), case(&mut db, 2), finish(&mut db, run)],
        ["withdrawn 취하 취하", "withdrawn 취하", "completed"]
    );
    assert_eq!(db.run("SELECT count(DISTINCT xmin::text) FROM (SELECT xmin FROM lots) l"), "1");

    let run = start(&mut db);
    let token = claim(&mut db, run);
    db.refuses(&format!("SELECT intake.apply_page('{token}', '[]', {corrections})"), "55000", "corrects no job");
}

#[test]
fn a_page_in_parts_begins_with_its_corrections_and_loses_no_record_to_them() {
    let mut db = tracked("{}");
    let (run, mut token, corrections) = correcting(&mut db);
    let state = "SELECT (SELECT count(*) FROM intake.hidden_cases), (SELECT count(*) FROM notices)";
    for (from, next, expected) in [(0, "1", "1|0"), (1, "3", "2|1"), (3, "", "2|2")] {
        let part = format!("last => true, from_record => {from}, part_size => 1, {corrections}");
        let row = db.run(&format!(
            r#"SELECT token, next_record FROM intake.apply_page('{token}', '[{{"id": 1}}, {{"id": 2}}]', {part})"#
        ));
        let (next_token, next_record) = row.split_once('|').unwrap();
        assert_eq!([next_record, &db.run(state)], [next, expected]);
        token = next_token.into();
    }
    assert_eq!(finish(&mut db, run), "completed");
}
