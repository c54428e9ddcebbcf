//! Large replies and events. `scripts/bench memory` measures what they take.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use intake_tests::http::{Reply, Site, Switch};
use serde_json::json;

use super::*;

fn html_job(site: &Site, extra: &str) -> String {
    format!(
        "[jobs.t]\ntable = 't'\nrequest.url = '{}'\nreply.format = 'html'\nreply.envelope = 'h1'\nreply.records = 'h1'\nreply.fields.id = 'b'\n{extra}",
        site.url
    )
}

/// One record, and `parts` elements and texts more.
fn dense_html(parts: usize) -> Reply {
    Reply::new(200, format!("<h1><b>1</b></h1>{}</html>", "<br>x".repeat(parts / 2)))
}

#[test]
fn html_with_more_parts_than_its_memory_allows_is_refused_until_max_size_is_raised() {
    let (site, db) = (Site::new(|_| dense_html(2_200_000)), Database::new(items::TABLE));
    Driver::new(&db, &html_job(&site, "")).run(&["run"]).exits(1).says("raise reply.max_size");
    Driver::new(&db, &html_job(&site, "reply.max_size = '100MB'")).run(&["run"]).exits(0).says("1 inserted");
}

#[test]
fn the_time_that_a_page_takes_to_parse_is_not_a_probes_and_delays_neither_them_nor_the_lease() {
    let (is_held, is_probing) = (Switch::default(), Switch::default());
    let service = Site::new({
        let (is_held, is_probing) = (is_held.clone(), is_probing.clone());
        move |_| {
            if is_held.is_on() {
                is_probing.set(true);
                is_held.wait_while_on();
                std::thread::sleep(Duration::from_millis(50));
            }
            Reply::new(200, "")
        }
    });
    // A probe is under way as the page arrives, and is answered while that is parsed.
    let sent_at = Arc::new(std::sync::OnceLock::new());
    let site = Site::new({
        let sent_at = sent_at.clone();
        move |_| {
            let page = dense_html(4_000_000);
            is_held.set(true);
            eventually("a probe is under way", || is_probing.is_on());
            sent_at.get_or_init(Instant::now);
            is_held.set(false);
            page
        }
    });
    let mut db = Database::new(items::TABLE);
    let guard = format!(
        "reply.max_size = '1GB'\nsettings.lease = '2s'\n[guard]\nevery = '10ms'\nprobes = [{{ url = '{}', limit = '1min' }}]",
        service.url
    );
    Driver::new(&db, &html_job(&site, &guard)).run(&["run"]).exits(0);
    let (slowest, parsing) = (
        db.number("SELECT (extract(epoch FROM max(latency)) * 1000)::int FROM intake.probes"),
        sent_at.get().unwrap().elapsed(),
    );
    assert!((50..parsing.as_millis() as i64 / 2).contains(&slowest), "{slowest} ms of {parsing:?}");
    let gaps = "SELECT probed_at - lag(probed_at) OVER (ORDER BY probed_at) FROM intake.probes";
    let longest = db.number(&format!("SELECT (extract(epoch FROM max(gap)) * 1000)::int FROM ({gaps}) g(gap)"));
    assert!(longest < parsing.as_millis() as i64 / 2, "{longest} ms of {parsing:?}");
}

#[test]
fn large_pages_take_turns_and_their_wait_is_no_timeout() {
    for is_compressed in [false, true] {
        let served = Arc::new(AtomicUsize::new(0));
        let site = Site::new({
            let served = served.clone();
            move |request| {
                let id = request.number("p") * 10 + request.number("page");
                let body = json!({"items": [{"id": id, "padding": "x".repeat(9 << 20)}], "total": 2}).to_string();
                served.fetch_add(1, SeqCst);
                if !is_compressed {
                    return Reply::json(body);
                }
                let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                std::io::Write::write_all(&mut packed, body.as_bytes()).unwrap();
                Reply::new(200, packed.finish().unwrap()).header("Content-Encoding", "gzip")
            }
        });
        let extra = "partitions = [1, 2, 3]\nrequest.query.p = '{partition}'\nconcurrency = 3\nrequest.timeout = '5s'\nrequest.retries = 0
            settings = { batch_timeout = '1h', lock_timeout = '1h' }";
        let (mut db, driver) = collector(&site, extra);
        db.run(&format!("{} SELECT pg_advisory_lock(1)", before_each_row("t", "PERFORM pg_advisory_xact_lock(1)")));
        let running = driver.start(&["run"]);
        // Only the partition whose page is being written has got as far as asking for its second.
        db.until("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory' AND query_start < now() - interval '6s'", "1");
        assert_eq!(served.load(SeqCst), 4);
        db.run("SELECT pg_advisory_unlock(1)");
        running.finish().exits(0).says("6 inserted");
    }
}
