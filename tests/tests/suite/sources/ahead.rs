//! `paging.ahead`.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use intake_tests::http::{Request, Switch};
use serde_json::json;

use super::*;
use crate::last_run;

const BY_PAGE: &str =
    "request.query.page = '{page}'\nreply.records = '/items'\npaging = { style = 'page', first = 1, ahead = 8 }\n";
const BY_OFFSET: &str =
    "request.query.from = '{offset}'\nreply.records = '/items'\npaging = { style = 'offset', ahead = 8 }\n";
const TOTAL: &str = "reply.total = '/total'\n";

fn ten_of(total: usize, request: &Request) -> Reply {
    let first = request.query("from").map_or_else(|| (request.number("page") - 1) * 10, |from| from.parse().unwrap());
    Reply::json(json!({"total": total, "items": items::records(first.min(total)..total.min(first + 10))}))
}

fn sorted(mut numbers: Vec<usize>) -> Vec<usize> {
    numbers.sort_unstable();
    numbers
}

#[test]
fn pages_are_fetched_together_and_committed_in_order() {
    let second_is_slow = Switch::on();
    let waits = second_is_slow.clone();
    let site = Site::new(move |request| {
        if request.number("page") == 2 {
            waits.wait_while_on();
        }
        ten_of(195, request)
    });
    let (mut db, driver) = bare(&site, &format!("{BY_PAGE}{TOTAL}"));
    let running = driver.start(&["run"]);
    intake_tests::eventually("eight more are asked for", || site.requests().len() == 9);
    db.until("SELECT count(*) FROM t", "10");
    running.signal("KILL");
    running.wait();
    assert_eq!((sorted(site.take_numbers("page")), db.number("SELECT count(*) FROM t")), ((1..=9).collect(), 10));
    second_is_slow.set(false);
    db.until("SELECT outcome FROM intake.runs", "abandoned");
    driver.run(&["run"]).exits(0).says("185 inserted");
    assert_eq!(sorted(site.take_numbers("page")), Vec::from_iter(2..=20), "nothing past the total");
}

#[test]
fn with_no_total_a_failure_past_the_end_is_none_and_one_before_it_is() {
    let fifth_fails = Switch::on();
    let fails = fifth_fails.clone();
    let site = Site::new(move |request| match request.number("page") {
        5 if fails.is_on() => Reply::new(404, ""),
        9.. => Reply::new([404, 500][request.number("page") % 2], ""),
        _ => ten_of(70, request),
    });
    let (mut db, driver) = bare(&site, &format!("{BY_PAGE}replace = true"));
    driver.run(&["run"]).exits(1).says("40 inserted");
    assert!(db.run("SELECT request FROM intake.failures").contains("page=5"));
    fifth_fails.set(false);
    driver.run(&["run"]).exits(0).says("30 inserted");
    assert_eq!(db.run("SELECT count(*) FROM intake.failures"), "1");
}

#[test]
fn a_budget_that_ends_past_the_list_stops_nothing_and_is_never_overspent() {
    let site = Site::new(|request| ten_of(30, request));
    for (budget, code, rows) in [(5, 0, 30), (2, 75, 20)] {
        let (mut db, driver) = bare(&site, &format!("{BY_PAGE}source = 's'\n[sources.s]\nbudget.requests = {budget}"));
        driver.run(&["run"]).exits(code);
        assert!(site.take_requests().len() <= budget);
        assert_eq!(db.number("SELECT count(*) FROM t"), rows);
    }
}

/// The source caps a page at ten, and makes some shorter.
#[test]
fn offsets_find_every_record_once_whatever_the_lengths_of_the_pages() {
    for seed in 0..6 {
        let (total, random) = (150 + seed as usize, Mutex::new(fastrand::Rng::with_seed(seed)));
        let site = Site::new(move |request| {
            let (first, mut random) = (request.number("from").min(total), random.lock().unwrap());
            let (length, wait) = (if random.u8(..4) == 0 { random.usize(1..10) } else { 10 }, random.u64(..10));
            drop(random);
            std::thread::sleep(Duration::from_millis(wait));
            Reply::json(json!({"total": total, "items": items::records(first..total.min(first + length))}))
        });
        let keys = BY_OFFSET.replace("ahead", "size = 500, ahead");
        let (mut db, driver) = bare(&site, &(keys + ["", TOTAL][seed as usize % 2]));
        driver.run(&["run"]).exits(0);
        assert_eq!(last_run(&mut db, "fetched, inserted"), format!("{total}|{total}"), "seed {seed}");
    }
}

#[test]
fn the_rate_holds_for_two_drivers_that_fetch_ahead() {
    let site = Site::new(|request| ten_of(1000, request));
    let keys = format!(
        "{BY_PAGE}{TOTAL}source = 's'\npartitions = [1, 2]\nconcurrency = 1\nrequest.query.p = '{{partition}}'\n"
    );
    let (_db, driver) = bare(&site, &format!("{keys}[sources.s]\nrate = '100/1s'"));
    let began = std::time::Instant::now();
    [(); 2].map(|()| driver.start(&["run"])).into_iter().for_each(|running| drop(running.wait()));
    // A request can reach the site late, and never early.
    let mut times: Vec<_> = site.requests().iter().map(|request| request.at - began).collect();
    times.sort();
    assert_eq!(times.len(), 200);
    assert!(times.iter().zip(0..).all(|(time, earlier)| *time >= Duration::from_millis(10) * earlier), "{times:?}");
}

#[test]
fn a_large_reply_ahead_of_its_turn_keeps_no_earlier_one_waiting() {
    let asked = Arc::new(AtomicUsize::new(0));
    let site = Site::new(move |request| {
        let page = request.number("page");
        asked.fetch_max(page, SeqCst);
        if page == 2 {
            intake_tests::eventually("the next is on its way", || asked.load(SeqCst) > 2);
            std::thread::sleep(Duration::from_millis(300));
        }
        let padding = " ".repeat(if page > 1 { 9 << 20 } else { 0 });
        Reply::json(json!({"total": 3, "items": [{"id": page}], "padding": padding}))
    });
    bare(&site, &format!("{BY_PAGE}{TOTAL}")).1.run(&["run"]).exits(0).says("3 inserted");
}

#[test]
fn fewer_pages_are_fetched_ahead_after_a_large_one() {
    let site = Site::new(|request| {
        if request.number("page") == 1 {
            return Reply::json(json!({"items": [{"id": 1}], "padding": " ".repeat(7 << 20)}));
        }
        std::thread::sleep(Duration::from_millis(300));
        Reply::json(json!({"items": []}))
    });
    bare(&site, BY_PAGE).1.run(&["run"]).exits(0);
    assert_eq!(sorted(site.take_numbers("page")), [1, 2, 3, 4, 5]);
}

#[test]
fn only_numbered_pages_can_be_asked_for_ahead() {
    let (site, db) = (saying("[]"), Database::new(items::TABLE));
    run(&db, &site, "paging = { style = 'link', ahead = 4 }").exits(2).says("line 5").says("by page or offset");
    run(&db, &site, &BY_PAGE.replace("= 8", "= 0")).exits(2).says("line 7");
    run(&db, &site, "source = 's'\npaging.style = 'link'\n[sources.s]\ndefaults.paging.ahead = 4").exits(0);
}
