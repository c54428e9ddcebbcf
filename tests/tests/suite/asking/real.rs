//! CouchDB, Gitea and pygeoapi themselves.

use intake_tests::services::{PASSWORD, Service, USER};

use super::*;

fn driver(db: &Database, service: &Service, jobs: &str) -> Driver {
    let source = format!(
        "[sources.s]\nurl = '{}/'\nauth.basic = {{ user = '{USER}', password = '${{PASSWORD}}' }}",
        service.url
    );
    Driver::new(db, &format!("{source}\n{jobs}")).env("PASSWORD", PASSWORD)
}

/// Lines of TOML that `preview` suggests.
fn suggested(driver: &Driver) -> String {
    let shown = driver.run(&["--json", "preview"]).exits(0).json();
    shown[0]["suggested"].as_array().unwrap().iter().map(|line| format!("{}\n", line.as_str().unwrap())).collect()
}

#[test]
#[cfg_attr(not(installed = "couchdb"), ignore = "needs couchdb")]
fn couchdbs_changes_with_deletions_are_resumed_across_runs() {
    let (couchdb, mut db) = (Service::couchdb(), Database::new("CREATE TABLE t (id text PRIMARY KEY, n int)"));
    couchdb.ask("PUT", "/shop", Value::Null);
    let documents = Value::from_iter((1..=250).map(|n| json!({"_id": format!("d{n}"), "n": n})));
    let stored = couchdb.ask("POST", "/shop/_bulk_docs", json!({"docs": documents}));
    let job = "[jobs.t]\nsource = 's'\ntable = 't'\ncolumns.n = '/doc/n'\nsettings.delete_when.deleted = true
        request.url = 'shop/_changes?include_docs=true&limit=100'\n";
    let driver = driver(&db, &couchdb, &format!("{job}{}", suggested(&driver(&db, &couchdb, job))));

    db.run("ALTER TABLE t ADD CONSTRAINT early CHECK (n <> 250)");
    driver.run(&["run"]).exits(1);
    let early = db.number("SELECT count(*) FROM t");
    db.run("ALTER TABLE t DROP CONSTRAINT early");
    driver.run(&["run"]).exits(0).says(&format!(" {0} fetched, {0} inserted", 250 - early));
    driver.run(&["run"]).exits(0).says(" 0 fetched");

    let changes = json!([
        {"_id": "d1", "_rev": stored[0]["rev"], "_deleted": true}, {"_id": "d2", "_rev": stored[1]["rev"], "n": 1002}, {"_id": "new", "n": 0},
    ]);
    couchdb.ask("POST", "/shop/_bulk_docs", json!({"docs": changes}));
    driver.run(&["run"]).exits(0).says("3 fetched, 1 inserted, 1 updated, 0 unchanged, 1 deleted");
    assert!(early >= 100);
    assert_eq!(db.run("SELECT count(*), sum(n) FROM t"), format!("250|{}", (2..=250).sum::<i32>() + 1000));
}

#[test]
#[cfg_attr(not(installed = "gitea"), ignore = "needs gitea")]
fn giteas_issues_and_their_comments_follow_their_changes() {
    let gitea = Service::gitea();
    let post = |path: &str, body| gitea.ask("POST", &format!("/api/v1/repos/{USER}/shop/{path}"), body);
    gitea.ask("POST", "/api/v1/user/repos", json!({"name": "shop", "private": true}));
    (1..=12).for_each(|number| _ = post("issues", json!({"title": format!("issue {number}")})));
    let comments = [1, 1, 2].map(|number| post(&format!("issues/{number}/comments"), json!({"body": "seen"})));
    let mut db = Database::new(
        "CREATE TABLE issues (id bigint PRIMARY KEY, number int, repository text, title text, state text, updated_at timestamptz);
        CREATE TABLE comments (id bigint PRIMARY KEY, issue int, body text); CREATE INDEX ON comments (issue)",
    );
    let jobs = format!(
        "[jobs.issues]\nsource = 's'\ntable = 'issues'\nsince = {{ column = 'updated_at', lookback = '1s' }}
        columns.repository = '/repository/full_name'\npaging.style = 'link'\nreply.total = 'header:X-Total-Count'
        request = {{ url = 'api/v1/repos/{USER}/shop/issues', query = {{ state = 'all', limit = 5, since = '{{since}}' }} }}
        [jobs.comments]\nsource = 's'\ntable = 'comments'\nreplace = ['issue']\ncolumns.issue.value = '{{partition.number}}'
        partitions = {{ from = 'issues', key = 'id', version = 'updated_at' }}
        request.url = 'api/v1/repos/{{+partition.repository}}/issues/{{partition.number}}/comments'"
    );
    let driver = driver(&db, &gitea, &jobs);
    driver.run(&["run"]).exits(0).says("12 inserted").says("3 inserted");

    // Its times are whole seconds.
    std::thread::sleep(std::time::Duration::from_millis(1100));
    gitea.ask("DELETE", &format!("/api/v1/repos/{USER}/shop/issues/comments/{}", comments[0]["id"]), Value::Null);
    post("issues/1/comments", json!({"body": "mended"}));
    gitea.ask("PATCH", &format!("/api/v1/repos/{USER}/shop/issues/3"), json!({"state": "closed"}));
    driver.run(&["run"]).exits(0);
    assert_eq!(db.run("SELECT number FROM issues WHERE state = 'closed'"), "3");
    assert_eq!(db.run("SELECT issue, body FROM comments ORDER BY id"), "1|seen\n2|seen\n1|mended");
    assert_eq!(crate::last_run(&mut db, "partitions_completed"), "2");
}

#[test]
#[cfg_attr(not(installed = "pygeoapi"), ignore = "needs pygeoapi")]
fn pygeoapis_features_are_read_by_their_links() {
    let (pygeoapi, mut db) = (Service::pygeoapi(35), Database::new(items::TABLE));
    let job = "[jobs.t]\nsource = 's'\ntable = 't'\ncolumns.v = '/properties/name'\nrequest.url = 'collections/places/items?f=json'\n";
    let keys = suggested(&driver(&db, &pygeoapi, job));
    assert!(keys.contains("$.links[?@.rel=='next'].href"), "{keys}");
    driver(&db, &pygeoapi, &format!("{job}{keys}")).run(&["run"]).exits(0).says("4 pages, 35 fetched, 35 inserted");
    assert_eq!(db.run("SELECT v FROM t WHERE id = 35"), "place 35");
}
