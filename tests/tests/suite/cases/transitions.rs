use super::*;

#[test]
fn a_case_vanishes_on_two_absences_in_a_row_and_comes_back_when_it_answers() {
    let mut db = tracked("{}");
    assert_eq!([observe(&mut db, 1, "absent"), case(&mut db, 1)], ["suspected", "suspected 진행 유찰"]);
    db.advance_clock("179 minutes");
    assert_eq!([observe(&mut db, 1, "absent"), observe(&mut db, 1, "present")], ["suspected too soon", "active"]);
    db.advance_clock("1 day");
    assert_eq!(observe(&mut db, 1, "absent"), "suspected");
    db.advance_clock("3 hours");
    assert_eq!(
        [observe(&mut db, 1, "absent"), case(&mut db, 1), case(&mut db, 2)],
        ["vanished", "vanished 소멸 소멸", "active 진행"]
    );
    assert_eq!(
        db.run("SELECT count(*), intake.listed_labels('j') FROM lots WHERE status = ANY (intake.listed_labels('j'))"),
        "1|{진행,유찰}"
    );
    assert_eq!([observe(&mut db, 1, "present"), case(&mut db, 1)], ["active", "active 진행 진행"]);
    let events = "SELECT string_agg(evidence || '>' || to_state, ' ' ORDER BY id) FROM intake.case_events";
    assert_eq!(db.run(events), "absent>suspected present>active absent>suspected absent>vanished present>active");
}

#[test]
fn bad_evidence_is_refused_and_an_unknown_case_is_an_answer() {
    let mut db = tracked("{}");
    db.refuses("SELECT intake.observe_case('j', '{c,1}', '500')", "22023", "not evidence");
    db.refuses("SELECT intake.observe_case('j', '{1}', 'absent')", "22023", "court, no");
    db.refuses("SELECT intake.apply_correction('j', '{c,1}', '취하', NULL)", "22023", "its date");
    assert_eq!(observe(&mut db, 99, "absent"), "unknown case");
    assert_eq!(db.run("SELECT case_key, state FROM intake.observe_case('j', '{c,001}', 'absent')"), "{c,1}|suspected");
    for (arguments, code, words) in [
        (r#"'status', 'due', '{"active": "a"}'"#, "22023", "active and vanished"),
        (r#"'status', 'due', '{"active": "a", "vanished": "v", "withdrawen": "w"}'"#, "22023", "withdrawn"),
        (r#"'status', 'due', '{"active": "a", "vanished": "v", "sold": "v"}'"#, "22023", "sold label"),
        (r#"'state', 'due', '{"active": "a", "vanished": "v"}'"#, "42703", "\"state\""),
        (r#"'status', 'note', '{"active": "a", "vanished": "v"}'"#, "42804", "not a date"),
        (
            r#"'status', 'due', '{"active": "a", "vanished": "v"}', '{"withdrawn_pattern": "("}'"#,
            "2201B",
            "regular expression",
        ),
    ] {
        db.refuses(&format!("SELECT intake.track_cases('j', '{{court,no}}', {arguments})"), code, words);
    }
    assert_eq!(case(&mut db, 1), "suspected 진행 유찰");
}

#[test]
fn tracking_covers_rows_that_are_there_or_that_others_write() {
    let mut db = tracked("{}");
    db.run("SELECT intake.untrack_cases('j'); INSERT INTO lots (no, lot, status) VALUES (3, 1, '매각'), (4, 1, '취하'), (5, 1, '매각'), (5, 2, NULL)");
    db.run(&track("{}"));
    let states = "SELECT string_agg(state, ' ' ORDER BY case_key) FROM intake.cases";
    assert_eq!(db.run(states), "active active sold withdrawn active");
    db.run("INSERT INTO lots (no, lot) VALUES (6, 1), (7, 1); DELETE FROM lots WHERE no = 1; UPDATE lots SET status = '매각' WHERE no = 2");
    assert_eq!([observe(&mut db, 6, "absent"), observe(&mut db, 2, "absent")], ["suspected", "sold sold"]);
    db.run("SELECT intake.rescan_cases('j')");
    assert_eq!(db.run(states), "sold sold withdrawn active suspected active");
    let by_number = format!("SELECT missing_index FROM intake.track_cases('j', '{{no}}', 'status', 'due', '{LABELS}')");
    let index = db.run(&by_number);
    assert_eq!(index, "CREATE INDEX CONCURRENTLY ON public.lots (no);");
    db.run(&index);
    assert_eq!(db.run(&by_number), "");
}

#[test]
fn a_cases_own_correction_withdraws_or_postpones_it() {
    let mut db = tracked("{}");
    assert_eq!(correct(&mut db, 1, "면적 정정", "03-02"), "active unmatched");
    assert_eq!(
        [correct(&mut db, 1, "부동산임차권 기일 취하/취소", "03-02"), case(&mut db, 1)],
        ["withdrawn", "withdrawn 취하 취하"]
    );
    assert_eq!(
        [correct(&mut db, 2, "기일 취소, 변경 후 추후지정", "03-02"), case(&mut db, 2)],
        ["postponed", "postponed 변경"]
    );
    assert_eq!(correct(&mut db, 2, "취하", "03-01"), "postponed outdated");
    assert_eq!(correct(&mut db, 2, "취하", "03-02"), "withdrawn");
    assert_eq!(correct(&mut db, 2, "기일 취소, 변경 후 추후지정", "03-02"), "withdrawn already applied");
    assert_eq!([observe(&mut db, 2, "absent"), correct(&mut db, 9, "취하", "03-02")], ["withdrawn", "unknown case"]);
    assert_eq!(db.run("SELECT correction FROM intake.corrections WHERE effect = 'unmatched'"), "면적 정정");
    assert_eq!(
        db.run("SELECT evidence, detail FROM intake.case_events ORDER BY id LIMIT 1"),
        "correction|부동산임차권 기일 취하/취소"
    );

    db.run(&track(r#"{"postponed_pattern": "정정"}"#));
    assert_eq!([correct(&mut db, 1, "면적 정정", "03-02"), case(&mut db, 1)], ["postponed", "postponed 변경 변경"]);
    assert_eq!(db.run("SELECT count(*) FROM intake.corrections WHERE effect = 'unmatched'"), "0");
}

#[test]
fn a_case_retires_only_when_completed_crawls_brought_no_news() {
    let mut db = tracked(r#"{"retire_after": "10 days"}"#);
    let retire = |db: &mut Database| db.number("SELECT intake.retire_overdue('j')");
    db.run("INSERT INTO lots (no, lot, due, status) SELECT n, 1, '2026-03-10', s FROM (VALUES (3, '매각'), (4, '진행'), (5, '진행'), (6, '진행')) v(n, s)");
    observe(&mut db, 3, "present");
    correct(&mut db, 4, "취하", "03-02");
    correct(&mut db, 5, "변경", "03-18");
    page(&mut db, &[(2, 1, "04-10", "유찰")]);
    db.set_clock("timestamptz '2026-03-25'");
    assert_eq!(retire(&mut db), 0, "no crawl has completed since");
    page(&mut db, &[(1, 1, "03-10", "진행")]);
    let run = start(&mut db);
    let token = claim(&mut db, run);
    db.run(&format!("SELECT intake.record_failure('{token}', 'http'), intake.finish_run({run})"));
    assert_eq!(retire(&mut db), 0, "the latest crawl failed");
    page(&mut db, &[]);
    assert_eq!([retire(&mut db), retire(&mut db)], [2, 0]);
    let cases: Vec<_> = (1..=6).map(|no| case(&mut db, no)).collect();
    assert_eq!(
        cases,
        ["retired 소멸 소멸", "active 유찰", "sold 매각", "withdrawn 취하", "postponed 변경", "retired 소멸"]
    );
    db.advance_clock("4 days");
    page(&mut db, &[]);
    assert_eq!((retire(&mut db), case(&mut db, 5)), (1, "retired 소멸".into()));
}

#[test]
fn an_implausible_share_of_absences_is_held_until_released() {
    let mut db = tracked(r#"{"absent_minimum": 5, "absent_percent": 30, "confirm_after": 0}"#);
    db.run("INSERT INTO lots (court, no, lot) SELECT c, n, 1 FROM unnest('{c,d}'::text[]) c, generate_series(3, 20) n; SELECT intake.rescan_cases('j')");
    let results: Vec<_> =
        (1..=8).map(|no| [observe(&mut db, no, "absent"), observe(&mut db, no, "absent")][1].clone()).collect();
    assert_eq!(results, [&["vanished"; 6][..], &["suspected held"; 2]].concat());
    assert_eq!(db.run("SELECT state FROM intake.observe_case('j', '{d,3}', 'absent'); SELECT state FROM intake.observe_case('j', '{d,3}', 'absent')"), "suspected\nvanished");
    assert_eq!(
        [case(&mut db, 7), observe(&mut db, 8, "present"), observe(&mut db, 9, "absent")],
        ["suspected 진행", "active", "suspected"]
    );
    assert_eq!(db.run("SELECT case_key FROM intake.cases WHERE held"), "{c,7}");
    assert_eq!(db.run("SELECT intake.release_cases('j', 'd'), intake.release_cases('j', 'c')"), "0|1");
    assert_eq!(
        [case(&mut db, 7), case(&mut db, 9), observe(&mut db, 9, "absent")],
        ["vanished 소멸", "suspected 진행", "vanished"]
    );
}

#[test]
fn labels_are_written_as_the_caller_under_its_search_path_and_give_way_to_locks() {
    let mut db = tracked(r#"{"confirm_after": 0}"#);
    db.run(&format!(
        "CREATE TABLE log (who text); {}",
        crate::before_insert("lots", "INSERT INTO log VALUES (current_user)").replace("BEFORE INSERT", "BEFORE UPDATE")
    ));
    let (role, mut operator) = crate::jobs::access::with_level(&mut db, "operator", "operator");
    operator.refuses("SELECT intake.observe_case('j', '{c,1}', 'absent')", "42501", "belongs to role");
    db.run(&format!(
        "SELECT intake.transfer_job('j', '{role}'); GRANT SELECT ON lots TO {role}; GRANT INSERT ON log TO {role}"
    ));
    operator.run(&track("{\"confirm_after\": \"0s\"}"));
    observe(&mut operator, 1, "absent");
    operator.refuses("SELECT intake.observe_case('j', '{c,1}', 'absent')", "42501", "table lots");
    db.run(&format!("GRANT UPDATE ON lots TO {role}"));
    db.run("BEGIN; SELECT FROM lots WHERE lot = 2 FOR UPDATE");
    operator.refuses("SELECT intake.observe_case('j', '{c,1}', 'absent')", "55P03", "lock");
    db.run("COMMIT");
    assert_eq!((observe(&mut operator, 1, "absent"), db.run("TABLE log")), ("vanished".into(), role));
    assert_eq!(correct(&mut operator, 2, "취하", "03-02"), "withdrawn");
    assert_eq!(page(&mut operator, &[(2, 1, "03-20", "유찰")]), "0|1|0");
    operator.run("SELECT intake.retire_overdue('j'), intake.release_cases('j'), intake.rescan_cases('j'), intake.preview_case('j')");
}
