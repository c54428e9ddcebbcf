use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::sites::items;

use crate::collector;

#[test]
fn a_mistake_is_named_with_its_line_before_any_request() {
    let site = items::site(10);
    let (_db, driver) = collector(&site, "");
    let extra = |line: &str| items::job("t", &site, line);
    let edited = |from: &str, to: &str| extra("").replace(from, to);
    for (config, line, words) in [
        (extra("tabel = 'x'"), 12, "did you mean `table`?"),
        (extra("after = 'unclosed"), 12, "string"),
        (extra("request.timeout = 5"), 12, "duration"),
        (extra("request.query.x = '{pgae}'"), 12, "unknown variable {pgae}"),
        (extra("request.query.x = '{window.start:%!}'"), 12, "invalid format"),
        (extra("request.query.x = '${UNSET_NAME}'"), 12, "UNSET_NAME is not set"),
        (extra("settings.batch_mx = 5"), 12, "batch_max"),
        (extra("settings.time_zone = 'Mars/Base'"), 2, "unknown time zone"),
        (extra("columns.v = { value = '${HOME}' }"), 12, "environment"),
        (extra("columns.vv = 'v'"), 2, "column \"vv\""),
        (extra("key = 'v'"), 2, "CREATE UNIQUE INDEX"),
        (extra("source = 'nowhere'"), 2, "[sources.nowhere]"),
        (extra("source = 's'\n[sources.s]\nrate = 'fast'"), 13, "\"rate\""),
        (extra("preset = 'data.go.kr'"), 2, "data-go-kr"),
        (extra("partitions = ['a']"), 2, "{partition"),
        (extra("reply.rules = [{ at = '/x', then = 'ok' }]"), 2, "\"is\" or \"exists\""),
        (edited("\"page\"\n", "\"pages\"\n"), 10, "did you mean `page`?"),
        (edited("{page}", "1"), 2, "no {page}"),
        (edited("/items", "data.items"), 2, "/data/items"),
        (edited("table = \"t\"", "table = 'missing'"), 2, "\"missing\" does not exist"),
    ] {
        driver.write("intake.toml", config);
        driver.run(&["run"]).exits(2).says(&format!("intake.toml, line {line}:")).says(words);
    }
    driver.run(&["run", "other"]).exits(2).says("it has: t");
    driver.run(&["--config", "absent.toml", "run"]).exits(2).says("absent.toml");
    driver.run(&["rnu"]).exits(2).says("rnu");
    assert!(site.requests().is_empty());
}

#[test]
fn a_config_means_the_same_however_an_editor_saved_it() {
    let site = items::site(10);
    let (_db, driver) = collector(&site, "");
    let clean = items::job("t", &site, "# 낙찰 정보\nrequest.query.q = '서울'");
    let utf16: Vec<u8> = format!("\u{FEFF}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants = [
        format!("\u{FEFF}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace(" = ", "\t=  ").replace('\n', " \n\n  "),
        clean.trim().into(),
    ];
    for variant in variants.map(String::into_bytes).into_iter().chain([utf16]) {
        driver.write("intake.toml", variant);
        driver.run(&["run"]).exits(0).says("10 fetched");
        assert_eq!(site.take_requests()[0].query("q").unwrap(), "서울");
    }
    driver.write("intake.toml", b"\n# \xb3\xab\xc2\xfb\n");
    driver.run(&["run"]).exits(2).says("line 2: the file is not UTF-8");
}

#[test]
fn the_database_is_named_by_a_url_or_by_variables() {
    let site = items::site(10);
    let mut db = Database::new(items::TABLE);
    let config = format!("[database]\nurl = '${{DATABASE_URL}}'\n{}", items::job("t", &site, ""));
    for url in [db.url(), format!("postgresql://postgres@/{}?sslmode=prefer&host={}", db.name, db.host)] {
        Driver::new(&db, &config).env("PGDATABASE", "other").env("DATABASE_URL", &url).run(&["run"]).exits(0);
    }
    let status = Driver::new(&db, "").run(&["--json", "status"]).exits(0).json().remove(0);
    assert_eq!(status["jobs"][0]["last_outcome"], "completed");
    db.run("DROP EXTENSION pg_intake");
    Driver::new(&db, &items::job("t", &site, "")).run(&["run"]).exits(1).says("CREATE EXTENSION pg_intake");
    assert_eq!(db.number("SELECT count(*) FROM t"), 10);
}
