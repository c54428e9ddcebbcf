//! `before`: an export is ordered, waited for and fetched.

use std::sync::{Arc, Mutex};

use intake_tests::eventually;

use super::*;
use crate::jobs::access::with_level;
use crate::jobs::{apply, defined, start};
use crate::privacy::{all_shown, all_stored};

const TOKEN: &str = "Qx7Lk2Vw9Xc4Bn6Mh1Rt8Yp3";

#[derive(Default)]
struct Office {
    orders: usize,
    status: &'static str,
    /// Exports up to this one have expired.
    expired: usize,
    rows: usize,
    /// The origin of the files, if it is another.
    store: Option<String>,
    is_store_down: bool,
}

struct Export {
    db: Database,
    driver: Driver,
    site: Site,
    office: Arc<Mutex<Office>>,
}

fn job(site: &Site, wait: &str, extra: &str) -> String {
    format!(
        "[sources.s]\nurl = '{}/'\nauth.bearer = '${{TOKEN}}'\ndefaults.request = {{ backoff = '5ms', retries = 0 }}
        [jobs.t]\nsource = 's'\ntable = 't'\nrequest.url = '{{before.link}}'\nreply.format = 'csv'\n{extra}
        [[jobs.t.before]]\nrequest = {{ url = 'reports/', body = {{ kind = 'sales' }} }}\nkeep = {{ id = '/id' }}
        [[jobs.t.before]]\nrequest.url = 'reports/{{before.id}}'\nwait = '{wait}'\nkeep = {{ link = '/download' }}
        reply.rules = [{{ at = '/status', is = ['queued', 'running'], then = 'retry' }}, {{ at = '/status', is = 'failed', then = 'fail' }}]",
        site.url
    )
}

fn file(rows: usize) -> Reply {
    Reply::new(200, String::from_iter(["id,v\n".into()].into_iter().chain((1..=rows).map(|id| format!("{id},a\n")))))
}

fn export(wait: &str, extra: &str) -> Export {
    let office = Arc::new(Mutex::new(Office { status: "done", rows: 3, ..Office::default() }));
    let shared = office.clone();
    let site = Site::new(move |request| {
        let mut office = shared.lock().unwrap();
        let (kind, id) = request.path()[1..].split_once('/').unwrap();
        match (kind, id.parse::<usize>()) {
            _ if request.header("Authorization").is_none() => Reply::new(401, "who?"),
            (_, Err(_)) => {
                office.orders += 1;
                Reply::new(202, json!({"id": office.orders}).to_string())
            }
            (_, Ok(id)) if id <= office.expired => Reply::new(404, "expired"),
            ("reports", _) => {
                let link = match &office.store {
                    Some(store) => format!("{store}/files/{id}?sig=a"),
                    None => format!("{}/files/{id}?sig=a%2Fprivate-signature&echo={TOKEN}", own_url(request)),
                };
                Reply::json(json!({"status": office.status, "download": (office.status == "done").then_some(link)}))
            }
            _ if office.is_store_down => Reply::new(503, "busy"),
            _ => file(office.rows),
        }
    });
    let db = Database::new(items::TABLE);
    Export { driver: Driver::new(&db, &job(&site, wait, extra)).env("TOKEN", TOKEN), db, site, office }
}

impl Export {
    fn change(&self, change: impl FnOnce(&mut Office)) -> &Driver {
        change(&mut self.office.lock().unwrap());
        &self.driver
    }

    fn orders(&self) -> usize {
        self.office.lock().unwrap().orders
    }
}

#[test]
fn a_run_that_is_killed_while_it_waits_orders_no_second_export() {
    let mut export = export("1h", "");
    let running = export.change(|office| office.status = "queued").start(&["run"]);
    eventually("it has asked thrice", || export.site.requests().len() > 3);
    drop(running);
    export.db.until(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pg-intake'",
        "0",
    );
    export.change(|office| office.status = "done").run(&["run"]).exits(0).says("3 inserted");
    assert_eq!(export.orders(), 1);
    assert_eq!(targets(&export.site).pop().unwrap(), format!("/files/1?sig=a%2Fprivate-signature&echo={TOKEN}"));
    export.change(|office| office.rows = 4).run(&["run"]).exits(0).says("1 inserted");
    assert_eq!(export.orders(), 2);
}

#[test]
fn a_link_outlasts_an_outage_but_not_its_expiry_and_is_kept_private() {
    let mut export = export("1h", "");
    export.change(|office| office.is_store_down = true).run(&["run"]).exits(1);
    export.driver.run(&["run"]).exits(1);
    assert_eq!(export.orders(), 1);
    assert!(!all_stored(&mut export.db).contains(TOKEN));
    let reader = with_level(&mut export.db, "other", "reader").0;
    let mut session = export.db.connect();
    session.run(&format!("SET ROLE {reader}"));
    assert!(!all_shown(&mut session).contains("private-signature"));

    export
        .change(|office| (office.is_store_down, office.expired) = (false, 1))
        .run(&["run"])
        .exits(0)
        .says("3 inserted");
    assert_eq!(export.orders(), 2);
}

#[test]
fn an_export_that_fails_or_is_never_ready_is_discarded() {
    let export = export("100ms", "");
    export.change(|office| office.status = "running").run(&["run"]).exits(1).says("was not ready within wait");
    export.change(|office| office.status = "failed").run(&["run"]).exits(1).says("failed");
    export.change(|office| office.status = "unheard of").run(&["run"]).exits(1).says("keep.link finds nothing");
    export.change(|office| office.status = "done").run(&["run"]).exits(0).says("3 inserted");
    assert_eq!(export.orders(), 4);
}

#[test]
fn a_stop_ends_the_wait_and_keeps_the_export() {
    let export = export("1h", "");
    let running = export.change(|office| office.status = "queued").start(&["run"]);
    eventually("it waits", || export.site.requests().len() > 2);
    running.signal("TERM");
    running.finish().exits(75);
    export.change(|office| office.status = "done").run(&["run"]).exits(0);
    assert_eq!(export.orders(), 1);
}

#[test]
fn a_file_on_another_origin_gets_no_credentials() {
    let (export, store) = (export("1h", ""), Site::new(|_| file(2)));
    export.change(|office| office.store = Some(store.url.clone())).run(&["run"]).exits(0).says("2 inserted");
    assert_eq!(store.requests()[0].header("Authorization"), None);
}

#[test]
fn it_works_with_replace_partitions_and_preview() {
    let mut export = export("1h", "replace = true");
    export.driver.run(&["preview"]).exits(0).says("would insert 3");
    export.driver.run(&["run"]).exits(0);
    export.change(|office| office.rows = 2).run(&["run"]).exits(0).says("1 deleted");
    assert_eq!((export.orders(), export.db.number("SELECT count(*) FROM t")), (3, 2));

    let divided = job(&export.site, "1h", "partitions = ['a', 'b', 'c']\nconcurrency = 3");
    export.driver.write("intake.toml", divided.replace("'sales'", "'{partition}'"));
    export.driver.run(&["run"]).exits(0).says("6 unchanged");
    assert_eq!(export.orders(), 6);
}

#[test]
fn a_step_is_checked_like_a_request() {
    let export = export("1h", "");
    for (right, wrong, words) in [
        ("{before.link}", "{before.url}", "keep.url"),
        ("reports/{before.id}", "reports/{before.link}", "earlier step"),
        ("keep = { id", "kepe = { id", "keep"),
        ("'/download'", "'download'", r#"line 17: job "t": "download" is not a JSON Pointer"#),
        ("'1h'", "'soon'", "line 16: expected a duration"),
    ] {
        export.driver.write("intake.toml", job(&export.site, "1h", "").replace(right, wrong));
        export.driver.run(&["validate"]).exits(2).says(words);
    }
}

#[test]
fn a_post_that_was_accepted_is_not_sent_again() {
    let scene =
        Scene::new(items::TABLE, "request.body.kind = 'sales'", (), |_, ()| Reply::new(202, r#"{"status": "queued"}"#));
    scene.run(1).says("wait for its result with before");
    assert_eq!(scene.site.requests().len(), 1);
}

#[test]
fn a_collector_in_sql_keeps_values_until_its_pass_ends() {
    let mut db = defined("{}");
    let begin = |db: &mut Database| {
        let run = start(db);
        let claimed = db.run(&format!("SELECT token, variables ->> 'before.id' FROM intake.claim_partition({run})"));
        let (token, id) = claimed.split_once('|').unwrap();
        (format!("SELECT intake.finish_run({run})"), token.to_owned(), id.to_owned())
    };
    let (finish, token, _) = begin(&mut db);
    db.refuses(&format!("SELECT intake.keep_values('{token}', '[]')"), "22023", "JSON object");
    let keep = format!(r#"SELECT intake.keep_values('{token}', '{{"id": "e7"}}')"#);
    assert_eq!(db.run(&keep), "t");
    db.run(&finish);
    assert_eq!(db.run(&keep), "f");
    let (finish, token, id) = begin(&mut db);
    assert_eq!(id, "e7");
    apply(&mut db, &token, r#"[{"id": 1}]"#, ", last => true");
    db.run(&finish);
    assert_eq!(begin(&mut db).2, "");
}

#[test]
fn a_kept_token_is_neither_stored_nor_shown_and_a_dead_link_is_not_kept() {
    let keys = "request.headers.Authorization = 'Bearer {before.ticket}'\nrequest.retries = 0";
    let mut scene = Scene::new(items::TABLE, keys, 503, |request, status| match request.path() {
        "/ticket" => Reply::json(json!({"t": TOKEN})),
        _ if *status == 0 => Reply::json(items::records(1..=2)),
        _ => Reply::new(*status, format!("<html>{} has expired</html>", request.header("Authorization").unwrap())),
    });
    let step = format!("before = [{{ request.url = '{}/ticket', keep.ticket = '/t' }}]", scene.site.url);
    let failed = scene.add(&step).driver.run(&["-vv", "run"]).exits(1);
    assert!(!failed.output().contains(TOKEN) && !all_stored(&mut scene.db).contains(TOKEN), "{}", failed.output());
    scene.set(0).run(0).says("2 inserted");

    scene.configure(&format!(
        "{step}\nrequest.query.id = '{{before.ticket}}'\nrequest.headers.Authorization = 'none'\nrequest.retries = 0"
    ));
    scene.set(200).site.take_requests();
    (0..2).for_each(|_| drop(scene.run(1)));
    assert_eq!(targets(&scene.site).iter().filter(|target| *target == "/ticket").count(), 2);
}
