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
        (extra("decimal_mark = ','"), 12, "a setting goes under `settings`"),
        (extra("time_zone = 'UTC'"), 12, "a setting goes under `settings`"),
        (extra("after = 'unclosed"), 12, "string"),
        (extra("request.timeout = 5"), 12, "duration"),
        (extra("request.query.x = '{pgae}'"), 12, "unknown variable {pgae}"),
        (extra("request.query.x = '{window.start:%!}'"), 12, "invalid format"),
        (extra("request.query.x = '${UNSET_NAME}'"), 12, "UNSET_NAME is not set"),
        (extra("settings.batch_mx = 5"), 12, "batch_max"),
        (extra("settings.time_zone = 'Mars/Base'"), 12, "unknown time zone"),
        (extra("columns.v = { value = '${HOME}' }"), 12, "environment"),
        (extra("columns.vv = 'v'"), 12, "column \"vv\""),
        (extra("key = 'v'"), 12, "CREATE UNIQUE INDEX"),
        (extra("source = 'nowhere'"), 12, "[sources.nowhere]"),
        (extra("source = 's'\n[sources.s]\nrate = 'fast'"), 14, "\"rate\""),
        (extra("preset = 'data.go.kr'"), 12, "data-go-kr"),
        (extra("partitions = ['a']"), 12, "{partition"),
        (extra("reply.rules = [{ at = '/x', then = 'ok' }]"), 12, "\"is\" or \"exists\""),
        (edited("\"page\"\n", "\"pages\"\n"), 10, "did you mean `page`?"),
        (edited("{page}", "1"), 10, "no {page}"),
        (edited("/items", "data.items"), 8, "/data/items"),
        (edited("/items", "results[*]"), 8, "write \"/results\""),
        (edited("/total", "/pages[*]/total"), 9, "write \"/pages/*/total\""),
        (extra("request.path = '/orders'"), 12, "write the whole address in `url`"),
        (extra("request.params.a = 1"), 12, "did you mean `query`?"),
        (extra("rate = '1/1s'"), 12, "[sources.NAME]"),
        (extra("source = 's'\n[sources.s]\nrate = 10"), 14, "write \"10/1s\""),
        (extra("source = 's'\n[sources.s]\nblocked_for = 60"), 14, "write \"60s\""),
        (
            extra(
                "[[jobs.t.reply.rules]]\nstatus = 1\nthen = 'ok'\n[[jobs.t.reply.rules]]\nis = 1\nat = 'a.b'\nthen = 'ok'",
            ),
            17,
            "\"/a/b\"",
        ),
        (extra("[[jobs.t.also]]\ntable = 't'\nname = 'u'\nrecords = 'a[0]'"), 15, "\"/a/0\""),
        (extra("[[jobs.t.also]]\ntable = 't'\nname = 'u'\nrecords = '/a'\ncolumns.w = 'x'"), 16, "column \"w\""),
        (edited("table = \"t\"", "table = 'missing'"), 3, "\"missing\" does not exist"),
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

#[test]
fn a_followup_may_copy_to_a_file_of_the_server_but_not_through_the_client() {
    let site = items::site(1);
    for statement in ["COPY t FROM STDIN", "copy (TABLE t) to stdout (FORMAT csv)"] {
        let (_db, driver) = collector(&site, &format!("after = {statement:?}"));
        driver.run(&["run"]).exits(2).says("COPY cannot use STDIN or STDOUT");
    }
    let (mut db, driver) = collector(&site, r#"after = "COPY t TO '/dev/null'""#);
    driver.run(&["run"]).exits(0);
    assert_eq!(crate::last_run(&mut db, "followup"), "done");
}
