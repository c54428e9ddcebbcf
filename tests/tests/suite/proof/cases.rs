//! A live case is not hidden, and a source that is down is not taken for pending.

use super::*;

const TRACKED: &str = "cases = { case_key = ['court', 'no'], status_column = 'status', due_column = 'due', \
    labels = { active = 'open', vanished = 'gone' }, settings.confirm_after = 0 }\n";

/// Job `t` tracks them, and lists nothing. `more` is further jobs, which ask the same site.
fn with_cases(courts: usize, each: usize, more: &str) -> Scene<(u16, Value)> {
    let schema = format!(
        "CREATE TABLE t (court int, no int, lot int, status text, due date, PRIMARY KEY (court, no, lot));
         INSERT INTO t SELECT c, n, l, 'open', current_date + 2
         FROM generate_series(1, {courts}) c, generate_series(1, {each}) n, generate_series(1, 3) l;
         CREATE TABLE other (id int PRIMARY KEY)"
    );
    let mut scene = Scene::new(&schema, TRACKED, (200, json!([])), |request, (status, body)| match request.path() {
        "/list" => Reply::json("[]"),
        _ => Reply::new(*status, body.to_string()),
    });
    let keys = format!("{TRACKED}{}", more.replace("SITE", &scene.site.url));
    scene.configure(&keys);
    scene
}

const ASKING: &str = "[jobs.asking]\ntable = 'other'\neach_case = { of = 't', group = 'court' }
    request = { url = 'SITE/case/{case.court}/{case.no}', retries = 0 }
    reply.rules = [{ status = 404, then = 'absent' }]\n";

fn hidden<S>(scene: &mut Scene<S>) -> i64 {
    scene.db.number("SELECT count(*) FROM t WHERE status <> 'open'")
}

#[test]
fn a_case_that_answers_stays_open_whatever_a_correction_says() {
    let mut scene = with_cases(1, 1, ASKING);
    scene.run(0);
    scene.db.run("SELECT intake.apply_correction('t', '{1,1}', 'cancelled', current_date)");
    scene.run(0);
    assert_eq!(hidden(&mut scene), 0);
    scene.set((404, Value::Null)).run(0);
    assert_eq!(hidden(&mut scene), 3);
}

#[test]
fn absences_in_many_small_groups_are_weighed_together() {
    let mut scene = with_cases(20, 5, ASKING);
    scene.run(0);
    scene.set((404, Value::Null));
    (0..2).for_each(|_| drop(scene.driver.run(&["run"])));
    assert_eq!((hidden(&mut scene), scene.rows("intake.cases WHERE held")), (0, 100));
    assert_eq!(scene.db.number("SELECT intake.release_cases('t')"), 100);
}

#[test]
fn a_correction_that_lacks_the_rows_field_hides_nothing() {
    let notices = "[jobs.notices]\ntable = 'other'\nrequest.url = 'SITE/notices'
        corrections = { of = 't', case = { court = 'court', no = 'no' }, row.lot = 'lot', text = 'text', date = 'on' }";
    let mut scene = with_cases(1, 1, notices);
    let notice = json!([{"id": 1, "court": 1, "no": 1, "item": 2, "text": "withdrawn", "on": "2099-01-01"}]);
    scene.set((200, notice)).run(1).says(r#"a correction has no field "lot"; correct corrections.row"#);
    assert_eq!(hidden(&mut scene), 0);
    let mended = scene.keys.replace("row.lot = 'lot'", "row.lot = 'item'");
    scene.configure(&mended).run(0);
    assert_eq!(hidden(&mut scene), 1);
}

#[test]
fn cases_that_used_to_answer_and_are_all_pending_leave_the_run_incomplete() {
    let mut scene = with_cases(1, 5, ASKING);
    scene.run(0);
    scene.set((500, Value::Null));
    (0..2).for_each(|_| drop(scene.run(1).says("so the source is failing")));
    scene.set((200, json!([]))).run(0);
}
