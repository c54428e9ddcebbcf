//! The topic `intake.alert`.

use intake_tests::sites::receiver::Receiver;

use super::*;

fn told(pager: &Receiver, severity: &str) -> Vec<String> {
    let events = pager.site.requests().into_iter().map(|request| request.json()["data"].take());
    let line = |event: Value| ["state", "subject", "name", "kind"].map(|part| event[part].as_str().unwrap()).join(" ");
    events.filter(|event| event["severity"] == severity).map(line).collect()
}

#[test]
fn an_alert_is_sent_once_as_it_begins_and_once_as_it_ends_by_any_number_of_hosts() {
    let (mut db, shop, pager) = (Database::new(items::TABLE), Shop::new(), Receiver::accepting());
    let checks = format!("[checks.c]\nsites.shop = '{}/1'\n", shop.site.url);
    let file = format!("serve.every = '300ms'\n{}{checks}", shop.job("t", "t", "private-path/1", ""));
    let driver = Driver::new(&db, &(file + &pager.relay("pager", "topics = 'intake.alert'")));
    shop.set(1, "fail");
    let _hosts = [(); 2].map(|()| driver.start(&["serve"]));
    eventually("both troubles are told", || told(&pager, "problem").len() == 2);
    let runs = db.number("SELECT count(*) FROM intake.runs");
    db.until(&format!("SELECT count(*) > {runs} + 10 FROM intake.runs"), "t");
    shop.set(1, "a");
    eventually("their ends are told", || told(&pager, "problem").len() >= 4);
    let mut problems = told(&pager, "problem");
    problems.sort();
    assert_eq!(
        problems,
        ["began job t failed", "began site shop check", "ended job t failed", "ended site shop check"]
    );
    assert!(told(&pager, "unknown").iter().all(|line| !line.contains("site")));
    assert!(pager.site.requests().iter().all(|request| !request.body.contains("private")));
}

#[test]
fn nothing_is_emitted_until_a_sink_takes_it_and_a_retry_ends_no_alert() {
    let mut db = crate::jobs::defined("{}");
    let announce = |db: &mut Database| db.number("SELECT intake.announce_alerts()");
    db.run("SELECT intake.record_failed_start('j', 'a private matter'), intake.define_sink('other', '{order.*}')");
    assert_eq!(announce(&mut db), 0);
    db.run("SELECT intake.define_sink('pager', '{intake.*}')");
    assert_eq!([announce(&mut db), announce(&mut db)], [1, 0]);
    let run = crate::jobs::start(&mut db);
    let token = crate::jobs::claim(&mut db, run);
    assert_eq!(announce(&mut db), 0);
    crate::jobs::apply(&mut db, &token, "[]", ", last => true");
    db.run(&format!("SELECT intake.finish_run({run})"));
    assert_eq!([announce(&mut db), announce(&mut db)], [1, 0]);
    assert_eq!(
        db.run("SELECT key, payload ->> 'state', payload ->> 'message' FROM intake._event ORDER BY id"),
        "job/j|began|run 1 is failed: (hidden)\njob/j|ended|run 1 is failed: (hidden)"
    );
}
