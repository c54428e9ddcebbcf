//! Statuses, redirects and proxies.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use intake_tests::database::Database;
use intake_tests::http::{Reply, Site};
use intake_tests::sites::items;

use super::{bare, run};

/// Gives `first` to the first request, and then two records.
fn at_first(first: impl Fn() -> Reply + Send + Sync + 'static) -> Site {
    let asked = AtomicUsize::new(0);
    Site::new(
        move |_| if asked.fetch_add(1, Ordering::SeqCst) == 0 { first() } else { Reply::json(items::records(1..=2)) },
    )
}

fn with_headers(status: u16, headers: &[(&str, &str)]) -> Reply {
    let reply = Reply::new(status, "{}").header("Date", "Wed, 21 Oct 2015 07:28:00 GMT");
    headers.iter().fold(reply, |reply, (name, value)| reply.header(name, value))
}

#[test]
fn a_202_is_asked_for_again_unless_it_lists_records() {
    let mut db = Database::new(&format!("{} INSERT INTO t VALUES (1), (2)", items::TABLE));
    for body in ["{}", "[]", "", r#"{"id": 7, "status": "queued"}"#] {
        run(&db, &at_first(move || Reply::new(202, body)), "replace = []").exits(0).says("2 fetched");
        run(&db, &Site::new(move |_| Reply::new(202, body)), "replace = []").exits(1).says("HTTP 202");
    }
    assert_eq!(db.number("SELECT count(*) FROM t"), 2);
    run(&db, &Site::new(|_| Reply::new(202, r#"[{"id": 1}]"#)), "").exits(0).says("1 fetched");
}

#[test]
fn a_206_is_the_whole_list_only_if_its_range_says_so() {
    let mut db = Database::new(&format!("{} INSERT INTO t VALUES (9)", items::TABLE));
    let part = |range: &'static str| {
        Site::new(move |_| Reply::new(206, items::records(1..=2).to_string()).header("Content-Range", range))
    };
    for (range, paging) in [
        ("", ""),
        ("0-1/5", ""),
        ("items 0-1/*", ""),
        ("3-4/5", ""),
        ("0-1/5", "paging.style = 'link'"),
        ("0-1/*", "paging.style = 'link'"),
    ] {
        run(&db, &part(range), &format!("replace = []\n{paging}")).exits(1).says("incomplete").says("HTTP 206");
    }
    assert_eq!(db.number("SELECT count(*) FROM t"), 3);
    run(&db, &part("0-1/5"), "paging.style = 'none'").exits(0);
    run(&db, &part("items 0-1/2"), "replace = []").exits(0).says("1 deleted");
    let paged = Site::new(|request| {
        let at = request.number("at");
        Reply::new(206, items::records(at..5.min(at + 2)).to_string())
    });
    run(&db, &paged, "request.query.at = '{offset}'\npaging.style = 'offset'").exits(0).says("5 fetched");
}

#[test]
fn a_redirect_keeps_the_body_unless_the_standard_drops_it() {
    let db = Database::new(items::TABLE);
    for (method, status, expected) in [
        ("GET", 301, "GET {\"q\":1}"),
        ("GET", 302, "GET {\"q\":1}"),
        ("GET", 303, "GET "),
        ("POST", 301, "POST {\"q\":1}"),
        ("POST", 302, "POST {\"q\":1}"),
        ("POST", 303, "GET "),
        ("POST", 307, "POST {\"q\":1}"),
        ("POST", 308, "POST {\"q\":1}"),
    ] {
        let site = at_first(move || Reply::new(status, "").header("Location", "/moved"));
        let finished = run(&db, &site, &format!("request.method = '{method}'\nrequest.body.q = 1"));
        let moved = site.requests().remove(1);
        assert_eq!(format!("{} {}", moved.method, moved.body), expected, "{method} at {status}");
        assert_eq!(moved.header("Content-Type").is_some(), !moved.body.is_empty());
        finished.exits(0);
    }
    run(&db, &at_first(|| Reply::new(304, "").header("Location", "/moved")), "").exits(1).says("HTTP 304");
}

#[test]
fn a_limit_that_resets_soon_is_waited_for() {
    let db = Database::new(items::TABLE);
    for (status, headers) in [
        (403, &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1445412481")][..]),
        (403, &[("Retry-After", "1")]),
        (429, &[("RateLimit-Reset", "1")]),
    ] {
        let site = at_first(move || with_headers(status, headers));
        run(&db, &site, "").exits(0).says("2 fetched");
        assert!(site.requests()[1].at - site.requests()[0].at >= Duration::from_secs(1), "{headers:?}");
    }
}

#[test]
fn a_limit_that_resets_late_blocks_the_source_until_then() {
    let mut db = Database::new(items::TABLE);
    for (status, headers) in [
        (403, &[("X-RateLimit-Remaining", "0"), ("X-RateLimit-Reset", "1445416080")][..]),
        (429, &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1445416080000")]),
        (429, &[("x-rate-limit-remaining", "0.0"), ("x-rate-limit-reset", "3600")]),
        (429, &[("X-RateLimit-Reset", "2015-10-21T08:28Z")]),
        (403, &[("RateLimit-Remaining", "0"), ("RateLimit-Reset", "3600")]),
        (429, &[("RateLimit", "limit=10, remaining=0, reset=3600")]),
        (429, &[("RateLimit", r#""burst";r=5;t=1, "hour";r=0;t=3600"#)]),
        (429, &[("RateLimit", r#""second";r=0;t=1, "hour";r=0;t=3600"#)]),
        (429, &[("RateLimit", r#""day"; r=900; t=80000, "hour"; r=0; t=3600"#)]),
        (429, &[("RateLimit", r#""a;r=0;t=1, b";r=1;t=9"#), ("RateLimit", r#""hour";pk=:cHsd:;t=3600;r=0"#)]),
        (403, &[("Retry-After", "3600")]),
    ] {
        let site = Site::new(move |_| with_headers(status, headers));
        run(&db, &site, "").exits(75).says("is blocked until");
        assert_eq!(site.requests().len(), 1);
        assert_eq!(
            db.run("SELECT blocked_until - now() BETWEEN '55 min' AND '60 min' FROM intake.sources"),
            "t",
            "{headers:?}"
        );
        db.run("SELECT intake.unblock_source('job:t')");
    }
    let with_requests_left = &[("x-ratelimit-remaining", "12"), ("x-ratelimit-reset", "3600")];
    run(&db, &at_first(|| with_headers(403, with_requests_left)), "").exits(1).says("HTTP 403");
    run(&db, &at_first(|| with_headers(429, with_requests_left)), "").exits(0);
}

#[test]
fn a_proxy_that_cannot_be_used_is_refused_and_nothing_goes_direct() {
    let site = at_first(|| Reply::json("[]"));
    let (_db, driver) = bare(&site, "source = 's'\n[sources.s]\nproxy = 'socks://127.0.0.1:1'");
    for command in [&["run"][..], &["validate"], &["preview", "t"]] {
        driver.run(command).exits(2).says("line 7: a proxy cannot be socks://; choose from");
    }
    driver.write("intake.toml", format!("[checks.c]\nsites.a = '{}'\nroutes.proxy = '${{PROXY}}'", site.url));
    driver.env("PROXY", "ftp://127.0.0.1:1").run(&["check"]).exits(2).says("a proxy cannot be ftp://");
    let (_db, driver) = bare(&site, "");
    let driver = driver.env("ALL_PROXY", "socks://127.0.0.1:1");
    driver.run(&["run"]).exits(1).says("ALL_PROXY: a proxy cannot be socks://");
    assert!(site.requests().is_empty());
    driver.env("no_proxy", "127.0.0.1").run(&["run"]).exits(0);
}
