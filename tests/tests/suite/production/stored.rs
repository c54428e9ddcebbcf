//! A database in the middle of every kind of work. `fill` uses only the first release's functions, and
//! so can fill the schema of any.

use std::collections::BTreeMap;

use super::*;
use crate::jobs::{apply, claim, finish, start};

/// The tables of the extension, which `contents` gives, and their columns.
pub type Layout = Vec<(String, String)>;

pub fn fill(session: &mut Session) {
    session.run(
        r#"CREATE SCHEMA "내 자료";
        CREATE TABLE "내 자료".lots (court text, no int, status text, due date, PRIMARY KEY (court, no));
        CREATE TABLE documents (no int PRIMARY KEY);
        SELECT intake.define_source('site', '{"budget": 9, "rate": "1/1s"}'); SELECT intake.request_slot('site');
        SELECT intake.define_job('j', '"내 자료".lots', NULL, '{"court": {"variable": "partition"}}',
            '{"replace": ["court"], "on_bad_record": "reject", "emit_changes": "lots", "source": "site", "pause_max": 0}');
        SELECT intake.define_partitions('j', '["a", "b"]'), intake.define_sink('s', NULL, '{"max_attempts": 1}');
        SELECT intake.track_cases('j', '{court,no}', 'status', 'due', '{"active": "open", "vanished": "gone"}', '{"confirm_after": 0}');
        SELECT intake.define_job('documents', 'documents', settings => '{"each_case": "j", "pause_max": 0}')"#,
    );
    let run = start(session);
    session.run(&format!("SELECT intake.record_probe({run}, 'shop', '5ms')"));
    let token = claim(session, run);
    apply(
        session,
        &token,
        r#"[{"no": 1, "status": "open", "due": "2099-01-01"}, {"no": 2, "status": "open"}, {"no": 9, "due": "soon"}]"#,
        r#", '{"page": 2}'"#,
    );
    assert_eq!(finish(session, run), "incomplete");
    session.run(
        r#"SELECT intake.apply_page(c.token, '[]', case_key => '{a,2}'), intake.finish_run(r) FROM intake.start_run('documents') r, intake.claim_partition(r) c;
        SELECT intake.observe_case('j', '{a,1}', 'absent'), intake.apply_correction('j', '{a,2}', 'a note', '2026-01-01');
        SELECT intake.report('j', 'b', 'timeout'), intake.record_audit('j', 'b', '[{"no": 7}]');
        SELECT intake.record_ping(intake.start_check('school'), 'direct', 'ok')"#,
    );
    let claimed =
        session.run("SELECT min(token), min(id), min(id) OPERATOR(pg_catalog.+) 1 FROM intake.claim_events('s')");
    let [token, first, second] = claimed.split('|').collect::<Vec<_>>()[..] else { panic!("{claimed}") };
    session.run(&format!(
        r#"SELECT intake.settle_events('{token}', '{{{second}}}', '[{{"id": {first}}}]'); SELECT intake.emit('other', 'k', '1')"#
    ));
}

/// What only 0.2.0 and later can store, such as a deletion that is half done, and one that is held.
pub fn fill_newer(session: &mut Session) {
    session.run(
        r#"CREATE TYPE size AS ENUM ('s', 'm', 'l'); CREATE TABLE stock (shop text, size size, PRIMARY KEY (shop, size));
        INSERT INTO stock SELECT s, z::size FROM (VALUES ('held'), ('pending'), ('reading')) a(s), (VALUES ('s'), ('m'), ('l')) b(z);
        SELECT intake.define_job('stock', 'stock', NULL, '{"shop": {"variable": "partition"}}',
            '{"replace": {"scope": ["shop"], "at_most": 2}, "batch_max": 1, "pause_max": 0, "permit": "stock"}');
        SELECT intake.define_partitions('stock', '["held", "pending", "reading"]')"#,
    );
    let run = session.number("SELECT intake.start_run('stock')");
    for (records, more) in [
        ("[]", ", last => true"),
        (r#"[{"size": "s"}]"#, ", last => true, delete_later => true"),
        (r#"[{"size": "l"}]"#, ", '1'"),
    ] {
        let token = claim(session, run);
        apply(session, &token, records, more);
    }
    finish(session, run);
    session.run(
        r#"CREATE TABLE parcels (no int, lot int, due date, status text, PRIMARY KEY (no, lot));
        INSERT INTO parcels VALUES (1, 1, '2026-03-10', 'open'), (1, 2, '2026-03-10', 'open');
        SELECT intake.define_job('parcels', 'parcels');
        SELECT intake.track_cases('parcels', '{no}', 'status', 'due', '{"active": "open", "vanished": "gone"}');
        SELECT intake.apply_correction('parcels', '{1}', 'withdrawn', current_date, '{"lot": 2}');
        SELECT intake.record_audit_failure('parcels', 'default', 'a login page')"#,
    );
    session.run(
        r#"CREATE TABLE carts (id int PRIMARY KEY, at timestamptz);
        CREATE TABLE cart_lines (cart int, no int, count int, PRIMARY KEY (cart, no));
        SELECT intake.define_job('carts', 'carts', settings => '{"since": "at", "on_bad_record": "reject"}');
        SELECT intake.define_child('carts', 'lines', 'cart_lines', '/lines', '{"cart": "id"}');
        SELECT intake.store_token('shop', 'key', 'sealed')"#,
    );
    let run = session.number("SELECT intake.start_run('carts')");
    let token = claim(session, run);
    apply(
        session,
        &token,
        r#"[{"id": 1, "at": "2020-01-01 00:05Z", "lines": [{"no": 1, "count": "two"}]}]"#,
        ", last => true",
    );
    finish(session, run);
    session.run(
        r#"CREATE TABLE offers (id int PRIMARY KEY); INSERT INTO offers VALUES (1), (2), (3);
        SELECT intake.define_job('offers', 'offers', settings => '{"replace": true, "pause_max": 0}')"#,
    );
    let run = session.number("SELECT intake.start_run('offers')");
    let token = claim(session, run);
    let token = apply(session, &token, r#"[{"id": 1}]"#, ", '1'");
    apply(session, &token, r#"[{"id": 2}]"#, ", last => true");
    finish(session, run);
    session.run(
        r#"SELECT intake.define_job('reserved', 'carts'), intake.define_partitions('reserved', '["a", "b"]');
        SELECT intake.claim_partitions(intake.start_run('reserved'), 2)"#,
    );
}

/// What takes a superuser and 0.3.0: a sink whose owner may not read the changes that it is owed, a refresh, and
/// an alert that was told long ago.
pub fn withhold(session: &mut Session) {
    session.run(
        "SELECT intake.define_sink('stranger', '{lots}'); UPDATE intake._sink SET owner = 'nobody' WHERE name = 'stranger';
         SELECT FROM intake.claim_events('stranger'); SELECT intake.refresh('reserved', 'a');
         INSERT INTO intake._announced VALUES ('job', 'j', 'late', 'problem', 'it is late', '2020-01-01')",
    );
}

pub fn resume_newer(session: &mut Session) {
    session.run("SELECT intake.drop_job('reserved')");
    assert_eq!(session.run("SELECT intake.release_deletions('stock')"), "3");
    let run = session.number("SELECT intake.start_run('stock')");
    let token = claim(session, run);
    session.until(&format!("SELECT deleting FROM intake.delete_batch('{token}')"), "f");
    // The list that came in two replies is read a second time.
    for records in ["[]", r#"[{"size": "l"}]"#, "[]"] {
        let token = claim(session, run);
        apply(session, &token, records, ", last => true");
    }
    assert_eq!((finish(session, run), session.run("TABLE stock")), ("completed".into(), "pending|s\nreading|l".into()));
    let run = session.number("SELECT intake.start_run('offers')");
    let token = claim(session, run);
    apply(session, &token, r#"[{"id": 1}, {"id": 2}]"#, ", last => true");
    assert_eq!([finish(session, run), session.run("TABLE offers ORDER BY 1")], ["completed", "1\n2"]);
    assert_eq!(session.run("SELECT relabelled FROM intake.restore_case('parcels', '{1}')"), "1");
    assert_eq!(session.run("SELECT convert_from(sealed, 'UTF8') FROM intake.take_token('shop', 'key')"), "sealed");
    session.run("ALTER TABLE cart_lines ALTER count TYPE text");
    assert_eq!(session.run("SELECT written FROM intake.retry_rejects('carts'); TABLE cart_lines"), "1\n1|1|two");
    let run = session.number("SELECT intake.start_run('carts')");
    let since =
        session.run(&format!("SELECT variables OPERATOR(pg_catalog.->>) 'since' FROM intake.claim_partition({run})"));
    assert_eq!((&*since, &*finish(session, run)), ("2020-01-01T00:00:00+00:00", "incomplete"));
    session.run("SELECT intake.drop_job('stock'), intake.drop_job('offers'), intake.drop_job('parcels'), intake.drop_job('carts')");
}

pub fn layout(session: &mut Session) -> Layout {
    let tables = session.run(
        "SELECT attrelid::regclass, string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
         WHERE relnamespace = 'intake'::regnamespace AND relkind = 'r' AND relpersistence = 'p' AND attnum > 0 AND NOT attisdropped GROUP BY 1",
    );
    tables
        .lines()
        .filter_map(|line| line.split_once('|'))
        .map(|(table, columns)| (table.into(), columns.into()))
        .collect()
}

pub fn contents(session: &mut Session, layout: &Layout) -> BTreeMap<String, String> {
    let read = |(table, columns): &(String, String)| {
        let rows = session.run(&format!("SET LOCAL datestyle = 'ISO'; SET LOCAL extra_float_digits = 1; SELECT ROW({columns})::text FROM {table} ORDER BY 1"));
        assert!(!rows.is_empty(), "fill leaves {table} empty");
        (table.clone(), rows)
    };
    layout.iter().map(read).collect()
}

/// Takes each kind of work up where `fill` left it.
pub fn resume(session: &mut Session) {
    let run = start(session);
    let claimed = session.run(&format!("SELECT partition, checkpoint, token FROM intake.claim_partition({run})"));
    let token = claimed.strip_prefix(r#"a|{"page": 2}|"#).expect(&claimed);
    apply(session, token, r#"[{"no": 3, "status": "open"}]"#, ", last => true");
    assert_eq!(session.run(r#"SELECT no FROM "내 자료".lots ORDER BY 1"#), "1\n2\n3");
    assert_eq!(session.run("SELECT state FROM intake.observe_case('j', '{a,1}', 'absent')"), "vanished");
    assert_eq!(session.run("SELECT kind, missing, impact FROM intake.failures"), "timeout|1|loss");
    session.run(r#"SELECT intake.record_audit('j', 'b', '[]'), intake.report('j', 'c', 'x'), intake.start_check('new'), intake.define_job('new', NULL), intake.define_sink('new', '{x}')"#);
    assert_eq!(deliver_keys(session), "k,a/3");
    assert_eq!(session.run("SELECT intake.replay_dead_letters('s')"), "1");
    assert_eq!([(); 2].map(|()| deliver_keys(session)), ["a/1", "a/1 suspected,a/1 vanished"]);
}

/// Delivers what the sink can claim, and gives each event's key, with the new state of a case.
fn deliver_keys(session: &mut Session) -> String {
    let claimed = session.run(
        "SELECT min(token), array_agg(id), string_agg(pg_catalog.concat_ws(' ', key, payload OPERATOR(pg_catalog.->>) 'to_state'), ',')
         FROM intake.claim_events('s')",
    );
    let [token, ids, keys] = claimed.split('|').collect::<Vec<_>>()[..] else { panic!("{claimed}") };
    session.run(&format!("SELECT intake.settle_events('{token}', '{ids}')"));
    keys.into()
}
