use super::*;

const VERSIONS: &str = "SELECT xmin, xmax, ctid FROM lots ORDER BY no, lot; SELECT count(*) FROM intake.case_events";

#[test]
fn a_stale_listing_does_not_flip_a_hidden_case_and_replays_as_a_no_op() {
    let mut db = tracked("{}");
    vanish(&mut db, 1);
    let before = db.run(VERSIONS);
    assert_eq!(page(&mut db, &[(1, 1, "03-10", "진행"), (1, 2, "03-10", "유찰")]), "0|0|2");
    assert_eq!(db.run(VERSIONS), before);
    assert_eq!(page(&mut db, &[(1, 1, "03-03", "진행"), (1, 3, "03-10", "진행")]), "1|1|0");
    assert_eq!(page(&mut db, &[(1, 1, "03-10", "진행")]), "0|1|0");
    assert_eq!(case(&mut db, 1), "vanished 소멸 소멸 소멸");
}

#[test]
fn a_later_due_date_announces_a_case_again_and_outdates_older_corrections() {
    let mut db = tracked("{}");
    correct(&mut db, 1, "취하", "03-01");
    observe(&mut db, 2, "absent");
    db.advance_clock("5 days");
    let announcement = [(1, 1, "04-14", "진행"), (1, 2, "03-10", "유찰"), (2, 1, "04-14", "유찰")];
    assert_eq!(
        [page(&mut db, &announcement), case(&mut db, 1), case(&mut db, 2)],
        ["0|3|0", "active 진행 유찰", "active 유찰"]
    );
    assert_eq!(page(&mut db, &announcement), "0|0|3");
    assert_eq!(
        [correct(&mut db, 1, "변경", "03-05"), correct(&mut db, 1, "취하", "03-01")],
        ["active outdated", "active already applied"]
    );
    assert_eq!(correct(&mut db, 1, "변경", "03-06"), "postponed");
    assert_eq!(db.run("SELECT count(*) FROM intake.case_events WHERE evidence = 'announced'"), "2");
}

#[test]
fn the_sold_label_is_final_for_each_row() {
    let mut db = tracked("{}");
    assert_eq!([page(&mut db, &[(1, 1, "03-10", "매각")]), case(&mut db, 1)], ["0|1|0", "active 매각 유찰"]);
    assert_eq!(page(&mut db, &[(1, 1, "03-10", "진행")]), "0|0|1");
    vanish(&mut db, 1);
    assert_eq!(case(&mut db, 1), "vanished 매각 소멸");
    page(&mut db, &[(1, 2, "03-10", "매각")]);
    page(&mut db, &[(1, 1, "05-05", "진행"), (1, 2, "05-05", "유찰")]);
    assert_eq!(
        [correct(&mut db, 1, "취하", "06-01"), observe(&mut db, 1, "absent"), case(&mut db, 1)],
        ["sold sold", "sold sold", "sold 매각 매각"]
    );
}

#[test]
fn under_random_evidence_sold_rows_stay_and_repeats_change_nothing() {
    let mut db = tracked(r#"{"confirm_after": "1h"}"#);
    let mut random = fastrand::Rng::with_seed(17);
    let (mut day, mut vanishings) = (0, 0);
    for step in 0..240 {
        // A fresh case now and then, since all end up sold.
        let no = step / 30 + 1;
        let sold = format!("SELECT lot FROM lots WHERE no = {no} AND status = '매각'");
        let (sold_before, date) = (db.run(&sold), format!("03-{:02}", random.usize(1..=day / 8 + 3).min(28)));
        let lots: Vec<_> = (1..=random.usize(1..4))
            .map(|lot| {
                (
                    no,
                    lot,
                    &*date,
                    ["매각", "취하", "진행", "진행", "진행", "유찰", "유찰", "유찰", "유찰", "유찰"]
                        [random.usize(..10)],
                )
            })
            .collect();
        let (kind, text) = (random.u8(..10), ["취하", "변경", "정정"][random.usize(..3)]);
        let act = |db: &mut Database| match kind {
            0..=2 => page(db, &lots),
            3 => correct(db, no, text, &date),
            4 => observe(db, no, "present"),
            _ => observe(db, no, "absent"),
        };
        vanishings += usize::from(act(&mut db) == "vanished");
        let once = db.run(VERSIONS);
        act(&mut db);
        assert_eq!(db.run(VERSIONS), once, "step {step}: {kind} {lots:?}");
        let sold_after = db.run(&sold);
        assert!(sold_before.lines().all(|lot| sold_after.lines().any(|still| still == lot)));
        day += 1;
        db.advance_clock("3 hours");
    }
    let unconfirmed = "SELECT count(*) FROM (SELECT *, lag(happened_at) OVER (PARTITION BY case_key ORDER BY id) AS before FROM intake.case_events) e
        WHERE to_state = 'vanished' AND (from_state <> 'suspected' OR happened_at < before + '1h')";
    assert_eq!((db.number(unconfirmed), vanishings > 0), (0, true));
}

#[test]
fn neither_an_observation_nor_a_page_scans_the_table() {
    let mut db = tracked(r#"{"confirm_after": 0}"#);
    db.run("INSERT INTO lots (no, lot, due) SELECT n, 1, '2026-03-10' FROM generate_series(3, 20000) n; SELECT intake.rescan_cases('j'); ANALYZE");
    db.reconnect();
    db.run("BEGIN");
    assert_eq!(
        [observe(&mut db, 1, "absent"), observe(&mut db, 1, "absent"), correct(&mut db, 2, "취하", "03-02")],
        ["suspected", "vanished", "withdrawn"]
    );
    page(&mut db, &[(1, 1, "04-01", "진행"), (30_000, 1, "04-01", "진행")]);
    let read = "SELECT sum(seq_scan), sum(idx_tup_fetch) < 100 FROM pg_stat_xact_user_tables WHERE relname IN ('lots', '_case')";
    assert_eq!(db.run(read), "0|t");
}
