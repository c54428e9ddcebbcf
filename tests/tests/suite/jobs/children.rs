//! Child tables.

use std::collections::BTreeMap;

use super::*;

const TABLES: &str = "CREATE TABLE t (id int PRIMARY KEY, v int, gone boolean, number serial UNIQUE);
    CREATE TABLE lines (id int PRIMARY KEY, order_id int NOT NULL REFERENCES t, n int, place int, UNIQUE (order_id, n));
    CREATE TABLE tags (line_id int REFERENCES lines, list_position int, list_value text, PRIMARY KEY (line_id, list_position));";
const CHILDREN: &str = r#"SELECT intake.define_child('j', 'lines', 'lines', '/lines', '{"order_id": "id"}', columns => '{"place": "$ordinal"}');
    SELECT intake.define_child('j', 'tags', 'tags', 'tags', '{"line_id": "id"}', "of" => 'lines')"#;

fn with_children(settings: &str) -> Database {
    Database::new(&format!(
        "{TABLES} SELECT intake.define_job('j', 't', settings => {}); {CHILDREN}",
        literal(settings)
    ))
}

fn lines(db: &mut Session) -> String {
    db.run("SELECT string_agg(order_id || '/' || id, ' ' ORDER BY order_id, place) FROM lines")
}

#[test]
fn only_a_list_says_anything_about_the_children() {
    let mut db = with_children("{}");
    let all =
        (1..=7).map(|id| json!({"id": id, "lines": [{"id": id * 10, "order_id": 99}]})).collect::<serde_json::Value>();
    read_page(&mut db, all, "");
    let records = json!([
        {"id": 1}, {"id": 2, "lines": null}, {"id": 3, "lines": ""}, {"id": 4, "lines": {}},
        {"id": 5, "lines": []}, {"id": 6, "Lines": {"id": 61}}, {"id": 7, "lines": "[{\"id\": 72}, {\"id\": 71}]"},
    ]);
    read_page(&mut db, records, "");
    assert_eq!(lines(&mut db), "1/10 2/20 3/30 4/40 6/61 7/72 7/71");
    assert_eq!(last_run(&mut db, "unknown_fields, deleted, fetched"), "{}|3|10");
    read_page(&mut db, json!([{"id": 1, "items": []}]), "");
    assert!(last_run(&mut db, "warnings").contains(r#"found no list at \"/lines\"; correct it, or if"#));
    read_page(&mut db, json!([{"id": 1, "liens": []}]), "");
    assert!(last_run(&mut db, "warnings").contains(r#"the records have \"liens\", so write that"#));
}

#[test]
fn a_rejected_parent_writes_no_children_and_a_rejected_child_deletes_none() {
    let mut db = with_children(r#"{"on_bad_record": "reject"}"#);
    let order = |id: i32, v, lines| json!({"id": id, "v": v, "lines": lines});
    read_page(
        &mut db,
        (1..=3)
            .map(|id| order(id, json!(0), json!([{"id": id * 10}, {"id": id * 10 + 1}])))
            .collect::<serde_json::Value>(),
        "",
    );
    let records = [
        order(1, json!("bad"), json!([{"id": 12, "tags": ["a"]}])),
        order(2, json!(0), json!([{"id": 22}, {"id": 20, "n": "bad", "tags": ["b"]}])),
        order(3, json!(0), json!([{"id": "unreadable"}])),
    ];
    read_page(&mut db, json!(records), "");
    assert_eq!(db.run("SELECT string_agg(id::text, ' ' ORDER BY id) FROM lines; TABLE tags"), "10 11 20 22 30 31");
    assert_eq!(
        db.run("SELECT target, position, column_name FROM intake.rejects WHERE open ORDER BY id"),
        "t|1|v\nlines|2|n\nlines|1|id"
    );

    db.run("ALTER TABLE t ALTER v TYPE text; ALTER TABLE lines ALTER n TYPE text; DELETE FROM lines WHERE order_id = 3; DELETE FROM t WHERE id = 3");
    assert_eq!(db.run("SELECT retried, written, outdated, rejected FROM intake.retry_rejects('j')"), "3|2|1|0");
    assert_eq!([lines(&mut db), db.run("SELECT * FROM tags ORDER BY 1")], ["1/12 2/22 2/20", "12|1|a\n20|1|b"]);
}

#[test]
fn a_new_line_takes_an_old_ones_place_and_a_link_may_be_a_default() {
    let mut db = with_children(r#"{"emit_changes": "changes"}"#);
    db.run(
        r#"CREATE TABLE notes (number int, v int, list_value text, PRIMARY KEY (list_value, number));
        SELECT intake.define_child('j', 'notes', 'notes', '/a/notes', '{"number": "number", "v": "v"}')"#,
    );
    read_page(
        &mut db,
        json!([{"id": 5, "v": 1, "lines": [{"id": 1, "n": 1, "tags": ["a"]}], "a": {"notes": ["x", "y"]}}]),
        "",
    );
    assert!(last_run(&mut db, "warnings").contains("CREATE INDEX ON public.notes (number)"));
    read_page(&mut db, json!([{"id": 5, "v": 2, "lines": [{"id": 2, "n": 1}], "a": {"notes": ["x"]}}]), "");
    assert_eq!([lines(&mut db), db.run("TABLE notes")], ["5/2", "1|2|x"]);
    let deleted = "SELECT payload ->> 'table' FROM intake._event WHERE payload ->> 'change' = 'delete' ORDER BY id";
    assert_eq!(db.run(deleted), "public.tags\npublic.lines\npublic.notes");
}

#[test]
fn a_definition_that_cannot_work_is_refused() {
    let mut db = with_children("{}");
    for (arguments, code, words) in [
        (r#"'x', 'lines', '/l', '{"order_id": "v"}'"#, "42P10", "does not identify a row of public.t"),
        (r#"'x', 'lines', '/l', '{"order_id": "idd"}'"#, "42703", "Did you mean \"id\""),
        (r#"'x', 'lines', '/l', '{"orderid": "id"}'"#, "42703", "Did you mean \"order_id\""),
        (r#"'x', 'lines', '/l', '{}'"#, "22023", "invalid parent"),
        (r#"'x', 'lines', '/l', '{"order_id": "id"}', columns => '{"order_id": "o"}'"#, "22023", "in both"),
        (r#"'x', 'lines', '/l', '{"order_id": "id"}', settings => '{"replace": true}'"#, "22023", "mirrors"),
        (r#"'x', 'lines', '/l', '{"order_id": "id"}', "of" => 'line'"#, "42704", "no table named \"line\""),
        (r#"'lines', 'lines', '/l', '{"order_id": "id"}', "of" => 'tags'"#, "22023", "below itself"),
    ] {
        db.refuses(&format!("SELECT intake.define_child('j', {arguments})"), code, words);
    }
    db.refuses("SELECT intake.define_also('j', 'lines', 'lines')", "42710", "has a child named");
    db.run("DROP TABLE tags");
    db.refuses("SELECT intake.start_run('j')", "42P01", "child \"tags\"");
    assert_eq!(db.run("SELECT intake.drop_child('j', 'lines'); TABLE intake.children"), "");
    assert_eq!(read_page(&mut db, "[]", ""), "completed");
}

#[test]
fn a_child_is_written_with_the_callers_rights() {
    let mut db = Database::new(TABLES);
    let role = db.role("collector");
    db.run(&format!(
        "SELECT intake.grant_access('{role}', 'operator'); GRANT ALL ON t, t_number_seq, tags TO {role};
        GRANT SELECT, INSERT, UPDATE ON lines TO {role}; SET ROLE {role}; SELECT intake.define_job('j', 't'); {CHILDREN}"
    ));
    assert!(
        db.run(r#"SELECT problem FROM intake.diagnose_child('lines', '{"order_id": "id"}')"#)
            .ends_with("lacks DELETE on table public.lines")
    );
    read_page(&mut db, json!([{"id": 1, "lines": [{"id": 1}]}]), "");
    let run = start(&mut db);
    let token = claim(&mut db, run);
    db.refuses(
        &format!(r#"SELECT intake.apply_page('{token}', '[{{"id": 1, "lines": []}}]')"#),
        "42501",
        "table lines",
    );
}

/// Through the driver, with pages in parts, repeats, tombstones, lines that move, and replacing.
#[test]
fn the_tables_mirror_any_run_of_changes() {
    let mut random = fastrand::Rng::with_seed(21);
    let body = std::sync::Arc::new(std::sync::Mutex::new(String::new()));
    let site = {
        let body = body.clone();
        Site::new(move |_| Reply::json(body.lock().unwrap()))
    };
    let keys = "replace = true
        settings = { on_key_clash = 'last', delete_when.x = true, page_time = '1ms', batch_start = 2, batch_max = 2 }
        children = [{ table = 'lines', records = 'lines', parent.order_id = 'id', columns.place = '$ordinal' },
            { table = 'tags', records = 'tags', parent.line_id = 'id', of = 'lines' }]";
    let mut db = Database::new(TABLES);
    let driver = Driver::new(&db, &crate::sources::bare_job(&site, keys));
    for _ in 0..25 {
        let mut orders =
            BTreeMap::<i32, Vec<(i32, usize)>>::from_iter((0..12).map(|_| (random.i32(1..15), Vec::new())));
        for line in 0..30 {
            let tags = random.usize(..3);
            orders.get_mut(&random.i32(1..15)).into_iter().for_each(|lines| lines.push((line, tags)));
        }
        let line = |&(id, tags): &(i32, usize)| json!({"id": id, "tags": vec!["a"; tags]});
        let mut records = vec![json!({"id": orders.keys().next(), "lines": [{"id": 99}]})];
        records.extend(
            orders.iter().map(|(id, lines)| json!({"id": id, "lines": lines.iter().map(line).collect::<Vec<_>>()})),
        );
        records.push(json!({"id": orders.pop_last().unwrap().0, "x": true}));
        *body.lock().unwrap() = json!(records).to_string();
        driver.run(&["run"]).exits(0);
        let expected =
            orders.iter().flat_map(|(id, lines)| lines.iter().map(move |(line, tags)| format!("{id}|{line}|{tags}")));
        let stored =
            "SELECT order_id, id, (SELECT count(*) FROM tags WHERE line_id = id) FROM lines ORDER BY order_id, place";
        assert_eq!((db.run(stored), count(&mut db)), (expected.collect::<Vec<_>>().join("\n"), orders.len() as i64));
    }
    driver.write("intake.toml", crate::sources::bare_job(&site, ""));
    driver.run(&["run"]).exits(0);
    assert_eq!(db.run("TABLE intake.children"), "");
}
