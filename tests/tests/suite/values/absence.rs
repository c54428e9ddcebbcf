//! A job's row mirrors its record.

use serde_json::{Value, json};

use super::{serving, table_of};
use crate::scene::saying;

fn records(count: usize, field: &str, having: impl Fn(usize) -> bool) -> Value {
    (0..count).map(|id| if having(id) { json!({"id": id, field: "x"}) } else { json!({"id": id}) }).collect()
}

#[test]
fn a_field_that_a_record_has_lost_is_cleared_and_preview_shows_that() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, v text, kind text DEFAULT 'plain', must text NOT NULL,
        seen date DEFAULT current_date, own text)";
    let whole = json!([{"id": 1, "v": "on sale", "kind": "rare", "must": "m", "seen": "2020-01-01"}]);
    let mut scene = saying(schema, "", whole);
    scene.stores("1|on sale|rare|m|2020-01-01|").db.run("UPDATE t SET own = 'ours'");
    scene.set(json!([{"id": 1}])).driver.run(&["preview"]).says("would insert 0, update 1");
    scene.stores("1||plain|m|2020-01-01|ours").driver.run(&["preview"]).says("would insert 0, update 0");
}

#[test]
fn partial_records_keep_what_they_do_not_bring() {
    let mut scene = saying(&table_of("text"), "settings.on_absent = 'keep'", json!([{"id": 1, "v": "a"}]));
    scene.stores("1|a").set(json!([{"id": 1}])).stores("1|a");
    let upsert =
        |settings| format!(r#"SELECT updated FROM intake.upsert('t', '[{{"id": 1}}]', settings => '{settings}')"#);
    assert_eq!(scene.db.run(&upsert("{}")), "0");
    scene.configure("settings.on_absent = 'wipe'").run(2).says(r#""clear" or "keep""#);

    let also = "reply.records = '/own'\nalso = [{ table = 'u', records = '/other' }]";
    let both = |record: Value| json!({"own": [record], "other": [record]});
    let schema = table_of("text") + "CREATE TABLE u (LIKE t INCLUDING ALL)";
    let mut scene = saying(&schema, also, both(json!({"id": 1, "v": "a"})));
    scene.stores("1|a").set(both(json!({"id": 1}))).stores("1|");
    assert_eq!(scene.db.run("TABLE u"), "1|a");
}

#[test]
fn two_jobs_of_one_table_do_not_clear_each_other() {
    let mut scene = saying(&table_of("text"), "", json!([{"id": 1, "v": "list"}, {"id": 2, "v": "list"}]));
    let details = crate::sources::saying(json!([{"id": 1, "v": "detail"}]));
    scene.configure(&format!("[jobs.details]\ntable = 't'\nrequest.url = '{}'", details.url)).run(0);
    scene.set(json!([{"id": 1}, {"id": 2, "v": "list"}])).driver.run(&["run", "details"]).exits(0);
    scene.driver.run(&["run", "t"]).exits(0);
    assert_eq!(scene.table(), "1|detail\n2|list");
}

#[test]
fn a_soft_deletion_clears_nothing() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, v text, gone timestamptz)";
    let keys = "settings = { delete_when = { deleted = true }, soft_delete = 'gone' }";
    let mut scene = saying(schema, keys, json!([{"id": 1, "v": "a", "deleted": false}]));
    scene.stores("1|a|").set(json!([{"id": 1, "deleted": true}])).run(0);
    assert_eq!(scene.db.run("SELECT v, gone IS NOT NULL FROM t"), "a|t");
}

#[test]
fn a_renamed_field_wipes_no_column_until_that_is_accepted() {
    let mut scene = saying(&table_of("text"), "", records(20, "v", |_| true));
    scene.run(0);
    scene.set(records(20, "label", |_| true));
    for _ in 0..2 {
        scene.run(1).says("SELECT intake.accept_drift('t', 'v');");
        assert_eq!(scene.rows("t WHERE v = 'x'"), 20);
    }
    scene.configure("columns.v = 'label'").run(0);

    let mut scene = saying(&table_of("text"), "", records(20, "v", |_| true));
    scene.run(0);
    scene.set(records(20, "v", |_| false)).run(1);
    scene.db.run("SELECT intake.accept_drift('t', 'v')");
    scene.run(0);
    assert_eq!(scene.rows("t WHERE v IS NULL"), 20);
}

#[test]
fn a_run_that_would_empty_most_of_a_column_is_held() {
    let mut scene = saying(&table_of("text"), "", records(1000, "v", |id| id > 0));
    scene.run(0);
    scene.set(records(1000, "v", |id| id > 300)).run(0);
    assert_eq!(scene.rows("t WHERE v = 'x'"), 699);
    scene.set(records(1000, "v", |id| id > 990)).run(1).says("its values are held");
    assert!(scene.rows("t WHERE v = 'x'") >= 600);
    scene.configure("settings.on_missing_field = 'ignore'").run(0);
    assert_eq!(scene.rows("t WHERE v = 'x'"), 9);
}

#[test]
fn a_changed_html_page_wipes_no_column() {
    let keys = "reply = { format = 'html', envelope = 'ul', records = 'li', fields = { id = '@id', v = '.v' } }";
    let page = |class: &dyn Fn(usize) -> &'static str| {
        let rows = String::from_iter((0..20).map(|id| format!("<li id={id}><b class={}>x</b></li>", class(id))));
        format!("<ul>{rows}</ul>").into_bytes()
    };
    let mut scene = serving(&table_of("text"), keys, page(&|_| "v"));
    scene.run(0);
    scene.set(page(&|_| "value")).run(1).says("its values are held");
    assert_eq!(scene.rows("t WHERE v = 'x'"), 20);
    scene.set(page(&|id| if id == 3 { "other" } else { "v" })).run(0);
    assert_eq!(scene.db.run("SELECT id FROM t WHERE v IS NULL"), "3");
}

#[test]
fn a_line_that_is_keyed_by_position_never_keeps_the_value_of_another() {
    let schema = table_of("text") + "CREATE TABLE lines (t_id int, n int, sku text, v text, PRIMARY KEY (t_id, n))";
    for settings in ["", "settings.on_absent = 'keep'"] {
        let child = "table = 'lines'\nrecords = 'lines'\nparent.t_id = 'id'\ncolumns.n = '$ordinal'";
        let order = |lines: Value| json!([{"id": 1, "lines": lines}]);
        let lines = order(json!([{"sku": "cup", "v": "gift"}, {"sku": "pot"}]));
        let mut scene = saying(&schema, &format!("[[jobs.t.children]]\n{child}\n{settings}"), lines);
        scene.stores("1|").set(order(json!([{"sku": "pot"}]))).stores("1|");
        assert_eq!(scene.db.run("SELECT sku, v IS NULL FROM lines"), "pot|t");
    }
}

#[test]
fn a_bad_record_is_named_by_its_key_and_its_page_or_line() {
    let schema = "CREATE TABLE t (id text PRIMARY KEY, v int); CREATE TABLE lines (t_id text, n int PRIMARY KEY)";
    let query = "request.query = { kind = 'open', api_key = 'hush-hush' }\n";
    let mut scene = serving(schema, query, r#"[{"id": "KB-42", "v": "many"}]"#);
    scene.run(1).says("/list?kind=***&api_key=***").says(r#"its key is (id)=("KB-42")"#);
    let lines = "{\"id\": \"a\"}\n\n{\"id\": \"KB-42\", \"v\": \"many\"}\n";
    scene.set(lines.into()).configure("reply.format = 'jsonl'").run(1).says("failed: line 3: bad record");
    let child = "reply.format = 'jsonl'\nchildren = [{ table = 'lines', records = 'lines', parent.t_id = 'id' }]";
    scene.set(r#"{"id": "a", "lines": [{"n": "x"}]}"#.into()).configure(child);
    scene.run(1).says("failed: in \"lines\": bad record");
    scene.driver.write("in/a.csv", "id,v\na,1\nKB-42,many");
    scene.driver.write("intake.toml", "[jobs.t]\ntable = 't'\nrequest.file = 'in/*.csv'\nreply.format = 'csv'");
    scene.run(1).says("line 3: bad record").says("KB-42").says("/in/a.csv");
}
