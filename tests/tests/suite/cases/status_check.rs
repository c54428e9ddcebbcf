use super::*;

const WIDEN: &str = "CALL intake.widen_status_check('j')";
const CHECKS: &str =
    "SELECT conname, convalidated FROM pg_constraint WHERE conrelid = 'lots'::regclass AND contype = 'c' ORDER BY 1";

fn with_status(before: &str, status: &str, after: &str) -> Database {
    Database::new(&format!(
        "{before}; CREATE TABLE lots (court text, no int, lot int, due date, status {status}, PRIMARY KEY (court, no, lot)) {after};
         INSERT INTO lots VALUES ('c', 1, 1, '2026-03-10', '진행'); {}",
        track(r#"{"confirm_after": 0}"#)
    ))
}

#[track_caller]
fn assert_can_hide(db: &mut Database) {
    start(db);
    assert_eq!([observe(db, 1, "absent"), observe(db, 1, "absent")], ["suspected", "vanished"]);
}

#[test]
fn a_list_is_widened_and_keeps_its_name_and_meaning() {
    let partitioned = "PARTITION BY LIST (court); CREATE TABLE some_lots PARTITION OF lots DEFAULT;
        ALTER TABLE some_lots ADD CHECK (status IN ('진행', 'it''s (odd)::text', 'x'))";
    for (status, after) in [
        ("text CONSTRAINT \"My check\" CHECK (status IN ('진행', 'it''s (odd)::text'))", ""),
        ("varchar(20) CONSTRAINT \"My check\" CHECK (status IN ('진행', 'it''s (odd)::text'))", ""),
        ("varchar CONSTRAINT \"My check\" CHECK (status = ANY (ARRAY['진행'::varchar, 'it''s (odd)::text']))", ""),
        ("text CONSTRAINT \"My check\" CHECK (status IS NULL OR status = ANY ('{진행,\"it''s (odd)::text\"}'))", ""),
        ("text CONSTRAINT \"My check\" CHECK (status IN ('진행', 'it''s (odd)::text'))", partitioned),
    ] {
        let mut db = with_status("", status, after);
        db.run("COMMENT ON CONSTRAINT \"My check\" ON lots IS 'kept'");
        db.refuses("SELECT intake.start_run('j')", "55000", WIDEN);
        db.run(WIDEN);
        assert_eq!(db.run("SELECT intake.widen_status_check_sql('j')"), "");
        db.run(WIDEN);
        assert_eq!(db.run(&CHECKS.replace("convalidated", "convalidated, obj_description(oid)")), "My check|t|kept");
        assert_can_hide(&mut db);
        db.run("INSERT INTO lots VALUES ('c', 2, 1, NULL, 'it''s (odd)::text'), ('c', 3, 1, NULL, NULL)");
        db.refuses("INSERT INTO lots VALUES ('c', 4, 1, NULL, 'x')", "23514", "My check");
        assert!(!db.run("SELECT intake.listed_labels('j')").contains("소멸"));
    }
}

#[test]
fn widening_gives_up_behind_a_long_transaction_and_can_be_picked_up_at_any_step() {
    let mut db = with_status("", "text CHECK (status = '진행')", "");
    let mut service = db.connect();
    service.run("BEGIN; TABLE lots");
    db.refuses(WIDEN, "55P03", "gave up");
    service.run("COMMIT");
    let steps = db.run("SELECT intake.widen_status_check_sql('j')");
    assert_eq!((steps.lines().count(), db.run(CHECKS)), (3, "lots_status_check|t".into()));

    let steps: Vec<_> = steps.lines().collect();
    db.run(steps[0]);
    db.run(&format!("BEGIN; {}", steps[1]));
    service.run("SET lock_timeout = '10s'; INSERT INTO lots VALUES ('c', 2, 1, NULL, '진행'); TABLE lots");
    db.run("COMMIT");
    db.refuses("SELECT intake.start_run('j')", "55000", WIDEN);
    db.run(WIDEN);
    assert_eq!(db.run(CHECKS), "lots_status_check|t");
    assert_can_hide(&mut db);
}

#[test]
fn what_cannot_be_widened_comes_with_what_to_run() {
    for (before, status) in [
        ("CREATE TYPE label AS ENUM ('진행', '매각')", "label"),
        ("CREATE DOMAIN label AS text CHECK (VALUE IN ('진행', '매각'))", "label"),
        ("", "text CHECK (status ~ '^(진행|매각)$')"),
        ("", "text CHECK (status NOT IN ('소멸', '없음'))"),
        ("", "text CHECK (status IN ('진행', '매각') AND lot > 0)"),
    ] {
        let mut db = with_status(before, status, "");
        assert_eq!(db.error("SELECT intake.start_run('j')").code().code(), "55000");
        let error = db.error(WIDEN);
        db.run(error.hint().unwrap().split_once("un: ").unwrap().1);
        assert_can_hide(&mut db);
    }
    assert_can_hide(&mut with_status("", "text CHECK (status <> '매각' OR due IS NOT NULL)", ""));
}

#[test]
fn the_tables_owner_can_widen_the_check_for_another_roles_job() {
    let mut db = with_status("", "text CHECK (status = '진행')", "");
    let [(crawler, mut crawling), (owner, mut owning), (_, mut stranger)] =
        ["crawler", "owner", "stranger"].map(|name| crate::jobs::access::with_level(&mut db, name, "operator"));
    db.run(&format!("ALTER TABLE lots OWNER TO {owner}; GRANT ALL ON lots TO {crawler}; SELECT intake.transfer_job('j', '{crawler}')"));
    crawling.refuses("SELECT intake.start_run('j')", "55000", &format!("as role {owner}"));
    crawling.refuses(WIDEN, "42501", "as the table's owner");
    stranger.refuses(WIDEN, "42501", "belongs to role");
    owning.run(WIDEN);
    start(&mut crawling);
}
