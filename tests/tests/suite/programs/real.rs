//! Connectors that are built on Meltano's and Airbyte's own libraries.

use intake_tests::driver::project_path;
use intake_tests::http::{Reply, Site, Switch};

use super::*;

/// Proposes the table, kills the first run once it has a checkpoint and `rows`, and lets the second end.
fn killed_half_way(job: &str, settings: Value, site: &Site, hold: &Switch, rows: usize) -> Database {
    let mut db = Database::new("");
    let driver = Driver::new(&db, job).env("PATH", &std::env::var("PATH").unwrap()).env("PYTHONDONTWRITEBYTECODE", "1");
    driver.write("settings.json", settings.to_string());
    db.run(&driver.run(&["preview", "--sql"]).exits(0).says("PRIMARY KEY (id)").stdout);
    hold.set(true);
    let running = driver.start(&["run"]);
    db.until(
        &format!("SELECT checkpoint IS NOT NULL AND (SELECT count(*) FROM t) >= {rows} FROM intake.partitions"),
        "t",
    );
    kill(running, &driver, &mut db);
    hold.set(false);
    site.take_requests();
    driver.run(&["run"]).exits(0);
    db
}

#[test]
fn a_tap_on_the_singer_sdk_is_resumed_with_nothing_lost() {
    let hold = Switch::default();
    let held = hold.clone();
    let site = Site::new(move |request| {
        let first = request.number("after") + (request.number("page") - 1) * 150 + 1;
        if first > 1000 {
            held.wait_while_on();
        }
        Reply::json(items::records(first..2001.min(first + 150)))
    });
    let (python, tap) = (std::env::var("INTAKE_TEST_PYTHON").unwrap(), project_path("tests/servers/tap_items.py"));
    let command = json!([python, tap, "--config", "settings.json", "--state", "{state_file}"]);
    let job = format!("[jobs.t]\ntable = 't'\nrequest.command = {command}\nreply.format = 'singer'");
    let properties = json!({"id": {"type": "integer"}, "v": {"type": "string"}});
    let settings = json!({"url": site.url, "key": ["id"], "cursor": "id", "properties": properties});
    let mut db = killed_half_way(&job, settings, &site, &hold, 1000);
    assert_eq!(site.take_numbers("after")[0], 1000);
    assert_eq!(db.run("SELECT count(*), max(id) FROM t WHERE v = 'item ' || id"), "2000|2000");
}

#[test]
#[cfg_attr(not(installed = "source-declarative-manifest"), ignore = "needs source-declarative-manifest")]
fn an_airbyte_manifest_is_resumed_with_nothing_lost() {
    let (hold, day) = (Switch::default(), |text: Option<String>| text.unwrap()[8..].parse::<usize>().unwrap());
    let held = hold.clone();
    let site = Site::new(move |request| {
        let days = day(request.query("from"))..=day(request.query("until"));
        // The library holds its output back until it has more to say.
        match days.end() {
            9.. => held.wait_while_on(),
            _ if held.is_on() => std::thread::sleep(std::time::Duration::from_millis(400)),
            _ => {}
        }
        let record = |day: usize, n: usize| json!({"id": day * 1000 + n, "day": format!("2026-03-{day:02}")});
        Reply::json(Value::from_iter(days.flat_map(|day| (0..300).map(move |n| record(day, n)))))
    });
    let command = json!([
        "source-declarative-manifest",
        "read",
        "--manifest-path",
        project_path("tests/servers/manifest.yaml"),
        "--config",
        "settings.json",
        "--catalog",
        "{catalog_file}",
        "--state",
        "{state_file}",
    ]);
    let job = format!("[jobs.t]\ntable = 't'\nrequest.command = {command}\nreply.format = 'airbyte'");
    let mut db = killed_half_way(&job, json!({"url": site.url}), &site, &hold, 1200);
    assert!(site.requests().iter().all(|request| day(request.query("from")) > 2));
    assert_eq!(db.run("SELECT count(*), count(DISTINCT day) FROM t"), "3000|10");
}
