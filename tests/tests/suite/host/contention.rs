//! A service that holds what a job needs, or needs what a job holds.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use intake_tests::http::Switch;

use super::*;

/// Three clients update each of the rows, one after the other, while `work` runs. None of them may fail.
fn while_rows_are_busy(db: &Database, ids: &[usize], work: impl FnOnce()) {
    let is_done = Arc::new(AtomicBool::new(false));
    let client = |&id: &usize| {
        let (mut session, is_done) = (db.connect(), is_done.clone());
        std::thread::spawn(move || {
            while !is_done.load(SeqCst) {
                let update = format!("UPDATE t SET views = views + 1 WHERE id = {id}");
                session.run(&format!("BEGIN ISOLATION LEVEL READ COMMITTED; {update}; SELECT pg_sleep(0.01); COMMIT"));
            }
        })
    };
    let clients: Vec<_> = ids.iter().flat_map(|id| [id; 3]).map(client).collect();
    db.connect().until("SELECT count(*) FROM t WHERE views > 2", &ids.len().to_string());
    work();
    is_done.store(true, SeqCst);
    clients.into_iter().for_each(|client| client.join().unwrap());
}

#[test]
fn a_job_changes_and_deletes_rows_that_are_never_free() {
    let site = items::site(10);
    let (mut db, driver) = collector(&site, "replace = true\nsettings = { batch_max = 3, lock_timeout = '5s' }");
    db.run("ALTER TABLE t ADD views int DEFAULT 0; INSERT INTO t SELECT generate_series(1, 11), 'old'");
    while_rows_are_busy(&db, &[2, 9, 11], || drop(driver.run(&["run"]).exits(0).says("10 updated").says("1 deleted")));
    assert_eq!(db.run("SELECT count(*) FROM t WHERE v <> 'old'"), "10");
}

#[test]
fn a_case_whose_row_is_never_free_is_hidden_all_the_same() {
    let mut db = Database::new(
        r#"CREATE TABLE t (id int PRIMARY KEY, status text, due date, views int DEFAULT 0); INSERT INTO t VALUES (1, 'on');
        SELECT intake.define_job('j', 't');
        SELECT intake.track_cases('j', '{id}', 'status', 'due', '{"active": "on", "vanished": "off"}', '{"confirm_after": 0}');
        SELECT intake.observe_case('j', '{1}', 'absent')"#,
    );
    let observe = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SELECT intake.observe_case('j', '{1}', 'absent')";
    while_rows_are_busy(&db, &[1], || assert!((0..5).any(|_| db.connect().attempt(observe).is_ok())));
    assert_eq!(db.run("SELECT status FROM t"), "off");
}

#[test]
fn a_page_that_waits_for_a_row_is_the_one_to_lose_a_deadlock() {
    // The service has waited for the page's first row for a moment, or for nearly all of deadlock_timeout.
    for delay in ["0.1", "0.9"] {
        let mut db = defined(r#"{"batch_max": 1, "lock_timeout": "1h"}"#);
        let wait = format!("IF NEW.v = 'slow' THEN PERFORM pg_advisory_xact_lock(1), pg_sleep({delay}); END IF");
        db.run(&format!("INSERT INTO t VALUES (1), (2); {}", before_each_row("t", &wait)));
        let (mut service, mut collector) = (db.connect(), db.connect());
        db.run("SELECT pg_advisory_lock(1)");
        service.run("BEGIN; UPDATE t SET v = 'mine' WHERE id = 2");
        let page = std::thread::spawn(move || {
            let run = start(&mut collector);
            let token = claim(&mut collector, run);
            let records = r#"[{"id": 1, "v": "slow"}, {"id": 2, "v": "new"}]"#;
            eventually("the page gives way", || {
                let result = collector.attempt(&format!("SELECT intake.apply_page('{token}', '{records}')"));
                result.is_err_and(|error| error.code().code() == "55P03")
            });
        });
        let waiting =
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        db.until(waiting, "1");
        let user = std::thread::spawn(move || service.run("UPDATE t SET v = 'mine' WHERE id = 1; COMMIT"));
        db.until(waiting, "2");
        db.run("SELECT pg_advisory_unlock(1)");
        user.join().unwrap();
        page.join().unwrap();
        assert_eq!(db.run("SELECT DISTINCT v FROM t"), "mine");
    }
}

#[test]
fn runs_that_pile_up_are_deferred_long_before_the_connections_run_out() {
    let (cluster, stall) = (Cluster::start(), Switch::on());
    let site = intake_tests::http::Site::new({
        let stall = stall.clone();
        move |request| {
            stall.wait_while_on();
            items::page(request, 1)
        }
    });
    let mut db = cluster.database(&format!("{} CREATE TABLE u (LIKE t INCLUDING ALL)", items::TABLE));
    let partitions = format!(
        "partitions = {:?}\nrequest.query.p = '{{partition}}'\nrequest.timeout = '5min'\n",
        Vec::from_iter(0..50)
    );
    let config =
        items::job("t", &site, &partitions) + &items::job("u", &site, &format!("{partitions}settings.max_runs = 2"));
    let (driver, mut running) = (Driver::new(&db, &config), Vec::new());
    for (job, admitted, reason) in [("t", 10, "on a server with 100 connections"), ("u", 2, "max_runs")] {
        for _ in 0..admitted {
            running.push(driver.start(&["run", job]));
            eventually("it has begun", || site.requests().len() == running.len());
        }
        (0..4).for_each(|_| drop(driver.run(&["run", job]).exits(75).says("deferred").says(reason)));
    }
    db.until("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pg-intake'", "24");
    assert_eq!(db.run("SELECT * FROM intake.alerts WHERE severity = 'problem'"), "");
    let run = db.number("SELECT intake.start_run('t')");
    assert_eq!([claim(&mut db, run), finish(&mut db, run)], ["", "deferred"]);
    stall.set(false);
    running.into_iter().for_each(|running| drop(running.finish().exits(0)));
}

#[test]
fn a_follow_up_that_readers_queue_behind_gives_way_and_tries_again() {
    let site = items::site(10);
    let (mut db, driver) =
        collector(&site, "after = ['INSERT INTO tries DEFAULT VALUES', 'REFRESH MATERIALIZED VIEW totals']");
    db.run("CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM t; CREATE TABLE tries ()");
    let mut report = db.connect();
    report.run("BEGIN; TABLE totals");
    let running = driver.start(&["run"]);
    let waiting = "SELECT count(*) FROM pg_locks WHERE relation = 'totals'::regclass AND NOT granted
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    for _ in 0..2 {
        db.until(waiting, "1");
        assert_eq!(db.run("SET statement_timeout = '30s'; TABLE totals"), "0");
    }
    db.until(waiting, "1");
    report.run("COMMIT");
    running.finish().exits(0);
    assert_eq!([db.run("TABLE totals; SELECT count(*) FROM tries"), last_run(&mut db, "followup")], ["10\n1", "done"]);
}

#[test]
fn a_session_that_holds_a_lock_of_ours_is_watched_whatever_it_had_set_or_rolls_back() {
    let cluster = Cluster::start();
    let db = cluster.database("SELECT intake.define_job('j', NULL), intake.define_sink('s')");
    for call in ["acquire_permit()", "start_run('j')", "acquire_sink('s')"] {
        for (before, after) in [("SET client_connection_check_interval = '1s'", ""), ("BEGIN", "ROLLBACK")] {
            let mut session = db.connect();
            session.run("SET default_transaction_isolation = 'read committed'");
            [before, &format!("SELECT intake.{call}"), after].into_iter().for_each(|sql| drop(session.run(sql)));
            let watched = "SHOW tcp_keepalives_idle; SHOW tcp_user_timeout; SHOW client_connection_check_interval";
            assert_eq!(session.run(watched), "15\n35000\n1s", "{call} after {before}");
        }
    }
}

#[test]
fn a_session_that_no_longer_holds_anything_of_ours_is_as_it_was() {
    let cluster = Cluster::start();
    let db = cluster.database("SELECT intake.define_job('j', NULL), intake.define_sink('s')");
    let watched = "SHOW tcp_keepalives_idle; SHOW tcp_keepalives_count; SHOW tcp_user_timeout; SHOW client_connection_check_interval";
    for (take, give_up) in [
        ("acquire_permit()", "SELECT intake.release_permit()"),
        ("acquire_permit()", "DISCARD ALL"),
        ("start_run('j')", "SELECT intake.finish_run(max(id)) FROM intake.runs"),
        ("start_run('j')", "SELECT pg_advisory_unlock_all()"),
        ("acquire_sink('s')", "SELECT intake.release_sink(nonce || ':s') FROM intake._sink_state"),
    ] {
        let mut session = db.connect();
        session.use_read_committed();
        if give_up != "DISCARD ALL" {
            session.run("SET tcp_keepalives_idle = 77; SET client_connection_check_interval = '7s'");
        }
        let before = session.run(watched);
        session.run(&format!("SELECT intake.{take}, intake.acquire_permit('other')"));
        session.run("SELECT intake.release_permit('other')");
        assert_eq!(session.run(watched), "15\n4\n35000\n1s", "{take}");
        session.run(give_up);
        assert_eq!(session.run(watched), before, "{give_up}");
    }
}

#[test]
fn the_waits_of_a_call_share_one_lock_timeout_under_auto_explain_which_still_counts_the_rows() {
    let cluster = Cluster::start();
    let mut db = cluster.database(items::TABLE).ordinary();
    // A table with no trigger is written with no statement to explain.
    db.run("CREATE TRIGGER same BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()");
    db.run("LOAD 'auto_explain'; SET auto_explain.log_min_duration = 0; SET auto_explain.log_analyze = on; SET auto_explain.log_nested_statements = on");
    let upsert = format!("SELECT inserted FROM intake.upsert('t', {})", generated(12, "'id', n"));
    let holders = Vec::from_iter((1..=12).map(|id| {
        let mut holder = db.connect();
        holder.run(&format!("BEGIN; INSERT INTO t VALUES ({id})"));
        holder
    }));
    let freeing = std::thread::spawn(|| {
        holders.into_iter().for_each(|mut holder| drop(holder.run("SELECT pg_sleep(0.15); ROLLBACK")))
    });
    db.refuses(&upsert, "55P03", "250ms");
    freeing.join().unwrap();
    let logged = cluster.log().len();
    assert_eq!(db.run(&upsert), "12");
    let plans = &cluster.log()[logged..];
    assert!(
        plans
            .split("Insert on t")
            .nth(1)
            .unwrap()
            .lines()
            .skip(1)
            .find(|line| line.contains("actual"))
            .unwrap()
            .contains("rows=12"),
        "{plans}"
    );
}

#[test]
fn only_a_wait_for_a_row_is_cut_short_of_the_lock_timeout() {
    let mut db = defined(r#"{"lock_timeout": "1min", "batch_timeout": "1min", "pause_max": 0}"#);
    let mut rival = db.connect();
    db.run("INSERT INTO t VALUES (1, 'old')");
    let run = start(&mut db);
    let token = claim(&mut db, run);
    let page = format!(r#"SELECT applied FROM intake.apply_page('{token}', '[{{"id": 1, "v": "new"}}, {{"id": 2}}]')"#);
    rival.run("BEGIN; UPDATE t SET v = 'held'");
    db.refuses(&page, "55P03", "ends before deadlock_timeout");
    rival.run("ROLLBACK; BEGIN; INSERT INTO t VALUES (2)");
    let rival = std::thread::spawn(move || rival.run("SELECT pg_sleep(2); ROLLBACK"));
    assert_eq!(db.run(&page), "t");
    rival.join().unwrap();
}
