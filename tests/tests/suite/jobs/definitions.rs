//! A session keeps a job's definition, and must still follow every change to it.

use super::*;

#[test]
fn a_page_follows_what_another_session_has_done_to_the_job_or_its_table() {
    let mut db = defined("{}");
    let mut other = db.connect();
    let (records, rows) = (r#"[{"id": 1, "v": "a", "w": "b", "tags": [{"value": "x"}]}]"#, "SELECT t::text FROM t");
    for (change, read, expected) in [
        ("", rows, "(1,a)"),
        ("ALTER TABLE t ADD w text", rows, "(1,a,b)"),
        (r#"SELECT intake.define_job('j', 't', columns => '{"v": "w"}')"#, rows, "(1,b,b)"),
        (r#"SELECT intake.define_job('j', 't', settings => '{"null_if": ["a"]}')"#, rows, "(1,,b)"),
        (
            r#"CREATE TABLE tags (id int, value text, PRIMARY KEY (id, value));
            SELECT intake.define_child('j', 'tags', 'tags', '/tags', '{"id": "id"}')"#,
            "TABLE tags",
            "1|x",
        ),
        ("SELECT intake.drop_child('j', 'tags'); TRUNCATE tags", "TABLE tags", ""),
        (
            "CREATE TABLE u (id text PRIMARY KEY); SELECT intake.drop_job('j'), intake.define_job('j', 'u')",
            "TABLE u",
            "1",
        ),
    ] {
        other.run(change);
        assert_eq!((read_page(&mut db, records, ""), db.run(read)), ("completed".into(), expected.into()), "{change}");
    }
}

#[test]
fn a_definition_that_is_rolled_back_leaves_nothing() {
    let mut db = defined("{}");
    db.run(r#"BEGIN; SELECT intake.define_job('j', 't', settings => '{"null_if": ["a"]}')"#);
    read_page(&mut db, r#"[{"id": 1, "v": "a"}]"#, "");
    assert_eq!(db.run("TABLE t; ROLLBACK"), "1|");
    read_page(&mut db, r#"[{"id": 1, "v": "a"}]"#, "");
    assert_eq!(db.run("TABLE t"), "1|a");
}
