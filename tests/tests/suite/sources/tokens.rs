//! A refresh token that works once, where things go wrong in the middle of its renewal.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Site, Switch};
use intake_tests::sites::items;
use serde_json::json;

/// Its answer to a renewal waits while the switch is on. Any access token is refused once `revoked` has reached it.
fn rotating(slow: &Switch, revoked: &Arc<AtomicUsize>) -> (Site, Database, Driver) {
    let (issued, slow, revoked) = (AtomicUsize::new(0), slow.clone(), revoked.clone());
    let site = Site::new(move |request| match request.form("refresh_token") {
        Some(token) if token == format!("refresh-{}", issued.load(SeqCst)) => {
            let number = issued.fetch_add(1, SeqCst) + 1;
            slow.wait_while_on();
            Reply::json(
                json!({"access_token": format!("access-{number}"), "refresh_token": format!("refresh-{number}")}),
            )
        }
        Some(_) => Reply::new(400, r#"{"error": "invalid_grant"}"#),
        None if request.header("Authorization").unwrap()[14..].parse::<usize>().unwrap() <= revoked.load(SeqCst) => {
            Reply::new(401, "")
        }
        None => Reply::json(items::records([1])),
    });
    let auth = format!(
        "request.auth.oauth2 = {{ token_url = '{}/token', client_id = 'app', refresh_token = 'refresh-0' }}",
        site.url
    );
    let (db, driver) = super::bare(&site, &auth);
    (site, db, driver)
}

fn renewals(site: &Site) -> usize {
    site.requests().iter().filter(|request| request.path() == "/token").count()
}

#[test]
fn a_stop_or_a_lost_connection_during_the_renewal_does_not_lose_the_token() {
    let (slow, revoked) = (Switch::on(), Arc::default());
    let (site, mut db, driver) = rotating(&slow, &revoked);
    for (round, command) in ["run", "preview", "run"].into_iter().enumerate() {
        slow.set(true);
        revoked.store(round, SeqCst);
        let running = driver.start(&[command]);
        intake_tests::eventually("it renews", || renewals(&site) > round);
        if round < 2 {
            running.signal("TERM");
        } else {
            db.run("SELECT pg_terminate_backend(renewer, 5000) FROM intake._sealed_token");
        }
        std::thread::sleep(std::time::Duration::from_millis(300));
        slow.set(false);
        running.finish().exits(if round < 2 { 75 } else { 0 });
    }
    driver.run(&["run"]).exits(0);
    assert_eq!(
        (renewals(&site), &*site.requests()[0].body),
        (3, "grant_type=refresh_token&client_id=app&refresh_token=refresh-0")
    );
}

#[test]
fn a_token_belongs_to_its_role_and_to_one_session_at_a_time() {
    let mut db = Database::read_committed("");
    let (mut other, take) = (db.connect(), "SELECT taken, length(sealed) FROM intake.take_token('s', 'k')");
    assert_eq!([db.run(take), other.run(take)], ["t|", "f|"]);
    db.run("SELECT intake.store_token('s', 'k', 'abc')");
    assert_eq!([other.run(take), db.run(take)], ["t|3", "f|3"]);
    db.advance_clock("3 minutes");
    assert_eq!(db.run(take), "t|3");
    let role = db.role("stranger");
    db.run(&format!("SELECT intake.grant_access('{role}', 'operator'); SET ROLE {role}"));
    db.refuses(take, "42501", "belongs to role");
}
