//! No setting of the caller's changes what is stored, deleted or delivered.

use intake_tests::sql_source;

use super::*;

const ODD: [&str; 4] = [
    "SET datestyle = 'German, DMY'; SET intervalstyle = sql_standard; SET extra_float_digits = -14; SET bytea_output = escape",
    "SET datestyle = 'SQL, MDY'; SET intervalstyle = iso_8601; SET array_nulls = off; SET xmloption = document; SET quote_all_identifiers = on",
    "SET standard_conforming_strings = off; SET plan_cache_mode = force_custom_plan; SET search_path = pg_temp, public, pg_catalog",
    "SET lc_monetary = 'de_DE.UTF-8'; SET lc_numeric = 'de_DE.UTF-8'; SET lc_time = 'de_DE.UTF-8'; SET plan_cache_mode = force_generic_plan",
];

const SCHEMA: &str = r#"
    CREATE TABLE t (id float8 PRIMARY KEY, span interval, days daterange, list text[], bytes bytea, part xml, price money,
        status text CHECK (status IN ('on', 'off')), due date);
    INSERT INTO t (id) VALUES (0.7);
    CREATE VIEW lists AS SELECT 0.1234567::float8 AS share, interval '-1 day 2 hours' AS span, daterange('2026-03-04', NULL) AS days"#;

const RECORDS: &str = r#"[
    {"id": 0.1234567, "span": "-1 2:03:04", "days": "[2026-03-04,2026-04-03)", "list": "{NULL}", "bytes": "\\x00ff",
        "part": "a<b/>", "price": 12.5, "status": "on", "due": "2099-03-04"},
    {"id": 0.1234568, "status": "on"}, {"id": 3, "days": "[03/04/2026,)"}]"#;

/// What a job, an audit and a sink leave behind, when each call is made under the settings.
fn work(cluster: &Cluster, settings: &str) -> String {
    let mut db = cluster.database(SCHEMA);
    let mut caller = Session::plain(&db.url());
    caller.run(settings);
    caller.run(
        r#"SELECT intake.define_sink('s', '{a_b}');
        SELECT intake.define_job('j', 't', settings => '{"replace": [], "emit_changes": "a_b", "on_bad_record": "reject",
            "audit_published": {"span": "-1 2:03:04", "days": "[2026-03-04,2026-04-03)"}}');
        SELECT intake.define_partitions('j', intake.partitions_from('lists', '{share,span,days}'));
        SELECT intake.track_cases('j', '{id}', 'status', 'due', '{"active": "on", "vanished": "off"}', '{"confirm_after": "1h"}')"#,
    );
    let run = start(&mut caller);
    let token = claim(&mut caller, run);
    caller.0.execute(&format!("SELECT intake.apply_page('{token}', $1::text, last => true)"), &[&RECORDS]).unwrap();
    assert_eq!(finish(&mut caller, run), "completed");
    for wait in ["0", "59 minutes", "2 minutes"] {
        db.advance_clock(wait);
        caller.run("SELECT intake.observe_case('j', '{0.1234568}', 'absent')");
    }
    caller.run(
        r#"SELECT intake.record_audit('j', partition, '[{"id": 0.1234567}, {"id": 0.1234568}, {"id": 0.7654321}]') FROM intake.partitions;
        SELECT intake.emit('axb', NULL, NULL)"#,
    );
    caller.refuses(
        r#"SELECT intake.define_partitions('j', NULL, '{"from": "03/04/2026", "step": "1 day"}')"#,
        "22007",
        "03/04/2026",
    );
    Session::plain(&db.url()).run(
        "SELECT * FROM t ORDER BY id; SELECT partition FROM intake.partitions; SELECT position FROM intake.rejects;
         SELECT case_key, to_state FROM intake.case_events ORDER BY id; SELECT loss, key FROM intake.lost_keys;
         SELECT key, payload FROM intake.claim_events('s')",
    )
}

#[test]
fn the_same_calls_leave_the_same_rows_and_events_under_any_settings() {
    let cluster = Cluster::speaking_german();
    let expected = work(&cluster, "");
    for part in [
        "0.1234567|-1 days +02:03:04|[2026-03-04,2026-04-03)|{NULL}|\\x00ff|a<b/>|$12.50|on|2099-03-04",
        "\n3\n{0.1234568}|suspected\n{0.1234568}|vanished\n",
        "missing|{\"id\": 0.7654321}\nunpublished|{\"id\": 0.1234568}",
        r#""price": "$12.50""#,
        r#""change": "delete""#,
    ] {
        assert!(expected.contains(part), "no {part} in:\n{expected}");
    }
    for settings in ODD {
        assert_eq!(work(&cluster, settings), expected, "{settings}");
    }
}

#[test]
fn the_extension_installs_the_same_whether_or_not_a_backslash_escapes() {
    let mut db = Database::new("DROP EXTENSION pg_intake");
    db.run("SET standard_conforming_strings = off");
    db.run("CREATE EXTENSION pg_intake");
    with_level(&mut db, "operator", "operator").1.run("TABLE intake.alerts");
    for file in sql_source::files() {
        let code = file.text.lines().filter(|line| !line.trim_start().starts_with("--"));
        for line in code.filter(|line| line.contains('\\')) {
            let pieces: Vec<_> = line.split('\'').collect();
            let mut strings = pieces.windows(2).step_by(2);
            assert!(strings.all(|pair| !pair[1].contains('\\') || pair[0].ends_with('E')), "{}: {line}", file.path);
        }
    }
}
