//! Corrections that name one row of a case.

use super::*;

fn correct_lot(db: &mut Database, lot: &str, text: &str, day: &str) -> String {
    db.run(&format!(
        r#"SELECT concat_ws(' ', state, relabelled, note) FROM intake.apply_correction('j', '{{c,1}}', '{text}', '2026-{day}', '{{"lot": "{lot}"}}')"#
    ))
}

#[test]
fn one_lot_of_many_is_hidden_and_stays_so_whatever_befalls_its_case() {
    let mut db = tracked("{}");
    db.run("INSERT INTO lots (no, lot, due) SELECT 1, generate_series(3, 19), '2026-03-10'");
    assert_eq!(correct_lot(&mut db, "03", "Lot 3 withdrawn", "03-01"), "active 1");
    assert_eq!(correct_lot(&mut db, "3", "Lot 3 withdrawn", "03-01"), "active 0 already applied");
    let hidden =
        "SELECT string_agg(lot || status, ' ' ORDER BY lot) FROM lots WHERE no = 1 AND lot < 5 AND status <> '진행'";
    assert_eq!([page(&mut db, &[(1, 3, "03-10", "진행")]), db.run(hidden)], ["0|0|1", "2유찰 3취하"]);
    assert_eq!(
        db.run("SELECT case_row, state, detail FROM intake.hidden_cases"),
        r#"{"lot": "3"}|withdrawn|Lot 3 withdrawn"#
    );
    vanish(&mut db, 1);
    assert_eq!(db.run(hidden), "1소멸 2소멸 3취하 4소멸");
    observe(&mut db, 1, "present");
    assert_eq!(db.run(hidden), "3취하");
    assert_eq!(db.run("SELECT relabelled FROM intake.restore_case('j', '{c,1}'); TABLE intake.hidden_cases"), "1");
    assert_eq!([correct_lot(&mut db, "3", "3번 물건 취하", "03-01"), db.run(hidden)], ["active 0 outdated", ""]);
}

#[test]
fn a_later_date_announces_the_row_again() {
    let mut db = tracked("{}");
    db.run(r#"SELECT intake.define_job('j', 'lots', settings => '{"emit_changes": "lots"}')"#);
    assert_eq!([correct_lot(&mut db, "2", "변경", "03-01"), case(&mut db, 1)], ["active 1", "active 진행 변경"]);
    assert_eq!(correct_lot(&mut db, "2", "취하", "02-28"), "active 0 outdated");
    page(&mut db, &[(1, 1, "04-10", "진행")]);
    assert_eq!(case(&mut db, 1), "active 진행 변경");
    let run = start(&mut db);
    let token = claim(&mut db, run);
    apply(&mut db, &token, r#"[{"court": "c", "no": 1, "lot": 2, "due": "2026-04-01"}]"#, ", last => true");
    assert_eq!(case(&mut db, 1), "active 진행 진행");
    assert_eq!(
        db.run(
            "SELECT payload ->> 'to_state' FROM intake._event WHERE payload ->> 'change' = 'row_transition' ORDER BY id"
        ),
        "postponed\nactive"
    );
}

#[test]
fn the_last_row_takes_its_case_with_it_until_there_is_another() {
    let mut db = tracked("{}");
    correct_lot(&mut db, "1", "취하", "03-01");
    assert_eq!([correct_lot(&mut db, "2", "연기", "03-02"), case(&mut db, 1)], ["postponed 1", "postponed 취하 변경"]);
    page(&mut db, &[(1, 3, "03-10", "진행")]);
    assert_eq!(case(&mut db, 1), "active 취하 변경 진행");
    correct_lot(&mut db, "3", "취하", "03-03");
    assert_eq!([observe(&mut db, 1, "present"), case(&mut db, 1)], ["active", "active 진행 진행 진행"]);
}

#[test]
fn under_absent_the_last_row_waits_for_an_absence() {
    let mut db = tracked(r#"{"corrections_hide": "absent"}"#);
    assert_eq!(
        [correct_lot(&mut db, "1", "취하", "03-01"), correct_lot(&mut db, "2", "연기", "03-01")],
        ["active 1", "active 0 pending"]
    );
    assert_eq!([observe(&mut db, 1, "absent"), case(&mut db, 1)], ["postponed", "postponed 취하 변경"]);
}

#[test]
fn a_row_that_is_not_there_hides_nothing() {
    let mut db = tracked("{}");
    for lot in ["7", "1, 2", ""] {
        assert_eq!(correct_lot(&mut db, lot, "취하", "03-01"), "active 0 unknown row");
    }
    db.run("UPDATE lots SET status = '매각' WHERE lot = 2");
    assert_eq!(
        [correct_lot(&mut db, "2", "취하", "03-01"), correct_lot(&mut db, "1", "물건 면적 변경", "03-01")],
        ["active 0 sold", "active 0 unmatched"]
    );
    for (row, code, words) in [
        (r#"{"lott": 1}"#, "42703", "lott"),
        ("{}", "22023", "case_row"),
        ("[1]", "22023", "case_row"),
        (r#"{"lot": null}"#, "22023", "case_row"),
    ] {
        db.refuses(
            &format!("SELECT intake.apply_correction('j', '{{c,1}}', '취하', '2026-03-01', '{row}')"),
            code,
            words,
        );
    }
    assert_eq!(case(&mut db, 1), "active 진행 매각");
}

#[test]
fn a_rows_value_stays_text_and_its_column_may_go() {
    let mut db = tracked("{}");
    db.run(r"UPDATE lots SET note = E'it''s 100%s \\ $1' WHERE lot = 2");
    db.run("SELECT intake.apply_correction('j', '{c,1}', '취하', '2026-03-01', jsonb_build_object('note', note)) FROM lots WHERE lot = 2");
    vanish(&mut db, 1);
    assert_eq!(case(&mut db, 1), "vanished 소멸 취하");
    db.run("ALTER TABLE lots DROP COLUMN note");
    assert_eq!([observe(&mut db, 1, "present"), case(&mut db, 1)], ["active", "active 진행 진행"]);
}
