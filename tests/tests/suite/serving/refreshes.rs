//! `intake.refresh`.

use intake_tests::cluster::Cluster;

use super::*;

const TABLES: &str = "CREATE TABLE t (id int PRIMARY KEY, v text);
    CREATE TABLE ids (id int PRIMARY KEY, shelf text DEFAULT 'x'); INSERT INTO ids SELECT generate_series(1, 3);";

fn details(db: &Database, shop: &Shop, keys: &str) -> Driver {
    let keys = format!("partitions = {{ from = 'ids', key = 'id' }}\n{keys}");
    Driver::new(db, &shop.job("t", "t", "{partition.shelf}/{partition}", &keys))
}

fn served(keys: &str) -> (Database, Shop, Running) {
    let (mut db, shop) = (Database::read_committed(TABLES), Shop::new());
    let serve = details(&db, &shop, keys).start(&["serve"]);
    await_runs(&mut db, 1);
    shop.site.take_requests();
    (db, shop, serve)
}

fn settle(db: &mut Database) {
    let owed =
        "SELECT (SELECT count(*) FROM intake._refresh_request), (SELECT count(refreshed_at) FROM intake._partition),
        (SELECT count(*) FROM intake.runs WHERE outcome = 'running')";
    db.until(owed, "0|0|0");
}

fn paths(shop: &Shop) -> Vec<String> {
    shop.site.take_requests().into_iter().map(|request| request.target).collect()
}

#[test]
fn the_commit_has_that_one_partition_read_once() {
    let (mut db, shop, serve) = served("schedule = '0 3 1 1 *'");
    let mut application = with_level(&mut db, "other", "emitter").1;
    shop.set(2, "b");
    application.run("BEGIN; SELECT intake.refresh('t', '1'); ROLLBACK");
    assert_eq!(application.run("BEGIN; SELECT sum(intake.refresh('t', '2')) FROM generate_series(1, 500)"), "500");
    // An open transaction holds up nobody else's.
    shop.set(3, "c");
    db.run("SELECT intake.refresh('t', '3')");
    db.until("SELECT string_agg(v, '' ORDER BY id) FROM t", "aac");
    application.run("COMMIT");
    db.until("SELECT v FROM t WHERE id = 2", "b");
    settle(&mut db);
    assert_eq!(paths(&shop), ["/x/3", "/x/2"]);
    assert_eq!(db.run("SELECT last_run FROM intake.backlog"), "1");

    assert_eq!(application.run("SELECT intake.refresh('t')"), "3");
    settle(&mut db);
    assert_eq!(paths(&shop).len(), 3);
    end(serve).says("t: completed (refresh 2): 1 pages");
}

#[test]
fn one_that_comes_while_its_partition_is_read_or_nobody_serves_is_not_lost() {
    let (mut db, shop, serve) = served("");
    shop.set(1, "hang");
    db.run("SELECT intake.refresh('t', '1')");
    eventually("it is being read", || shop.asked(1) == 1);
    shop.set(2, "b");
    db.run("SELECT intake.refresh('t', '1'), intake.refresh('t', '2')");
    db.until("SELECT v FROM t WHERE id = 2", "b");
    shop.set(1, "b");
    db.until("SELECT v FROM t WHERE id = 1", "b");
    settle(&mut db);

    shop.set(3, "hang");
    db.run("SELECT intake.refresh('t', '3')");
    eventually("it is being read", || shop.asked(3) == 1);
    drop(serve);
    [1, 3].into_iter().for_each(|id| shop.set(id, "c"));
    db.run("SELECT intake.refresh('t', '1')");
    db.advance_clock("6 minutes");
    assert!(
        db.run("SELECT message FROM intake.alerts WHERE kind = 'refreshes'").starts_with("1 refresh(es) have waited")
    );
    let _serve = details(&db, &shop, "").start(&["serve"]);
    db.until("SELECT string_agg(v, '' ORDER BY id) FROM t", "cbc");
}

#[test]
fn the_caller_waits_for_no_page_and_a_long_run_holds_up_no_refresh() {
    let slow = crate::before_insert("t", "PERFORM pg_advisory_xact_lock_shared(7)");
    let (mut db, shop) = (Database::read_committed(&format!("{TABLES} {slow}")), Shop::new());
    db.run("SELECT pg_advisory_lock(7)");
    shop.set(2, "hang");
    let _serve = details(&db, &shop, "settings = { lock_timeout = '1min', batch_timeout = '1min' }")
        .start(&["serve", "--jobs", "1"]);
    db.until("SELECT count(*) FROM pg_locks WHERE objid = 7 AND NOT granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())", "1");
    shop.set(1, "b");
    db.run("BEGIN ISOLATION LEVEL SERIALIZABLE; SET LOCAL lock_timeout = 1; SELECT intake.refresh('t', '1'); COMMIT");
    db.run("SELECT pg_advisory_unlock(7)");
    db.until("SELECT v FROM t WHERE id = 1", "b");
    assert_eq!(db.run("SELECT outcome FROM intake.runs WHERE NOT refresh"), "running");
    shop.set(2, "a");
    await_runs(&mut db, 1);
}

#[test]
fn a_trigger_has_a_new_row_of_the_relation_read_without_the_others() {
    let (mut db, shop, _serve) = served("");
    db.run(
        "CREATE FUNCTION follow() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM intake.refresh('t', new.id::text); RETURN NULL; END $$;
         INSERT INTO ids SELECT generate_series(1000, 9000); ANALYZE ids;
         CREATE TRIGGER follow AFTER INSERT OR UPDATE ON ids FOR EACH ROW EXECUTE FUNCTION follow();
         INSERT INTO ids VALUES (4)",
    );
    db.until("SELECT count(*) FROM t", "4");
    db.run("UPDATE ids SET shelf = 'y' WHERE id = 1");
    settle(&mut db);
    db.run("DELETE FROM ids WHERE id = 2; SELECT intake.refresh('t', n) FROM unnest('{2, 003, 77, x''y, 99999999999}'::text[]) n");
    settle(&mut db);
    assert_eq!(paths(&shop), ["/x/4", "/y/1", "/x/3"]);
    assert_eq!(db.run("SELECT string_agg(partition, ' ' ORDER BY partition) FROM intake.partitions"), "1 3 4");
}

#[test]
fn a_key_of_several_columns_is_found_by_its_index() {
    let mut db = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE r (a text, b date, PRIMARY KEY (a, b));
         INSERT INTO r SELECT n || '/%', '2026-03-02' FROM generate_series(1, 5000) n; ANALYZE r;
         SELECT intake.define_job('j', 't'); SELECT intake.define_partitions_from('j', 'r', '{a,b}');
         INSERT INTO r VALUES ('new/%2F', '2026-03-03')",
    );
    let rows_read = "SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0)) FROM pg_stat_xact_all_tables WHERE relname IN ('r', '_partition')";
    db.run(
        "SELECT intake.refresh('j', n) FROM unnest('{new%2F%252F/2026-03-03, 7%2F%25/2026-03-02, 8, a/b}'::text[]) n",
    );
    db.run("BEGIN");
    let before = db.number(rows_read);
    assert_eq!(db.run("SELECT intake.define_partitions_from('j', 'r', '{a,b}', refreshed => true)"), "2");
    let run = db.number(r#"SELECT intake.start_run('j', '{"refresh": true}')"#);
    let claimed = db.run(&format!("SELECT token FROM intake.claim_partitions({run}, 10)"));
    claimed.lines().for_each(|token| drop(crate::jobs::apply(&mut db, token, "[]", ", last => true")));
    assert_eq!(
        (claimed.lines().count(), db.run(&format!("SELECT outcome FROM intake.finish_run({run})"))),
        (2, "completed".into())
    );
    let read = db.number(rows_read) - before;
    assert!(read < 200, "{read}");
}

#[test]
fn a_failure_is_tried_again_and_holds_up_no_other_refresh() {
    let (mut db, shop, _serve) = served("");
    shop.set(1, "fail");
    db.run("SELECT intake.refresh('t', '1')");
    db.until("SELECT count(*) > 0 FROM intake.runs WHERE outcome = 'incomplete' AND NOT refresh", "t");
    shop.set(2, "b");
    db.run("SELECT intake.refresh('t', '2')");
    db.until("SELECT v FROM t WHERE id = 2", "b");
    shop.set(1, "b");
    db.until("SELECT string_agg(v, '' ORDER BY id) FROM t", "bba");
    assert_eq!([shop.asked(2), shop.asked(3)], [1, 0]);
}

#[test]
fn it_keeps_to_the_sources_budget() {
    let (mut db, shop, _serve) = served("source = 's'\n[sources.s]\nbudget = { requests = 4 }");
    db.run("SELECT intake.refresh('t', '1')");
    settle(&mut db);
    shop.set(2, "b");
    db.run("SELECT intake.refresh('t', '2')");
    db.until("SELECT count(*) > 0 FROM intake.runs WHERE outcome IN ('stopped', 'deferred')", "t");
    assert_eq!(paths(&shop), ["/x/1"]);
    db.advance_clock("1 day");
    db.until("SELECT v FROM t WHERE id = 2", "b");
}

#[test]
fn many_refreshes_share_one_token_do_the_follow_up_and_leave_a_bounded_history() {
    let issuer = Site::new(|_| Reply::json(json!({"access_token": "Zx7Lk2Vw9Xc4Bn6M", "expires_in": 3600})));
    let keys = format!(
        "source = 's'\nafter = 'UPDATE ids SET shelf = (SELECT v FROM t WHERE id = 1) WHERE id = 3'
         [sources.s]\nauth.oauth2 = {{ token_url = '{}', client_id = 'me', client_secret = 'Qq7Lk2Vw9Xc4' }}",
        issuer.url
    );
    let (mut db, shop, _serve) = served(&keys);
    for round in 0..135 {
        shop.set(1, &round.to_string());
        db.run("SELECT intake.refresh('t', '1')");
        db.until("SELECT shelf FROM ids WHERE id = 3", &round.to_string());
    }
    assert_eq!(issuer.requests().len(), 2);
    assert_eq!(db.run("SELECT count(*) BETWEEN 100 AND 121, min(id) FROM intake.runs"), "t|1");
}

#[test]
fn run_takes_refreshes_too_even_before_its_time() {
    let (mut db, shop) = (Database::new(items::TABLE), Shop::new());
    let keys = "windows = { from = '2026-03-01', until = '2026-03-03', step = '1 day' }\nschedule = '0 3 1 1 *'";
    let driver = Driver::new(&db, &shop.job("t", "t", "{window.start:%d}", keys));
    driver.run(&["run"]).exits(0);
    let window = db.run("SELECT min(partition) FROM intake.partitions WHERE state = 'final'");
    assert_eq!(db.run(&format!("SELECT intake.refresh('t'), intake.refresh('t', '{window}')")), "0|1");
    assert_eq!(db.run("SELECT partition FROM intake.partitions WHERE due"), window);
    driver.run(&["run"]).exits(0).says("1 pages");
    driver.run(&["run"]).exits(0).says("not due");
    assert_eq!(db.run("SELECT DISTINCT state FROM intake.partitions"), "final");

    db.refuses("SELECT intake.refresh('t', 'tomorrow')", "42704", "no partition");
    db.refuses("SELECT intake.refresh('u')", "42704", "does not exist");
    db.refuses("SELECT intake.refresh('t', '')", "22023", "bytes");
    with_level(&mut db, "other", "reader").1.refuses("SELECT intake.refresh('t')", "42501", "permission denied");
}

#[test]
fn a_prepared_transaction_may_refresh() {
    let (cluster, shop) = (Cluster::start(), Shop::new());
    cluster.configure("max_prepared_transactions = 2");
    cluster.control(&["restart"]);
    let mut db = cluster.database(TABLES);
    let _serve = details(&db, &shop, "").start(&["serve"]);
    await_runs(&mut db, 1);
    shop.set(1, "b");
    db.run("BEGIN; SELECT intake.refresh('t', '1'); PREPARE TRANSACTION 'p'");
    db.run("COMMIT PREPARED 'p'");
    db.until("SELECT v FROM t WHERE id = 1", "b");
}

#[test]
fn under_kills_and_two_hosts_every_row_ends_as_its_source_has_it() {
    let (mut db, shop, first) = served("concurrency = 3");
    let (driver, mut random) = (details(&db, &shop, "concurrency = 3"), fastrand::Rng::with_seed(34));
    let mut hosts = [first, driver.start(&["serve"])];
    for round in 0..400 {
        let id = random.usize(1..30);
        shop.set(id, &round.to_string());
        db.run(&format!("INSERT INTO ids VALUES ({id}) ON CONFLICT DO NOTHING; SELECT intake.refresh('t', '{id}')"));
        std::thread::sleep(std::time::Duration::from_millis(random.u64(..10)));
        if round % 90 == 89 {
            hosts[round % 4 / 2] = driver.start(&["serve"]);
        }
    }
    let values = json!(*shop.values.lock().unwrap());
    db.until(&format!("SELECT jsonb_object_agg(id, v) @> '{values}' FROM t"), "t");
}

#[test]
fn what_a_refresh_leaves_undone_is_tried_again_and_no_more_than_that() {
    let (mut db, shop, _serve) = served("after = 'SELECT 1 / count(*) FROM ids WHERE shelf = $$x$$'");
    db.run("UPDATE ids SET shelf = 'y'; SELECT intake.refresh('t', '1')");
    db.until("SELECT count(*) FROM intake.alerts WHERE kind = 'failed'", "1");
    db.run("UPDATE ids SET shelf = 'x'");
    db.until("SELECT followup_owed, last_outcome FROM intake.backlog", "f|completed");

    db.run("ALTER TABLE ids RENAME TO away; SELECT intake.refresh('t', '2')");
    db.until("SELECT last_outcome FROM intake.backlog", "failed");
    db.run("ALTER TABLE away RENAME TO ids");
    db.until("SELECT last_outcome FROM intake.backlog", "completed");
    settle(&mut db);
    assert_eq!(paths(&shop), ["/y/1", "/x/2"]);

    db.run("TRUNCATE t; SELECT intake.refresh('t', '1')");
    db.until("SELECT count(*) FROM t", "3");
}
