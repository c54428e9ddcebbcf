use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::sites::items;

use crate::collector;

#[test]
fn each_remedy_cures_its_problem() {
    let site = items::site(10);
    let mut db = Database::new("CREATE TABLE t (n serial, id bigint, v text); DROP EXTENSION pg_intake");
    let role = db.role("collector");
    let driver = Driver::new(&db, &items::job("t", &site, "key = ['id']")).env("PGUSER", &role);
    let mut applied = Vec::new();
    // The last round has a key with no index, which is a definition that the database refuses.
    for status in [1, 1, 2] {
        for finding in driver.run(&["--json", "validate"]).exits(status).json() {
            let statement = finding["remedy"].as_str().unwrap().strip_prefix("Run: ").unwrap();
            db.run(statement);
            applied.push(statement.split(' ').take(2).collect::<Vec<_>>().join(" ").replace(&role, "ROLE"));
        }
    }
    let expected = [
        "CREATE EXTENSION",
        "SELECT intake.grant_access('ROLE',",
        "GRANT pg_read_all_stats",
        "CREATE UNIQUE",
        "GRANT SELECT,",
        "GRANT USAGE",
    ];
    assert_eq!(applied, expected);
    assert_eq!(driver.run(&["validate"]).exits(0).output(), "ok: 1 job(s) can run\n");
    assert_eq!((site.requests().len(), db.number("SELECT count(*) FROM intake.jobs")), (0, 0));
    driver.run(&["run"]).exits(0).says("10 inserted");
}

#[test]
fn every_problem_is_listed_at_once() {
    let site = items::site(10);
    let (mut db, driver) = collector(&site, "");
    let config = items::job("t", &site, "request.query.key = '${UNSET_KEY}'\nafter = 'CALL no_such()'")
        + &items::job("missing", &site, "")
        + "[jobs.late]\nfollows = ['nobody']\nafter = 'SELECT 1; SELECT 2'";
    driver.write("intake.toml", config);
    let validated = driver
        .run(&["validate"])
        .exits(2)
        .says("UNSET_KEY is not set")
        .says("no_such")
        .says("pg-intake run --create missing")
        .says("\"nobody\"");
    assert_eq!(validated.stdout.matches("error: ").count(), 4, "{}", validated.stdout);

    driver.write("intake.toml", items::job("t", &site, ""));
    db.run("UPDATE pg_extension SET extversion = '0.0.1' WHERE extname = 'pg_intake'");
    for command in ["validate", "run"] {
        driver.run(&[command]).exits(1).says("version 0.0.1").says("ALTER EXTENSION pg_intake UPDATE");
    }
    driver.env("PGDATABASE", "absent").run(&["validate"]).exits(1).says("cannot connect").says("5432");
}

#[test]
fn a_typo_in_the_file_is_told_as_a_run_would_tell_it() {
    let site = items::site(10);
    let (_db, driver) = collector(&site, "");
    for typo in ["settings.on_bad_records = 'reject'", "columns.nmae = 'v'"] {
        driver.write("intake.toml", items::job("t", &site, typo));
        for command in ["validate", "run"] {
            driver.run(&[command]).exits(2).says("intake.toml, line ");
        }
    }
    driver.write("intake.toml", "[sources.idle]\nrate = '1/1s'");
    driver.run(&["validate"]).exits(0).says("no job uses [sources.idle]").says("the file has no job");
}

#[test]
fn validate_warns_where_windows_and_values_would_be_in_different_zones() {
    let site = intake_tests::sites::items::site(1);
    let windows = "windows = { from = '2026-01-01', step = '1 month' }\nrequest.query.from = '{window.start}'";
    let zoned = format!("{windows}\nsettings.time_zone = 'UTC'");
    for (keys, zone, warns) in [
        (windows, "Asia/Seoul", true),
        (windows, "Europe/London", true),
        (windows, "Etc/UTC", false),
        (&zoned, "Asia/Seoul", false),
        ("", "Asia/Seoul", false),
    ] {
        let (_db, driver) = crate::collector(&site, keys);
        let finished = driver.env("PGOPTIONS", &format!("-c TimeZone={zone}")).run(&["validate"]).exits(0);
        assert_eq!(finished.stdout.contains("time_zone is not set"), warns, "{zone} {keys}");
    }
}

#[test]
fn a_column_that_nothing_can_feed_and_a_follow_up_without_the_right_are_named() {
    let (site, mut db) = (
        items::site(1),
        Database::new("CREATE TABLE t (id int PRIMARY KEY, v text NOT NULL); CREATE TABLE closed (n int)"),
    );
    let (role, _) = crate::jobs::access::with_level(&mut db, "collector", "operator");
    db.run(&format!("GRANT ALL ON t TO {role}; GRANT pg_read_all_stats TO {role}; CREATE MATERIALIZED VIEW \"My totals\" AS SELECT count(*) FROM t"));
    let driver = Driver::new(&db, "").env("PGUSER", &role);
    let validate = |config: String| {
        driver.write("intake.toml", config);
        driver.run(&["validate"])
    };
    let html = |fields: &str| {
        format!(
            "[jobs.t]\ntable = 't'\nrequest.url = '{}'\nreply = {{ format = 'html', envelope = 'table', records = 'tr', fields = {fields} }}",
            site.url
        )
    };
    for config in [items::job("t", &site, "columns.v = false"), html("{ id = 'td' }")] {
        validate(config).exits(0).says("nothing feeds column \"v\"");
    }
    for config in [items::job("t", &site, ""), html("{ id = 'td', V = 'th' }")] {
        assert_eq!(validate(config).exits(0).output(), "ok: 1 job(s) can run\n");
    }
    validate(items::job("t", &site, "after = 'INSERT INTO closed VALUES (1)'"))
        .exits(2)
        .says("permission denied for table closed");
    let refresh = |how: &str| {
        items::job("t", &site, &format!("after = ['ANALYZE t', 'refresh materialized view {how} \"My totals\"']"))
    };
    db.run(validate(refresh("")).exits(1).says("belongs to role postgres").stdout.split_once("Run: ").unwrap().1);
    validate(refresh("")).exits(0);
    validate(refresh("concurrently")).exits(1).says("no unique index");
}
