//! Damaged input gives an answer or an ordinary error: no crash, and no internal error.

use intake_tests::database::literal;
use intake_tests::mutate::{mutate, rounds};
use serde_json::{Value, json};

use super::*;

const DATES: &[&str] = &[
    "2026-03-04 05:06:07.123456+09:00",
    "20260304050607",
    "2026년 3월 4일 (수) 10:00",
    "2024.12.05(10:00)",
    "Wed, 04 Mar 2026 05:06:07 GMT",
    "1772600767.5",
];
const NUMBERS: &[&str] = &["-1,234,567.890", "1.2e1", "+32767", "99.9995", "0.00012", "9223372036854775807"];
const NESTED: &[&str] =
    &[r#"[[1, 2], [3, null]]"#, r#"{"a": "7", "B": ["가", "\ud83d\ude00"]}"#, r#""{1,2}""#, r#""a\u0000\\""#];

fn survives(db: &mut Database, sql: &str) -> bool {
    let result = db.attempt(sql);
    assert!(!result.as_ref().is_err_and(|error| error.code().code().starts_with("XX")), "{sql:.3000}\n{result:?}");
    result.is_ok()
}

#[test]
fn any_value_is_stored_or_rejected_and_then_replays_as_a_no_op() {
    let kinds: [(&str, &[&str]); 3] = [
        ("date timestamp(2) timestamptz time interval", DATES),
        ("smallint bigint numeric numeric(7,3) float4 boolean varchar(5) uuid", NUMBERS),
        ("jsonb json int[] text[] pair text", NESTED),
    ];
    let (mut db, mut random) = (Database::new("CREATE TYPE pair AS (a int, b text[])"), fastrand::Rng::with_seed(34));
    for (column, seeds) in
        kinds.into_iter().flat_map(|(types, seeds)| types.split(' ').map(move |column| (column, seeds)))
    {
        db.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, v {column})"));
        for _ in 0..rounds(4) {
            let mut value = || match mutate(&mut random, seeds) {
                text if seeds == NESTED && serde_json::from_str::<&serde_json::value::RawValue>(&text).is_ok() => text,
                text => json!(text).to_string(),
            };
            let records =
                (0..250).map(|id| format!(r#"{{"id": {id}, "v": {}}}"#, value())).collect::<Vec<_>>().join(",");
            let rule = if column.starts_with("timestamp") {
                ["epoch", "YYYYMMDDHH24MI", "%Y-%m-%dT%H:%M%z"]
                    .get(random.usize(..4))
                    .map_or(json!({}), |format| json!({"format": format}))
            } else {
                json!({})
            };
            let call = format!(
                r#"FROM intake.upsert('t', {}, NULL, '{{"v": {rule}}}', '{{"on_bad_record": "reject"}}')"#,
                literal(&format!("[{records}]"))
            );
            assert_eq!(
                db.run(&format!("SELECT received, rejects @? '$[*].sqlstate ? (@ starts with \"XX\")' {call}")),
                "250|f",
                "{column}"
            );
            assert_eq!(db.run(&format!("SELECT inserted + updated {call}")), "0", "{column}");
        }
    }
}

#[test]
fn any_text_argument_is_read_or_refused() {
    let mut db = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, v text, at timestamptz); SELECT intake.define_job('j', 't'), intake.define_also('j', 'a', 't'); SET statement_timeout = '10s'",
    );
    let records = r#"[{"id": 1, "v": "a\u00e9", "at": "2026-01-02", "n": {"x": [1.5, null]}}, {"ID": "2", "V": null}]"#;
    let calls = [
        ("upsert('t', @)", records),
        ("record_audit('j', 'a', @)", records),
        ("suggest_table('x', @)", records),
        (
            "upsert('t', '[{\"id\": 1, \"n\": {\"x\": [\"20260102\"]}}]', NULL, @)",
            r#"{"at": {"from": "/n/x/0", "extract": "(\\d+)", "format": "YYYYMMDD"}, "v": "$record"}"#,
        ),
        (
            "define_job('k', 't', NULL, NULL, @)",
            r#"{"batch_min": 25, "batch_timeout": "250ms", "time_zone": "+09:00", "refresh_every": "3 days", "replace": ["v"]}"#,
        ),
        ("define_source('s', @)", r#"{"rate": "5/1s", "budget": 950, "budget_resets": "00:00 Asia/Seoul"}"#),
        (
            "preview_partition('[1]', @)",
            r#"{"from": "2026-01-31", "until": "2026-06-01", "step": "1 month", "lookback": "3 days"}"#,
        ),
        (
            "apply_page(token, '[]', also => @), intake.finish_run(r) FROM intake.start_run('j') r, intake.claim_partition(r)",
            r#"{"a": [{"id": 1, "v": "some text, so that most changes leave the list's name as it is"}]}"#,
        ),
        ("_id_set(@)", "{{1,2},{NULL,-9223372036854775808}}"),
    ];
    let mut random = fastrand::Rng::with_seed(35);
    for (call, seed) in calls {
        let mut attempt = || {
            survives(&mut db, &format!("SELECT intake.{}", call.replace('@', &literal(&mutate(&mut random, &[seed])))))
        };
        assert!((0..rounds(300)).filter(|_| attempt()).count() > 30, "{call}");
    }
}

#[test]
fn every_function_takes_null_for_every_argument() {
    let mut db = Database::new("");
    let calls = db.run(
        "SELECT to_json(format('SELECT intake.%I(%s)', proname, (SELECT string_agg('NULL::' || t::regtype, ', ') FROM unnest(proargtypes) t)))
         FROM pg_proc WHERE pronamespace = 'intake'::regnamespace AND prokind = 'f'",
    );
    let refused =
        calls.lines().filter(|call| !survives(&mut db, serde_json::from_str::<Value>(call).unwrap().as_str().unwrap()));
    assert!(refused.count() > 30);
}
