//! `{now}`, templates in `paging.first`, and braces that would be sent as they stand.

use super::*;

#[test]
fn now_is_the_same_for_a_whole_pass_and_in_the_jobs_zone() {
    let keys = "request.query = { page = '{page}', until = '{now:%F %H}', from = '{now-7d:%F}' }
        request.retries = 0\npaging = { style = 'page', first = 1 }\nsettings.time_zone = 'Asia/Seoul'
        columns.v.value = '{now:%F}'";
    let mut scene = Scene::new(items::TABLE, keys, true, |request, is_down| match request.number("page") {
        2 if *is_down => Reply::new(503, "busy"),
        page => Reply::json(items::records((page < 3).then_some(page))),
    });
    let times = |site: &Site| {
        let mut times = Vec::from_iter(
            site.take_requests().iter().map(|it| [it.query("from").unwrap(), it.query("until").unwrap()].join(" to ")),
        );
        times.dedup();
        times
    };
    scene.db.set_clock("timestamptz '2026-03-09 20:00Z'");
    scene.run(1);
    scene.db.advance_clock("1 day");
    scene.set(false).run(0);
    assert_eq!(times(&scene.site), ["2026-03-03 to 2026-03-10 05"]);
    assert_eq!(scene.db.run("SELECT DISTINCT v FROM t"), "2026-03-10");
    scene.run(0);
    scene.driver.run(&["preview"]).exits(0);
    assert_eq!(times(&scene.site), ["2026-03-04 to 2026-03-11 05"]);
}

#[test]
fn the_first_page_may_come_from_the_environment() {
    let keys = "request.query.page = '{page}'\npaging = { style = 'page', first = '${FIRST}' }";
    let scene = Scene::new(items::TABLE, keys, (), |request, ()| {
        Reply::json(items::records(Some(request.number("page")).filter(|it| *it < 9)))
    });
    scene.run(2).says("FIRST");
    let driver = scene.driver.env("FIRST", "7");
    driver.run(&["run"]).exits(0).says("2 inserted");
    driver.env("FIRST", "seven").run(&["run"]).exits(1).says("paging.first is no number");
}

#[test]
fn a_brace_that_would_be_sent_as_it_stands_is_refused() {
    let mut scene = saying(items::TABLE, "", items::records([1]));
    for line in [
        "request.query.a = '{now - 7d}'",
        "request.query.a = '{now:YYYY-MM-DD}'",
        "request.query.a = '${KEY:-x}'",
        "request.query.'{partition}' = 'a'",
        "request.headers.'${NAME}' = 'a'",
        "request.body.filter.'{now}' = 1",
    ] {
        scene.configure(line).run(2).says("as it stands");
    }
    scene.configure("request.query.a = '{partition-1d}'").run(2).says("only now can be shifted");
    assert_eq!(scene.site.requests().len(), 0);
    scene.configure(r#"request.query.q = '{"now": {"a": 1}} {{now}}'"#).run(0);
    assert_eq!(scene.site.requests()[0].query("q").unwrap(), r#"{"now": {"a": 1}} {now}"#);
}
