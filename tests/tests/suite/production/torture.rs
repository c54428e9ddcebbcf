//! Two drivers, a relay and a writing service, under faults of every kind.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use intake_tests::driver::Running;
use intake_tests::eventually;
use intake_tests::http::{Reply, Site};
use intake_tests::sites::receiver::Receiver;
use intake_tests::wire::{Cut, Wire};
use serde_json::{Value, json};

use super::*;

const PARTITIONS: usize = 4;
const ROWS_EACH: usize = 100;
/// The last page then has a fifth of the ids, so a second reading cannot stop before it with two editions mixed.
const PAGE_ROWS: usize = 21;

/// Job `t` reads partitions and tracks cases, `w` reads past windows, and `d` asks about each case. Each replaces.
///
/// A list's first record gives the edition that was read, from which `expected` knows the rest. `written` is the truth
/// about what each run of `t` committed, `emitted` about the events that were committed, and `compared` has what was
/// wrong at the moment that a run was completed. A row that only one reading has lacked may still be there.
const SCHEMA: &str = "
    CREATE TABLE t (id int PRIMARY KEY, list int NOT NULL, edition int NOT NULL, views int NOT NULL DEFAULT 0,
        bundle int GENERATED ALWAYS AS (id / 50) STORED, status text, due date);
    CREATE INDEX ON t (bundle);
    CREATE TABLE w (id int PRIMARY KEY, list int NOT NULL, edition int NOT NULL);
    CREATE TABLE d (LIKE w INCLUDING ALL);
    CREATE TABLE written (run bigint, change text, id int, edition int);
    CREATE TABLE viewed (id int, views int);
    CREATE TABLE emitted (id bigint PRIMARY KEY, event jsonb);
    CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO public.emitted SELECT id, jsonb_build_array(key, payload) FROM deleted;
        RETURN NULL;
    END $$;
    CREATE TRIGGER keep AFTER DELETE ON intake._event REFERENCING OLD TABLE deleted EXECUTE FUNCTION keep();
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO written SELECT max(id), lower(TG_OP), coalesce(NEW.id, OLD.id), coalesce(NEW.edition, OLD.edition)
        FROM intake._run WHERE pid = pg_backend_pid();
        RETURN NULL;
    END $$;
    CREATE TRIGGER note AFTER INSERT OR UPDATE OF edition OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION note();

    CREATE FUNCTION expected(list int, edition int) RETURNS TABLE (id int, edition int) BEGIN ATOMIC
        SELECT n, CASE n WHEN list * 100 THEN edition ELSE (edition + n) / 3 END FROM generate_series(list * 100, list * 100 + 99) n
        WHERE n = list * 100 OR (n + edition) % 5 <> 0;
    END;
    CREATE VIEW stored AS SELECT 't' AS job, id, list, edition FROM t UNION ALL SELECT 'w', * FROM w UNION ALL SELECT 'd', * FROM d;
    CREATE VIEW lacked(job, name) AS
        SELECT j.name, coalesce((c.case_key::text[])[1], p.name) FROM intake._candidate c
        JOIN intake._partition p ON p.id = c.partition_id JOIN intake._job j ON j.id = p.job_id;
    CREATE VIEW whole(job, list, has_candidates) AS
        SELECT job, CASE job WHEN 't' THEN partition::int ELSE right(partition, 2)::int END, (job, partition) IN (TABLE lacked)
        FROM intake.partitions WHERE job <> 'd' AND state IN ('complete', 'final')
        UNION ALL SELECT job, case_key[1]::int, (job, case_key[1]) IN (TABLE lacked) FROM intake.case_requests WHERE answer = 'done';
    CREATE VIEW differences AS SELECT l.*, (
        SELECT count(*) FROM (SELECT * FROM stored s WHERE (s.job, s.list) = (l.job, l.list)) s
        FULL JOIN expected(l.list, coalesce((SELECT f.edition FROM stored f WHERE (f.job, f.id) = (l.job, l.list * 100)), -1)) e USING (id)
        WHERE s.edition IS DISTINCT FROM e.edition AND NOT (e.edition IS NULL AND l.has_candidates)) AS wrong FROM whole l;
    CREATE TABLE compared (run bigint, job text, lists bigint, wrong bigint);
    CREATE FUNCTION compare() RETURNS trigger LANGUAGE plpgsql SET jit = off AS $$ BEGIN
        INSERT INTO public.compared SELECT NEW.id, job, count(*), sum(wrong) FROM public.differences
        WHERE job = (SELECT name FROM intake._job WHERE id = NEW.job_id) GROUP BY job;
        RETURN NULL;
    END $$;
    CREATE TRIGGER compare AFTER UPDATE OF outcome ON intake._run FOR EACH ROW WHEN (NEW.outcome = 'completed') EXECUTE FUNCTION compare()";

fn jobs(site: &Site) -> String {
    let job = |name: &str, list: &str, extra: &str| {
        format!(
            "[jobs.{name}]\ntable = '{name}'\n{extra}\ncolumns.list = '{list}'\nreplace.scope = ['list']\nsettings.batch_max = 15
             paging = {{ style = 'cursor', next = '/next' }}\nreply = {{ records = '/items', total = '/total' }}
             request = {{ url = '{}', query = {{ list = '{list}', after = '{{cursor}}' }}, timeout = '500ms', retries = 1, backoff = '5ms' }}\n",
            site.url
        )
    };
    let tracked = format!(
        "partitions = {:?}\nsettings.emit_changes = 'changed'
         cases = {{ case_key = 'bundle', status_column = 'status', due_column = 'due', labels = {{ active = 'on', vanished = 'off' }} }}",
        Vec::from_iter(0..PARTITIONS)
    );
    job("t", "{partition}", &tracked)
        + &job("w", "{window.start:%d}", "windows = { from = '2020-01-01', until = '2020-01-04', step = '1 day' }")
        + &job("d", "{case.bundle}", "each_case.of = 't'")
}

#[derive(Clone, Copy)]
enum BadReply {
    Slow,
    CutOff,
    Failing,
}

#[derive(Default)]
struct Source {
    edition: AtomicUsize,
    planned: Mutex<Option<BadReply>>,
}

impl Source {
    /// Each new edition changes a third of the records, and has another fifth missing.
    fn list(list: usize, edition: usize) -> Vec<Value> {
        let first = list * ROWS_EACH;
        let others = (first + 1..first + ROWS_EACH).filter(|id| !(id + edition).is_multiple_of(5));
        let records = others.map(|id| json!({"id": id, "edition": (edition + id) / 3}));
        std::iter::once(json!({"id": first, "edition": edition})).chain(records).collect()
    }

    /// A cursor stays with the edition of its first page, so a whole pass must leave exactly that edition.
    fn serve(self: Arc<Self>) -> Site {
        Site::new(move |request| {
            let cursor = request.query("after").map(|after| after.parse::<usize>().unwrap());
            let (edition, start) =
                cursor.map_or((self.edition.load(SeqCst), 0), |cursor| (cursor / ROWS_EACH, cursor % ROWS_EACH));
            let records = Self::list(request.number("list"), edition);
            let (page, end) = (&records[start..records.len().min(start + PAGE_ROWS)], start + PAGE_ROWS);
            let next = (end < records.len()).then_some(edition * ROWS_EACH + end);
            let body = json!({"total": records.len(), "items": page, "next": next}).to_string();
            let planned = self.planned.lock().unwrap().take();
            match planned {
                Some(BadReply::Slow) => std::thread::sleep(Duration::from_millis(700)),
                Some(BadReply::CutOff) => {
                    return Reply::streamed(move |out| out.write_all(&body.as_bytes()[..body.len() / 2]));
                }
                Some(BadReply::Failing) => return Reply::new(500, "oops"),
                None => {}
            }
            Reply::json(body)
        })
    }
}

fn serve_users(url: &str, is_done: &AtomicBool) {
    let mut random = fastrand::Rng::with_seed(37);
    while !is_done.load(SeqCst) {
        let mut client = postgres::Client::connect(url, postgres::NoTls).ok();
        while !is_done.load(SeqCst) {
            let id = random.usize(..PARTITIONS * ROWS_EACH);
            let view = format!(
                "WITH seen AS (UPDATE t SET views = views + 1 WHERE id = {id} RETURNING id, views),
                    noted AS (INSERT INTO viewed TABLE seen)
                 SELECT intake.emit('viewed', id::text, to_jsonb(views)), pg_sleep(0.01) FROM seen"
            );
            std::thread::sleep(Duration::from_millis(10));
            if client.as_mut().is_none_or(|client| client.batch_execute(&view).is_err()) {
                break;
            }
        }
    }
}

#[test]
fn under_many_faults_each_completed_run_leaves_what_the_source_had_and_no_event_or_count_is_wrong() {
    let faults = if intake_tests::mutate::rounds(1) > 1 { 1000 } else { 60 };
    let (mut cluster, source, sink) = (Cluster::start(), Arc::new(Source::default()), Receiver::accepting());
    let (mut db, site, wire) =
        (cluster.database(SCHEMA), source.clone().serve(), Wire::to(cluster.port, b"\"edition\""));
    let config = sink.relay("s", "") + &jobs(&site);
    let (driver, commands) = (Driver::new(&db, &config).env("PGPORT", &wire.port.to_string()), ["run", "run", "relay"]);
    let mut processes = commands.map(|command| driver.start(&[command]));
    let keep_going = |processes: &mut [Running; 3], what: &str, is_over: &mut dyn FnMut() -> bool| {
        eventually(what, || {
            for (process, command) in processes.iter_mut().zip(commands) {
                if !process.is_running() {
                    let ended = std::mem::replace(process, driver.start(&[command])).finish();
                    assert!(matches!(ended.code, None | Some(0 | 1 | 75)), "{ended:?}");
                }
            }
            is_over()
        });
    };
    let (mut random, is_done, url) = (fastrand::Rng::with_seed(36), Arc::new(AtomicBool::new(false)), db.url());
    let service = std::thread::spawn({
        let is_done = is_done.clone();
        move || serve_users(&url, &is_done)
    });
    for fault in 0..faults {
        source.edition.fetch_add(1, SeqCst);
        let (before, requests) = (site.requests().len(), random.usize(1..20));
        db.run(&format!("SELECT intake.reopen(job, partition) FROM intake.partitions WHERE partition = '2020-01-0{}' AND state = 'final'", random.u8(1..20)));
        keep_going(&mut processes, "the drivers work", &mut || site.requests().len() >= before + requests);
        match random.u8(..20) {
            _ if fault % 30 == 15 => {
                // The standby hears nothing of what is committed, and delivered, from here on.
                let standby = cluster.standby();
                standby.control(&["stop", "-m", "fast"]);
                let known = db.number("SELECT last_value FROM intake._event_ids");
                keep_going(&mut processes, "events are delivered that the standby lacks", &mut || {
                    sink.ids().into_iter().filter(|&id| id > known).count() >= 10
                });
                cluster.fail_over_to(standby);
                db.reconnect();
            }
            0 => {
                cluster.control(&["restart", "-m", "immediate"]);
                db.reconnect();
            }
            1..5 => {
                let victim = random.usize(..3);
                processes[victim] = driver.start(&[commands[victim]]);
            }
            5..8 => {
                let ours = format!(
                    "FROM pg_stat_activity WHERE application_name = 'pg-intake' ORDER BY (pid * {}) % 101 LIMIT 1",
                    random.u8(1..)
                );
                keep_going(&mut processes, "a backend is killed", &mut || {
                    db.run(&format!("SELECT pg_terminate_backend(pid) FROM (SELECT pid {ours}) one")) == "t"
                });
            }
            8..13 => {
                wire.plan([Cut::WhileWriting, Cut::AfterCommit][random.usize(..2)]);
                keep_going(&mut processes, "a connection is cut", &mut || wire.has_cut());
            }
            _ => {
                *source.planned.lock().unwrap() =
                    Some([BadReply::Slow, BadReply::CutOff, BadReply::Failing][random.usize(..3)]);
                keep_going(&mut processes, "a reply goes wrong", &mut || source.planned.lock().unwrap().is_none());
            }
        }
    }
    is_done.store(true, SeqCst);
    service.join().unwrap();
    let last = source.edition.load(SeqCst);
    let is_current = format!(
        "SELECT count(*) FILTER (WHERE edition = {last}), count(*) FROM stored WHERE job <> 'w' AND id % {ROWS_EACH} = 0;
         SELECT count(DISTINCT job) FROM compared; SELECT count(*) FROM intake.partitions WHERE state = 'final'; TABLE lacked"
    );
    keep_going(&mut processes, "the last edition is read", &mut || db.run(&is_current) == "12|12\n3\n3");
    drop(processes);
    db.until("SELECT count(*) FROM intake.runs WHERE outcome = 'running'", "0");
    let _relay = driver.start(&["relay"]);
    db.until("SELECT count(*) FROM intake._event", "0");

    assert_eq!(db.run("SELECT * FROM compared WHERE wrong > 0; SELECT * FROM differences WHERE wrong > 0"), "");
    assert_eq!(db.run("SELECT count(*) >= 10 FROM compared; SELECT DISTINCT state FROM intake.cases"), "t\nactive");
    check_runs(&mut db);
    check_events(&mut db, &sink);
}

fn check_runs(db: &mut Database) {
    let wrong = "SELECT r.* FROM intake.runs r
        LEFT JOIN (SELECT run, count(*) FILTER (WHERE change = 'insert') AS inserted, count(*) FILTER (WHERE change = 'update') AS updated,
            count(*) FILTER (WHERE change = 'delete') AS deleted FROM written GROUP BY run) w ON w.run = r.id
        WHERE r.job = 't' AND (r.inserted, r.updated, r.deleted) <> (coalesce(w.inserted, 0), coalesce(w.updated, 0), coalesce(w.deleted, 0))
           OR r.outcome = 'completed' AND r.id IN (SELECT run FROM intake.failures)";
    assert_eq!(db.run(wrong), "");
    assert_eq!(db.run("SELECT bool_or(outcome = 'abandoned'), sum(partitions_failed) > 0 FROM intake.runs"), "t|t");
    assert_eq!(db.run("SELECT count(DISTINCT job) FROM intake.runs WHERE deleted > 0"), "3");
}

/// The receiver drops repeated ids. It may have events that a failover has lost, and must have all of the others.
fn check_events(db: &mut Database, sink: &Receiver) {
    let emitted = db.0.query("TABLE emitted", &[]).unwrap();
    let emitted: BTreeMap<i64, Value> = emitted.iter().map(|row| (row.get(0), row.get(1))).collect();
    assert!(sink.ids().iter().any(|id| !emitted.contains_key(id)), "the standby did not lag");
    let (mut seen, mut last_of_key, mut received) = (BTreeSet::new(), BTreeMap::new(), Vec::new());
    for (id, event) in sink.ids().into_iter().zip(sink.site.requests().iter().map(|request| request.json())) {
        if let Some(committed) = emitted.get(&id).filter(|_| seen.insert(id)) {
            let (key, data) = (event["subject"].as_str().unwrap().to_owned(), &event["data"]);
            assert_eq!(&json!([key, data]), committed, "id {id} named another event");
            received.push(if data.is_object() {
                format!("{key} edition {}", data["row"]["edition"])
            } else {
                format!("{key} view {data}")
            });
            assert!(last_of_key.insert(key, id) < Some(id), "event {id} overtook another");
        }
    }
    received.sort();
    let committed = db.run(
        r#"SELECT * FROM (SELECT id || ' edition ' || edition FROM written UNION ALL SELECT id || ' view ' || views FROM viewed) e(event) ORDER BY event COLLATE "C""#,
    );
    assert!(
        received.iter().any(|event| event.contains("view")) && received.iter().eq(committed.lines()),
        "{} events of {}",
        received.len(),
        committed.lines().count()
    );
}
