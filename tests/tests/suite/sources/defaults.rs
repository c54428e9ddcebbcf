//! What a source gives its jobs.

use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Site};
use intake_tests::sites::items;
use serde_json::json;

fn driver(db: &Database, source: &str, job: &str) -> Driver {
    Driver::new(db, &format!("[sources.s]\n{source}\n[jobs.t]\nsource = 's'\ntable = 't'\n{job}"))
}

#[test]
fn a_url_that_is_not_whole_goes_after_the_sources() {
    let (site, db) = (Site::new(|_| Reply::json("[]")), Database::new(items::TABLE));
    for (base, job, expected) in [
        ("/v1", "request.url = 'a/'", "/v1/a/"),
        ("/v1/", "request.url = '/a?b=1'", "/v1/a?b=1"),
        ("/v1/", "", "/v1/"),
        ("/v1", "request.url = '?b=1'", "/v1?b=1"),
        ("/v1", "request.url = '/{partition}/a'\npartitions = ['x/y']", "/v1/x%2Fy/a"),
        ("/v1", "request.url = '${BASE}/a'", "/v1/a"),
    ] {
        for url in ["${BASE}".into(), format!("{}{base}", site.url)] {
            driver(&db, &format!("url = '{url}'"), job)
                .env("BASE", &format!("{}{base}", site.url))
                .run(&["run"])
                .exits(0);
            assert_eq!(site.take_requests()[0].target, expected);
        }
    }
    driver(&db, "", "request.url = 'a'").run(&["run"]).exits(2).says("unless the job's source has a url");
    driver(&db, "url = 'http://127.0.0.1/?key=1'", "").run(&["run"]).exits(2).says("line 2: source \"s\"");
    driver(&db, "paging.style = 'link'", "").run(&["run"]).exits(2).says("it goes under `defaults`");
}

#[test]
fn defaults_lie_between_the_presets_and_the_jobs_own_and_leave_an_export_alone() {
    let site = Site::new(|request| match request.path() {
        "/export" => Reply::new(200, "id,v\n2,n/a"),
        _ => Reply::json(json!({"items": [{"id": 1, "v": "n/a"}]})),
    });
    let mut db = Database::new(items::TABLE);
    let source = format!(
        "url = '{}'\ndefaults = {{ request.query = {{ b = 'source', c = 'source' }}, reply.records = '/items', settings.null_if = 'n/a' }}",
        site.url
    );
    let job = driver(&db, &source, "preset = 'p.toml'\nrequest.query.c = 'job'");
    job.write("p.toml", "request.query = { a = 'preset', b = 'preset' }\nreply.records = '/rows'");
    job.run(&["run"]).exits(0);
    assert_eq!(site.take_requests()[0].target, "/?c=job&b=source&a=preset");
    driver(&db, &source, "request.url = 'export'\nreply.format = 'csv'").run(&["run"]).exits(0);
    assert_eq!(db.run("SELECT id FROM t WHERE v IS NULL ORDER BY id"), "1\n2");
}

#[test]
fn a_proposal_goes_on_to_a_partition_with_records_and_makes_a_shared_table_once() {
    let site = Site::new(|request| Reply::json(items::records(1..request.number("p"))));
    let mut db = Database::new("");
    let job = |name, first| {
        format!(
            "[jobs.{name}]\ntable = 't'\nrequest.url = '{}/?p={{partition}}'\npartitions = [{first}, 5]\n",
            site.url
        )
    };
    let driver = Driver::new(&db, &(job("a", 0) + &job("b", 1)));
    db.run(&driver.run(&["preview", "--sql"]).exits(0).says("4 record(s)").stdout);
    assert_eq!(db.run("TABLE t"), "");
}
