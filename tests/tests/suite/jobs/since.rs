//! Marks.

use super::*;

fn incremental(kind: &str, since: &str, more: &str) -> Database {
    Database::new(&format!(
        r#"CREATE TABLE t (id int PRIMARY KEY, at {kind}); SELECT intake.define_job('j', 't', settings => '{{"since": {since}{more}}}')"#
    ))
}

/// Reads the pages in one pass, with `more` arguments for each. Gives its `{since}`.
fn pass(db: &mut Session, pages: &[serde_json::Value], more: &str) -> String {
    let run = start(db);
    let claim = db.run(&format!("SELECT token, variables ->> 'since' FROM intake.claim_partition({run})"));
    let (mut token, since) = claim.split_once('|').map(|(token, since)| (token.to_owned(), since)).unwrap();
    for (number, page) in pages.iter().enumerate() {
        token = apply(db, &token, &page.to_string(), &format!(", '{number}', {}{more}", number + 1 == pages.len()));
    }
    finish(db, run);
    since.into()
}

fn at<T: Into<serde_json::Value> + Copy>(records: &[(i32, T)]) -> serde_json::Value {
    records.iter().map(|&(id, at)| json!({"id": id, "at": at.into()})).collect()
}

fn mark(db: &mut Session) -> String {
    db.run("SELECT mark FROM intake.partitions")
}

#[test]
fn a_time_is_capped_by_when_the_pass_began_on_the_sources_clock() {
    let mut db =
        incremental("timestamptz", r#"{"column": "at", "start": "2020/1/1"}"#, r#", "time_zone": "Asia/Seoul""#);
    let records = [at(&[(1, "2021-01-01 09:00:00.5"), (2, "2020-06-01"), (3, "infinity")])];
    assert_eq!(pass(&mut db, &records, ""), "2020-01-01T00:00:00+09:00");
    assert_eq!(mark(&mut db), "2021-01-01T00:00:00.5+00:00");
    assert_eq!(
        pass(&mut db, &[at(&[(1, "2022-01-01 00:00:01Z")])], ", source_time => '2022-01-01Z'"),
        "2021-01-01T08:55:00+09:00"
    );
    assert_eq!(mark(&mut db), "2022-01-01T00:00:00+00:00");
    // Neither silence nor an older record takes it back.
    for page in [json!([]), json!(null), at(&[(4, "2021-06-01")])] {
        assert_eq!(pass(&mut db, &[page], ""), "2022-01-01T08:55:00+09:00");
    }
    assert!(last_run(&mut db, "warnings").contains("may not know the request's parameter"));
    pass(&mut db, &[json!([{"id": 5}])], "");
    assert!(last_run(&mut db, "warnings").contains("so the mark stays"));
}

#[test]
fn a_time_with_no_zone_goes_back_as_it_came() {
    for kind in ["timestamptz", "timestamp"] {
        let mut db = incremental(kind, r#"{"column": "at", "lookback": 0}, "time_zone": "America/Los_Angeles""#, "");
        db.run("SET timezone = 'Asia/Seoul'");
        assert_eq!(pass(&mut db, &[at(&[(1, "2021-01-01 12:00")])], ""), "");
        assert_eq!(pass(&mut db, &[json!([])], ""), "2021-01-01T12:00:00-08:00");
    }
}

#[test]
fn a_number_out_of_order_is_capped_by_the_pass_before() {
    let mut db = incremental("bigint", r#""at""#, "");
    let big = 90_000;
    for (pages, expected) in [
        (vec![at(&[(1, 5), (2, 9)]), at(&[(3, 7)])], String::new()),
        (vec![at(&[(1, 5), (2, 12)]), at(&[(3, 7)])], "9".into()),
        (vec![at(&[(1, 30), (2, 20)]), at(&[(3, 20)])], "30".into()),
        (vec![at(&[(1, 31), (2, big), (3, 32)])], big.to_string()),
    ] {
        pass(&mut db, &pages, "");
        assert_eq!(mark(&mut db), expected);
    }
    assert_eq!(pass(&mut db, &[json!([])], ""), (big - 1).to_string());
}

#[test]
fn a_pass_that_failed_or_was_partial_moves_no_mark_and_since_is_frozen() {
    let mut db = incremental("int", r#"{"column": "at", "full_every": "1 day"}"#, "");
    pass(&mut db, &[at(&[(1, 10)])], "");
    let run = start(&mut db);
    let token = claim(&mut db, run);
    let token = apply(&mut db, &token, &at(&[(2, 20)]).to_string(), ", '1', total => 3");
    db.run(&format!("SELECT intake.record_failure('{token}', 'http'), intake.finish_run({run})"));
    db.advance_clock("2 days");
    for _ in 0..2 {
        assert_eq!(pass(&mut db, &[at(&[(2, 20)])], ", total => 3"), "9");
    }
    assert_eq!(db.run("SELECT mark, state FROM intake.partitions"), "10|failed");
    assert_eq!([pass(&mut db, &[at(&[(2, 20)])], ""), pass(&mut db, &[json!([])], "")], ["", "19"]);
}

#[test]
fn only_a_full_pass_replaces_and_it_spares_what_lies_below_start() {
    let mut db = incremental("date", r#"{"column": "at", "start": "2020-01-01"}"#, r#", "replace": true"#);
    db.run("INSERT INTO t VALUES (1, '2019-12-31'), (2, '2020-01-01'), (3, NULL), (4, '2020-01-02')");
    let ids = "SELECT string_agg(id::text, ' ' ORDER BY id) FROM t";
    pass(&mut db, &[at(&[(5, "2021-01-01"), (6, "2021-01-02")])], "");
    assert_eq!(pass(&mut db, &[at(&[(6, "2021-01-02")])], ""), "2021-01-01T23:55:00+00:00");
    assert_eq!(db.run(ids), "1 2 3 5 6");
    assert_eq!(
        db.run("SELECT variables ->> 'since' FROM intake.partitions_to_audit('j')"),
        "2020-01-01T00:00:00+00:00"
    );

    db.run(r#"SELECT intake.record_audit('j', 'default', '[{"id": 6}, {"id": 7, "at": "2030-01-01"}]')"#);
    assert_eq!(mark(&mut db), "2021-01-02T00:00:00+00:00");
    let run = db.number(r#"SELECT intake.start_run('j', '{"repair": true}')"#);
    let token = claim(&mut db, run);
    apply(&mut db, &token, &at(&[(6, "2021-01-02"), (7, "2020-05-01")]).to_string(), ", last => true");
    assert_eq!([finish(&mut db, run), db.run(ids)], ["completed", "1 2 3 6 7"]);

    db.run(r#"SELECT intake.define_job('j', 't', settings => '{"since": {"column": "at", "start": "2010-01-01"}}')"#);
    assert_eq!([mark(&mut db), pass(&mut db, &[json!([])], "")], ["", "2010-01-01T00:00:00+00:00"]);
}

#[test]
fn a_typo_in_since_is_refused_at_its_line() {
    let site = items::site(1);
    let asks = "request.query.after = '{since}'\n";
    for (keys, words) in [
        ("since = 'id'".to_owned(), "line 12: job \"t\": the job has since, and its request has no {since}"),
        (asks.into(), "{since} needs \"since\""),
        (
            format!("{asks}since = 'idd'"),
            "line 13: job \"t\": column \"idd\" in since is not in table public.t. Did you mean \"id\"",
        ),
        (format!("{asks}since = 'v'"), "neither a time nor a number"),
        (format!("{asks}since = {{ column = 'id', start = 2024-01-01 }}"), "is a number, and its start is not"),
        (format!("{asks}since = {{ column = 'id', lookback = '5min' }}"), "is a number, and its lookback is not"),
        (
            format!("{asks}since = {{ colum = 'id' }}"),
            "line 13: job \"t\": in setting \"since\": unknown setting \"colum\". Did you mean \"column\"",
        ),
    ] {
        collector(&site, &keys).1.run(&["run"]).exits(2).says(words);
    }
}

#[test]
fn a_format_that_ends_in_z_is_given_in_utc() {
    let site = items::site(0);
    let keys = "since = { column = 'at', start = 2024-01-01 }\nsettings.time_zone = 'Asia/Seoul'\n\
                request.query.since = ['{since}', '{since:%Y-%m-%dT%H:%M:%SZ}', '{since:%Y%m%d}', '{since:%s}']";
    let (mut db, driver) = collector(&site, keys);
    db.run("ALTER TABLE t ADD at timestamptz");
    driver.run(&["run"]).exits(0);
    let expected =
        "since=2024-01-01T00%3A00%3A00%2B09%3A00&since=2023-12-31T15%3A00%3A00Z&since=20240101&since=1704034800";
    assert!(site.requests()[0].target.ends_with(expected), "{}", site.requests()[0].target);
}

#[test]
fn a_job_that_replaces_any_table_reads_in_full_each_week_unless_told_otherwise() {
    let also = r#"CREATE TABLE u (id int PRIMARY KEY); SELECT intake.define_also('j', 'u', 'u', settings => '{"replace": true}')"#;
    for (since, more, further, is_full, rows) in [
        (r#""at""#, r#", "replace": true"#, "", true, 1),
        (r#""at""#, "", also, true, 2),
        (r#""at""#, "", "", false, 2),
        (r#"{"column": "at", "full_every": "never"}"#, r#", "replace": true"#, "", false, 2),
    ] {
        let mut db = incremental("int", since, more);
        db.run(further);
        pass(&mut db, &[at(&[(1, 10), (2, 20)])], "");
        db.advance_clock("6 days");
        assert_eq!((&*pass(&mut db, &[at(&[(2, 20)])], ""), count(&mut db)), ("19", 2));
        db.advance_clock("2 days");
        assert_eq!((pass(&mut db, &[at(&[(2, 20)])], "").is_empty(), count(&mut db)), (is_full, rows), "{since}{more}");
    }
}
