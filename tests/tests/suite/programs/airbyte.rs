//! Airbyte's protocol.

use super::*;

const READ: &str = "'read', '--catalog', '{catalog_file}', '--state', '{state_file}', '--config', 'x.json'";
const KEYS: &str = "reply.format = 'airbyte'\nalso = [{ table = 'u', stream = 'crm.users' }]\n";
const SOURCE: &str = r#"
if [ "$*" = 'discover --config x.json' ]; then cat streams; else cp "$3" catalog; cp "$5" state; echo 'a line of its log'; cat said; fi"#;

fn source(keys: &str) -> Stage {
    let stage = Stage::new(&format!("{} CREATE TABLE u (LIKE t INCLUDING ALL)", items::TABLE), READ, keys, SOURCE);
    let stream = |name: &str, namespace: Option<&str>, modes: &[&str]| {
        json!({"name": name, "namespace": namespace, "supported_sync_modes": modes, "source_defined_primary_key": [["id"]],
            "json_schema": {"properties": {"id": {"type": "number", "airbyte_type": "integer"}}}})
    };
    let streams = [
        stream("t", None, &["full_refresh", "incremental"]),
        stream("users", Some("crm"), &["full_refresh"]),
        stream("users", Some("shop"), &["full_refresh"]),
    ];
    stage.driver.write("streams", json!({"type": "CATALOG", "catalog": {"streams": streams}}).to_string());
    stage
}

fn record(stream: &str, id: usize) -> Value {
    let namespace = (stream == "users").then_some("crm");
    json!({"type": "RECORD", "record": {"stream": stream, "namespace": namespace, "emitted_at": 1, "data": {"id": id}}})
}

fn of_stream(stream: &str, at: usize) -> Value {
    json!({"type": "STREAM", "stream": {"stream_descriptor": {"name": stream}, "stream_state": {"at": at}}})
}

fn state(state: &Value) -> Value {
    json!({"type": "STATE", "state": state})
}

fn given(stage: &Stage, file: &str) -> Value {
    serde_json::from_str(&stage.read(file)).unwrap()
}

#[test]
fn the_catalog_asks_for_the_jobs_streams_and_each_keeps_its_state() {
    let mut stage = source(KEYS);
    stage.say(&[record("t", 1), state(&of_stream("t", 1)), record("users", 7), state(&of_stream("users", 1))]).run(0);
    let asked = given(&stage, "catalog");
    let modes = asked["streams"].as_array().unwrap().iter().map(|it| json!([it["stream"]["name"], it["sync_mode"]]));
    assert_eq!(Value::from_iter(modes), json!([["t", "incremental"], ["users", "full_refresh"]]));
    assert_eq!((given(&stage, "state"), stage.ids("t"), stage.ids("u")), (json!([]), "1".into(), "7".into()));

    stage.say(&[state(&of_stream("t", 2))]).run(0);
    let global = json!({"type": "GLOBAL", "global": {"shared_state": {"lsn": 5}, "stream_states": []}});
    stage.say(&[state(&global)]).run(0);
    assert_eq!(given(&stage, "state"), json!([of_stream("t", 2), of_stream("users", 1)]));
    stage.run(0);
    assert_eq!(given(&stage, "state"), json!([global]));
}

#[test]
fn an_error_trace_makes_the_pass_partial_even_with_exit_status_0() {
    let mut stage = source(&format!("{KEYS}replace = true"));
    stage.say(&[record("t", 1), record("t", 2), record("users", 1)]).run(0);
    let incomplete =
        json!({"type": "STREAM_STATUS", "stream_status": {"status": "INCOMPLETE", "stream_descriptor": {"name": "t"}}});
    for (message, words) in [
        (
            json!({"type": "TRACE", "trace": {"type": "ERROR", "error": {"message": "the token has expired"}}}),
            "the token has expired",
        ),
        (json!({"type": "TRACE", "trace": incomplete}), "is incomplete"),
        (json!({"type": "LOG", "log": {"level": "FATAL", "message": "out of memory"}}), "out of memory"),
    ] {
        stage.say(&[record("t", 1), message, record("users", 2)]).run(1).says(words);
    }
    assert_eq!((stage.ids("t"), stage.ids("u")), ("1 2".into(), "1 2".into()));
    stage.say(&[record("t", 1), json!({"type": "LOG", "log": {"level": "WARN", "message": "slow"}})]).run(0);
    stage.run(0);
    assert_eq!(stage.ids("t"), "1");
}

#[test]
fn a_stream_that_discover_does_not_name_is_an_error() {
    let stage = source(KEYS);
    for stream in ["user", "users"] {
        stage.configure(READ, &KEYS.replace("crm.users", stream)).run(1).says("which are: t, crm.users, shop.users");
    }
    stage.driver.write(
        "streams",
        json!({"type": "TRACE", "trace": {"type": "ERROR", "error": {"message": "no api_key"}}}).to_string(),
    );
    stage.run(1).says("no api_key");
    stage.configure("'read'", KEYS).run(2).says("{catalog_file}");
}

#[test]
fn preview_proposes_tables_from_the_catalog_alone() {
    let mut stage = source(KEYS);
    stage.say(&[]);
    stage.db.run("DROP TABLE t, u");
    let sql = stage.driver.run(&["preview", "--sql"]).exits(0).says("id bigint").stdout;
    stage.db.run(&sql);
    stage.say(&[record("users", 1)]).run(0).says("1 inserted");
}
