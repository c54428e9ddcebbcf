//! A scope belongs to one partition or case.

use super::*;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, shop text, day text);";

fn scoped(columns: &str, scope: &str, partitions: &str) -> Database {
    Database::new(&format!(
        r#"{TABLE} SELECT intake.define_job('j', 't', NULL, '{columns}', '{{"replace": {{"scope": {scope}}}}}');
        SELECT intake.define_partitions('j', {partitions})"#
    ))
}

/// Gives each partition that is due its page, and gives the outcome.
fn read_all(db: &mut Database, page: impl Fn(&str) -> &'static str) -> String {
    let run = start(db);
    while let Some((name, token)) =
        db.run(&format!("SELECT partition, token FROM intake.claim_partition({run})")).split_once('|')
    {
        apply(db, token, page(name), ", last => true");
    }
    finish(db, run)
}

#[test]
fn a_definition_that_shares_a_scope_is_refused() {
    let days = r#"'["a", "b"]', '{"from": "2020-01-01", "until": "2020-01-03", "step": "1 day"}'"#;
    let columns = r#"{"shop": {"variable": "partition"}, "day": {"variable": "{window.start:%Y%m%d}"}}"#;
    for (columns, scope, is_refused) in [
        (columns, r#"["shop"]"#, true),
        (columns, r#"["day"]"#, true),
        (r#"{"shop": {"value": "a"}}"#, r#"["shop"]"#, true),
        (columns, r#"["shop", "day"]"#, false),
        (&columns.replace("%Y%m%d", "%Y-%m"), r#"["shop", "day"]"#, true),
        (&columns.replace("%Y%m%d", "%s"), r#"["shop", "day"]"#, false),
        (r#"{"shop": {"variable": "the collector knows"}}"#, r#"["shop"]"#, false),
        ("{}", r#"["shop"]"#, false),
    ] {
        let refusal =
            scoped(columns, scope, days).attempt("SELECT intake.start_run('j')").err().map(|error| error.to_string());
        assert_eq!(
            refusal.is_some_and(|error| error.contains("more than one partition")),
            is_refused,
            "{columns} {scope}"
        );
    }
    let site = items::site(1);
    let days = "windows = { from = '2020-01-01', until = '2020-01-03', step = '1 day' }\nrequest.query = { from = '{window.start}', p = '{partition}' }";
    let (_db, driver) = crate::sources::bare(
        &site,
        &format!("{days}\npartitions = ['a']\ncolumns.v = '{{partition}}'\nreplace.scope = ['v']"),
    );
    ["validate", "run"].into_iter().for_each(|command| drop(driver.run(&[command]).exits(2).says("a/2020-01-01")));
    assert!(site.requests().is_empty());
}

#[test]
fn partitions_that_share_a_scope_by_their_records_delete_nothing_even_when_read_side_by_side() {
    let page = |name: &str| if name == "a" { r#"[{"id": 1, "shop": "x"}]"# } else { r#"[{"id": 2, "shop": "x"}]"# };
    let mut db = scoped("{}", r#"["shop"]"#, r#"'["a", "b"]'"#);
    for _ in 0..2 {
        assert_eq!((read_all(&mut db, page), count(&mut db)), ("incomplete".into(), 2));
        assert!(last_run(&mut db, "reason").contains("lists rows of the same scope"));
    }
    let mut db = scoped("{}", r#"["shop"]"#, r#"'["a", "b"]'"#);
    let run = start(&mut db);
    let [a, b] = [(); 2].map(|()| claim(&mut db, run));
    apply(&mut db, &b, page("b"), ", '1'");
    apply(&mut db, &a, page("a"), ", last => true");
    assert_eq!((state(&mut db), count(&mut db)), ("failed open".into(), 2));
}

#[test]
fn a_scope_may_move_to_another_partition() {
    const BOTH: &str = r#"[{"id": 1, "shop": "x"}, {"id": 2, "shop": "x"}]"#;
    let mut db = scoped("{}", r#"["shop"]"#, r#"'[{"name": "a", "version": "1"}, "b"]'"#);
    assert_eq!(read_all(&mut db, |name| if name == "a" { BOTH } else { "[]" }), "completed");
    assert_eq!(read_all(&mut db, |_| BOTH), "completed");
    // Only reading the first again can tell that it has let go.
    let smaller = |name: &str| if name == "a" { "[]" } else { r#"[{"id": 1, "shop": "x"}]"# };
    assert_eq!((read_all(&mut db, smaller), count(&mut db)), ("incomplete".into(), 2));
    assert_eq!((read_all(&mut db, smaller), count(&mut db)), ("completed".into(), 1));
}

/// Job `j` asks about the cases 1 and 2.
fn by_case(columns: &str, replace: &str) -> Database {
    Database::new(&format!(
        r#"{TABLE} CREATE TABLE lots (no int PRIMARY KEY, status text, due date); INSERT INTO lots VALUES (1), (2);
        SELECT intake.define_job('lots', 'lots'); SELECT intake.track_cases('lots', '{{no}}', 'status', 'due', '{{"active": "a", "vanished": "v"}}');
        SELECT intake.define_job('j', 't', NULL, '{columns}', '{{"each_case": "lots", "replace": {replace}}}')"#
    ))
}

fn ask_both(db: &mut Database, pages: [&str; 2], more: &str) -> String {
    let run = start(db);
    let mut token = claim(db, run);
    for (no, page) in (1..).zip(pages) {
        token = apply(
            db,
            &token,
            page,
            &format!(r#", case_key => '{{{no}}}', variables => '{{"case.no": "{no}"}}'{more}"#),
        );
    }
    db.run(&format!("SELECT intake.complete_partition('{token}')"));
    finish(db, run)
}

#[test]
fn cases_do_not_share_a_scope_either() {
    for (columns, replace) in [
        ("{}", "[]"),
        (r#"{"shop": {"variable": "{partition}"}}"#, r#"{"scope": ["shop"]}"#),
        (r#"{"day": {"variable": "{case.due}"}}"#, r#"{"scope": ["day"]}"#),
    ] {
        by_case(columns, replace).refuses("SELECT intake.start_run('j')", "22023", "more than one case");
    }
    let mut db = by_case("{}", r#"{"scope": ["shop"]}"#);
    assert_eq!(ask_both(&mut db, [r#"[{"id": 1, "shop": "x"}]"#, r#"[{"id": 2, "shop": "x"}]"#], ""), "incomplete");
    assert!(last_run(&mut db, "reason").contains("case 2: case 1 lists rows of the same scope"));
    assert_eq!(count(&mut db), 2);
}

#[test]
fn a_cases_rows_have_the_brake_and_are_not_deleted_short_of_its_total() {
    let mut db = by_case(r#"{"shop": {"variable": "case.no"}}"#, r#"{"scope": ["shop"], "at_most": 1}"#);
    db.run("INSERT INTO t VALUES (1, '1'), (2, '1'), (3, '2')");
    assert_eq!((ask_both(&mut db, ["[]", "[]"], ", total => 1"), count(&mut db)), ("incomplete".into(), 3));
    assert!(last_run(&mut db, "reason").contains("after 0 records, short of its own total of 1"));
    assert_eq!((ask_both(&mut db, ["[]", "[]"], ""), count(&mut db)), ("incomplete".into(), 2));
    assert_eq!(
        db.run("SELECT case_key, unlisted FROM intake.held_deletions; SELECT intake.release_deletions('j')"),
        "{1}|2\n2"
    );
    assert_eq!((ask_both(&mut db, ["[]", "[]"], ""), count(&mut db)), ("completed".into(), 0));
}
