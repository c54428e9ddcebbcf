//! Singer's protocol.

use super::*;

const STATE: &str = "'--state', '{state_file}'";
const SINGER: &str = "reply.format = 'singer'\n";
const SPEAK: &str = "cat \"$2\" >state; cat said";

fn schema(stream: &str) -> Value {
    json!({"type": "SCHEMA", "stream": stream, "key_properties": ["id"], "schema": {"properties": {"id": {"type": "integer"}}}})
}

fn record(stream: &str, id: usize) -> Value {
    json!({"type": "RECORD", "stream": stream, "record": {"id": id}})
}

fn state(at: usize) -> Value {
    json!({"type": "STATE", "value": {"at": at}})
}

fn two_tables() -> String {
    format!("{} CREATE TABLE u (LIKE t INCLUDING ALL);", items::TABLE)
}

#[test]
fn a_state_commits_with_the_records_before_it_and_comes_back() {
    let mut stage = Stage::new(
        &two_tables(),
        STATE,
        &format!("{SINGER}also = [{{ table = 'u' }}]"),
        &format!("{SPEAK}; sleep 1000"),
    );
    stage.say(&[schema("t"), schema("u"), record("t", 1), record("u", 1), state(1), record("t", 2)]);
    let running = stage.driver.start(&["run"]);
    stage.db.until("SELECT count(*) FROM t", "2");
    kill(running, &stage.driver, &mut stage.db);
    assert_eq!(stage.read("state"), "{}");

    stage.script(&format!("{SPEAK}; exit 1")).say(&[record("t", 2), state(2), record("u", 2)]).run(1);
    assert_eq!(stage.read("state"), r#"{"at":1}"#);
    stage.script(SPEAK).say(&[record("u", 2), record("t", 3), record("other", 1), record("other", 2), state(3)]);
    stage.run(0).says("2 of other");
    assert_eq!(
        (stage.read("state"), stage.ids("t"), stage.ids("u")),
        (r#"{"at":2}"#.into(), "1 2 3".into(), "1 2".into())
    );
    for _ in 0..2 {
        stage.say(&[]).run(0);
        assert_eq!(stage.read("state"), r#"{"at":3}"#);
    }
}

#[test]
fn a_state_does_not_pass_a_record_that_failed() {
    let mut stage = Stage::new(items::TABLE, STATE, &format!("{SINGER}paging.size = 2"), SPEAK);
    let bad = json!({"type": "RECORD", "stream": "t", "record": {"id": "three"}});
    stage.say(&[
        record("t", 1),
        state(1),
        record("t", 2),
        state(2),
        bad,
        state(3),
        record("t", 4),
        state(4),
        record("t", 5),
        state(5),
    ]);
    stage.run(1).says("three");
    stage.run(1);
    assert_eq!((stage.read("state"), stage.ids("t")), (r#"{"at":1}"#.into(), "1 2".into()));
}

#[test]
fn another_command_or_set_of_streams_forgets_the_state() {
    let stage = Stage::new(&two_tables(), STATE, SINGER, SPEAK);
    stage.say(&[record("t", 1), record("u", 1), state(1)]).run(0);
    let also = format!("{SINGER}also = [{{ table = 'u' }}]");
    for (arguments, keys) in [(STATE, &*also), ("'--state', '{state_file}', '--all'", &*also)] {
        stage.configure(arguments, keys).run(0);
        assert_eq!(stage.read("state"), "{}");
        stage.run(0);
        assert_eq!(stage.read("state"), r#"{"at":1}"#);
    }
}

#[test]
fn a_stream_that_the_tap_does_not_have_is_an_error_in_every_run() {
    let stage = Stage::new(items::TABLE, STATE, "reply = { format = 'singer', stream = 'order' }", SPEAK);
    stage.say(&[schema("orders"), record("orders", 1), state(1)]);
    for _ in 0..2 {
        stage.run(1).says(r#"it has no stream "order", and has: orders"#);
    }
    stage.script("echo 'INFO starting'").run(1).says("a line is no message");
    stage.script(r#"echo '{"type": "BATCH", "stream": "order"}'"#).run(1).says("batch_config");
}

#[test]
fn deletions_come_as_tombstones_or_by_a_whole_listing() {
    let mut stage = Stage::new(items::TABLE, STATE, SINGER, SPEAK);
    let dated =
        |id: usize, at: Value| json!({"type": "RECORD", "stream": "t", "record": {"id": id, "_sdc_deleted_at": at}});
    let version = json!({"type": "ACTIVATE_VERSION", "stream": "t", "version": 2});
    stage.say(&[record("t", 1), record("t", 2), record("t", 3), state(1)]).run(0);
    stage.say(&[dated(1, json!("2026-03-02T00:00:00Z")), dated(2, Value::Null), version.clone(), state(2)]);
    stage.run(0).says("1 deleted").says("write replace = true");
    assert_eq!(stage.ids("t"), "2 3");

    stage.configure(STATE, &format!("{SINGER}replace = true")).say(&[record("t", 2), version, state(3)]);
    stage.script(&format!("{SPEAK}; exit 1")).run(1);
    stage.run(1);
    assert_eq!(stage.ids("t"), "2 3");
    stage.script(SPEAK).run(0);
    stage.run(0);
    assert_eq!((stage.read("state"), stage.ids("t")), ("{}".into(), "2".into()));

    stage.say(&[schema("t")]).driver.run(&["run"]);
    stage.driver.run(&["run"]);
    assert_eq!(stage.ids("t"), "2", "a schema alone is no list");
}

#[test]
fn a_state_holds_no_secret_and_is_its_owners() {
    const SECRET: &str = "Zq7Lk2Vw9Xc4Bn6Mh1Rt8Yp3";
    let stage = Stage::new(items::TABLE, &format!("{STATE}, '--token=${{API_TOKEN}}'"), SINGER, SPEAK);
    let mut stage = Stage { driver: stage.driver.env("API_TOKEN", SECRET), ..stage };
    let value = json!({"cursor": "private-place", "token": SECRET});
    stage.say(&[record("t", 1), json!({"type": "STATE", "value": value})]).run(0);
    stage.run(0);
    assert_eq!(stage.read("state"), value.to_string());
    assert!(!crate::privacy::all_stored(&mut stage.db).contains(SECRET));
    let reader = crate::jobs::access::with_level(&mut stage.db, "other", "reader").0;
    stage.db.run(&format!("SET ROLE {reader}"));
    assert!(!crate::privacy::all_shown(&mut stage.db).contains("private-place"));
}

#[test]
fn preview_takes_keys_and_types_from_the_schemas() {
    let keys = format!(
        "{SINGER}also = [{{ table = 'u', stream = 'users' }}]\nchildren = [{{ table = 'c', records = '/lines', parent.t_code = 'code' }}]"
    );
    let mut stage = Stage::new("", STATE, &keys, SPEAK);
    let properties = json!({
        "code": {"type": "string"}, "id": {"type": "integer"}, "price": {"type": ["number", "null"]},
        "seenAt": {"anyOf": [{"type": "string", "format": "date-time"}, {"type": "null"}]}, "lines": {"type": "array"},
    });
    stage.say(&[
        json!({"type": "SCHEMA", "stream": "t", "key_properties": ["code"], "schema": {"properties": properties}}),
        json!({"type": "RECORD", "stream": "t", "record": {"code": "a", "id": 1, "price": 5, "lines": [{"id": 7}]}}),
        schema("users"),
    ]);
    let sql = stage.driver.run(&["preview", "--sql"]).exits(0).stdout;
    stage.db.run(&sql);
    let columns = "SELECT string_agg(attname || ' ' || atttypid::regtype, ', ' ORDER BY attname) FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 0";
    assert_eq!(stage.db.run(columns), "code text, id bigint, price numeric, seen_at timestamp with time zone");
    assert!(sql.contains("PRIMARY KEY (code)"), "{sql}");
    stage.run(0);
    assert_eq!((stage.ids("t"), stage.ids("c"), stage.ids("u")), ("1".into(), "7".into(), String::new()));
}

#[test]
fn records_with_a_digest_are_not_doubled_by_a_failure() {
    let keys = "reply.format = 'singer'\ncolumns.digest = '$digest'";
    let script = "if grep -q 1 \"$1\"; then tail -n 2 said; else cat said; fi; test -f mended";
    let mut stage = Stage::new("CREATE TABLE t (digest uuid PRIMARY KEY, id int)", "'{state_file}'", keys, script);
    let record = |id| json!({"type": "RECORD", "stream": "t", "record": {"id": id}});
    stage.say(&[record(1), json!({"type": "STATE", "value": {"at": 1}}), record(2), record(2)]).run(1);
    stage.driver.write("mended", "");
    stage.run(0);
    assert_eq!(stage.ids("t"), "1 2 2");
    stage.run(0);
    assert_eq!(stage.ids("t"), "1 2 2", "a tap sends the records at its bookmark again");
}

#[test]
fn a_schema_with_no_record_gives_a_table() {
    let stage = Stage::new("", "", "reply.format = 'singer'", "cat said");
    let properties = json!({"id": {"type": "integer"}, "order_no": {"type": "string"}});
    for key in [json!([]), json!(["order_no"])] {
        stage.say(&[
            json!({"type": "SCHEMA", "stream": "t", "schema": {"properties": properties}, "key_properties": key}),
        ]);
        stage.driver.run(&["preview", "--sql"]).exits(0).says("order_no text");
    }
}
