//! Dates, times and zones.

use super::*;

const SEOUL: &str = r#", "time_zone": "Asia/Seoul""#;

#[test]
fn a_year_first_date_needs_no_format_under_any_date_style() {
    let mut db = Database::new("");
    let spellings = [
        "2026-03-04",
        "2026/3/4",
        "2026. 3. 4.",
        "20260304",
        "2026년 3월 4일",
        "4 Mar 2026",
        "04-MAR-2026",
        "March 4, 2026",
    ];
    let spellings = spellings.map(|text| format!("\"{text}\""));
    for order in ["MDY", "DMY", "YMD"] {
        db.run(&format!("SET datestyle = 'ISO, {order}'"));
        assert_stores(&mut db, "date", "", "", &spellings.each_ref().map(|json| (json.as_str(), "2026-03-04")));
    }
}

#[test]
fn a_date_that_could_mean_two_things_is_bad() {
    let mut db = Database::new("");
    let spellings = [
        "03/04/2026",
        "03042026",
        "26-03-04",
        "today",
        "1777447035",
        "2026-02-30",
        "4 Mar 26 10:00 -0500",
        "03/04/2026 10:00 America/Juneau",
        "2026-03-04 10:00 UTC+9",
        "2026-03-04 10:00 KST+9",
        "4 Mar 2026 10:00 GMT-03:00",
    ];
    let spellings = spellings.map(|text| format!("\"{text}\""));
    for column in ["date", "timestamp", "timestamptz"] {
        assert_stores(&mut db, column, "", "", &spellings.each_ref().map(|json| (json.as_str(), "bad")));
    }
}

#[test]
fn time_zone_is_the_zone_of_values_that_name_none() {
    let mut db = Database::new("");
    let instants = [
        (r#""2026-03-04 09:00""#, "2026-03-04 00:00:00+00"),
        (r#""4 Mar 2026 9:00 am""#, "2026-03-04 00:00:00+00"),
        (r#""2026-03-04T09:00:00Z""#, "2026-03-04 09:00:00+00"),
        (r#""Wed, 04 Mar 2026 09:00:00 -0100""#, "2026-03-04 10:00:00+00"),
        (r#""2026-03-04 09:00 UTC+00:00""#, "2026-03-04 09:00:00+00"),
        (r#""infinity""#, "infinity"),
    ];
    assert_stores(&mut db, "timestamptz", "", SEOUL, &instants);
    assert_stores(&mut db, "timestamptz", "", r#", "time_zone": "+09:00""#, &instants);
    let wall_times = [
        (r#""2026-03-04 09:00""#, "2026-03-04 09:00:00"),
        (r#""2026-03-04T00:00:00Z""#, "2026-03-04 09:00:00"),
        (r#""4 Mar 2026 00:00 GMT""#, "2026-03-04 09:00:00"),
    ];
    assert_stores(&mut db, "timestamp", "", SEOUL, &wall_times);
    assert_stores(&mut db, "timetz", "", SEOUL, &[(r#""09:00""#, "09:00:00+09")]);
    assert_stores(&mut db, "tstzrange", "", SEOUL, &[(r#""[2026-03-04 09:00,)""#, r#"["2026-03-04 00:00:00+00",)"#)]);
    assert_stores(&mut db, "timestamptz[]", "", SEOUL, &[(r#""{2026-03-04 09:00}""#, r#"{"2026-03-04 00:00:00+00"}"#)]);
    assert_eq!(db.run("SELECT timestamptz '2026-03-04'"), "2026-03-04 00:00:00+00");
}

#[test]
fn a_format_says_how_to_read() {
    let mut db = Database::new("");
    let cases = [(r#""03/04/2026""#, "2026-04-03"), (r#""31/02/2026""#, "bad"), (r#""""#, "NULL")];
    assert_stores(&mut db, "date", r#""format": "DD/MM/YYYY""#, "", &cases);
    let cases = [("202603040900", "2026-03-04 00:00:00+00")];
    assert_stores(&mut db, "timestamptz", r#""format": "YYYYMMDDHH24MI""#, SEOUL, &cases);
    let cases = [
        ("1772582400", "2026-03-04 00:00:00+00"),
        ("1.7725824e9", "2026-03-04 00:00:00+00"),
        ("1772582400.1234561", "2026-03-04 00:00:00.123456+00"),
        ("1772582400000", "bad"),
    ];
    assert_stores(&mut db, "timestamptz", r#""format": "epoch""#, SEOUL, &cases);
    assert_stores(&mut db, "date", r#""format": "epoch_ms""#, SEOUL, &[("1772582399000", "2026-03-04")]);
}

#[test]
fn a_format_may_be_a_pattern_of_strftime() {
    let mut db = Database::new("");
    let cases = [
        (r#""2024-08-18""#, "2024-08-18"),
        (r#""2024-8-1""#, "2024-08-01"),
        (r#""24-08-18""#, "bad"),
        (r#""2024-02-30""#, "bad"),
    ];
    assert_stores(&mut db, "date", r#""format": "%Y-%m-%d""#, "", &cases);
    assert_stores(&mut db, "date", r#""format": "%b %Y""#, "", &[(r#""Aug 2024""#, "2024-08-01")]);
    let cases = [(r#""08/18/24 12:30 AM""#, "2024-08-17 15:30:00+00"), (r#""08/18/24 12:30 AM EST""#, "bad")];
    assert_stores(&mut db, "timestamptz", r#""format": "%m/%d/%y %I:%M %p""#, SEOUL, &cases);
    let cases = ["-0300", "-03:00"].map(|zone| format!("\"2024-08-18T07:00:00.25{zone}\""));
    let cases = [&*cases[0], &cases[1], r#""2024-08-18T10:00:00.25Z""#].map(|text| (text, "2024-08-18 10:00:00.25+00"));
    assert_stores(&mut db, "timestamptz", r#""format": "%Y-%m-%dT%H:%M:%S.%f%z""#, SEOUL, &cases);
    for (format, words) in [
        ("%d/%m", "no year"),
        ("iso", "no year"),
        ("HH24:MI", "no year"),
        ("%Y-%m-%!", "invalid format"),
        ("M/D/YYYY", "a day is DD"),
        ("Month D, YYYY", "a day is DD"),
        ("yyyy-MM-dd HH:mm:ss", "the minute is MI"),
        ("%Y-W%W", "needs its day"),
        ("%F %R %Q", "by %z"),
    ] {
        db.refuses(&call("[]", &format!(r#"columns => '{{"v": {{"format": "{format}"}}}}'"#)), "22023", words);
    }
}

#[test]
fn a_format_never_makes_up_a_date() {
    let mut db = Database::new("");
    let zeros = ["0000-00-00", "2024-00-00", "2024-08-00", "0000-08-18", "24-08-18", "0000-00-00 00:00:00"]
        .map(|text| format!("\"{text}\""));
    for format in ["YYYY-MM-DD", "YYYY-MM-DD HH24:MI:SS", "%Y-%m-%d", "epoch"] {
        for column in ["date", "timestamptz"] {
            let cases = zeros.each_ref().map(|json| (json.as_str(), "bad"));
            assert_stores(&mut db, column, &format!(r#""format": "{format}""#), "", &cases);
        }
    }
    assert_stores(&mut db, "date", r#""format": "YYYYMMDD""#, "", &[("\"00000000\"", "bad"), ("20240800", "bad")]);
    assert_stores(&mut db, "date", r#""format": "\"Posted \"YYYY-MM-DD""#, "", &[(r#""n/a""#, "bad")]);
    let cases = [(r#""2024-08-18 12:30 +09:00""#, "2024-08-18"), (r#""2024-08""#, "bad")];
    assert_stores(&mut db, "date", r#""format": "YYYY-MM-DD HH:MI""#, "", &cases);
}

#[test]
fn a_format_loses_no_part_of_a_time() {
    let mut db = Database::new("");
    let cases = [
        (r#""2024-08-18T10:30:05""#, "2024-08-18 01:30:05+00"),
        (r#""2024-08-18T10:30:05Z""#, "2024-08-18 10:30:05+00"),
        (r#""2024-08-18T10:30:05-05:00""#, "2024-08-18 15:30:05+00"),
        (r#""2024-08-18T10:30:05.250-05:00""#, "bad"),
        (r#""2024-08-18""#, "bad"),
    ];
    assert_stores(&mut db, "timestamptz", r#""format": "YYYY-MM-DDTHH24:MI:SS""#, SEOUL, &cases);
    let cases = [
        (r#""18/08/2024 11:30""#, "2024-08-18 11:30:00+00"),
        (r#""18/08/2024 10:00-12:00""#, "bad"),
        (r#""18/08/2024 12:30""#, "bad"),
        (r#""18/08/2024 3:30 pm""#, "bad"),
    ];
    assert_stores(&mut db, "timestamptz", r#""format": "DD/MM/YYYY HH:MI""#, "", &cases);
    let cases = [(r#""2024-08-18 10:30:05.5""#, "2024-08-18 10:30:05.5+00"), (r#""2024-08-18 10:30:05+09:00""#, "bad")];
    assert_stores(&mut db, "timestamptz", r#""format": "YYYY-MM-DD HH24:MI:SS.US""#, "", &cases);
    assert_stores(
        &mut db,
        "date",
        r#""format": "IYYY-IW""#,
        "",
        &[(r#""2024-33""#, "2024-08-12"), (r#""0000-00""#, "bad")],
    );
    assert_stores(&mut db, "date", r#""format": "FMDD FMMonth YYYY""#, "", &[(r#""5 May 2024""#, "2024-05-05")]);
    let cases = [(r#""18 Aug 2024 12:30 PM""#, "2024-08-18 12:30:00")];
    assert_stores(&mut db, "timestamp", r#""format": "DD Mon YYYY HH:MI AM""#, "", &cases);
}

#[test]
fn a_timestamp_is_stored_as_the_cast_would_store_it() {
    let mut db = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, v timestamptz, wall timestamp(2), day date);
         SET timezone = 'America/New_York'",
    );
    // Half hours around both changes of the clocks, then days across the centuries.
    let records = db.run(
        r#"WITH times(at) AS (
               SELECT day + step * interval '30 min' FROM unnest('{2026-03-08,2026-11-01}'::date[]) day, generate_series(0, 8) step
               UNION ALL SELECT generate_series(timestamp '0001-01-01', '9999-01-01', '1499 days 07:13:11.123457')
           ), texts AS (SELECT row_number() OVER () id, to_json(at) #>> '{}' AS v FROM times),
           stored AS (INSERT INTO t SELECT id, v::timestamptz, v::timestamp, v::date FROM texts)
           SELECT json_agg(texts) FROM texts"#,
    );
    let outcome = db.upsert_with(&records, r#"columns => '{"wall": "v", "day": "v"}'"#);
    assert_eq!(outcome.summary(), format!("{} unchanged", db.number("SELECT count(*) FROM t")));
}
