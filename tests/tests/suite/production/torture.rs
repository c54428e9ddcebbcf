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

const PARTITIONS: usize = 6;
const ROWS_EACH: usize = 100;
const PAGE_ROWS: usize = 20;

/// `written` is the truth about what each run committed.
const SCHEMA: &str = "
    CREATE TABLE t (id int PRIMARY KEY, edition int NOT NULL, views int NOT NULL DEFAULT 0);
    CREATE TABLE written (run bigint, change text, id int, edition int);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO written SELECT max(id), lower(TG_OP), NEW.id, NEW.edition FROM intake._run WHERE pid = pg_backend_pid();
        RETURN NULL;
    END $$;
    CREATE TRIGGER note AFTER INSERT OR UPDATE OF edition ON t FOR EACH ROW EXECUTE FUNCTION note()";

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
    /// Each new edition changes a third of the records.
    fn record(&self, id: usize) -> Value {
        json!({"id": id, "edition": (self.edition.load(SeqCst) + id) / 3})
    }

    fn serve(self: Arc<Self>) -> Site {
        Site::new(move |request| {
            let ids = (request.number("part") * ROWS_EACH..)
                .take(ROWS_EACH)
                .skip((request.number("page") - 1) * PAGE_ROWS)
                .take(PAGE_ROWS);
            let body =
                json!({"total": ROWS_EACH, "items": ids.map(|id| self.record(id)).collect::<Value>()}).to_string();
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
                "WITH viewed AS (UPDATE t SET views = views + 1 WHERE id = {id} RETURNING *)
                 SELECT intake.emit('viewed', id::text, to_jsonb(views)), pg_sleep(0.01) FROM viewed"
            );
            std::thread::sleep(Duration::from_millis(10));
            if client.as_mut().is_none_or(|client| client.batch_execute(&view).is_err()) {
                break;
            }
        }
    }
}

#[test]
fn after_many_faults_the_table_equals_the_source_and_no_event_or_count_is_wrong() {
    let faults = if intake_tests::mutate::rounds(1) > 1 { 1000 } else { 60 };
    let (cluster, source, sink) = (Cluster::start(), Arc::new(Source::default()), Receiver::accepting());
    let (mut db, site, wire) =
        (cluster.database(SCHEMA), source.clone().serve(), Wire::to(cluster.port, b"\"edition\""));
    let config = format!(
        "{}[jobs.t]\ntable = 't'\npartitions = {:?}\nsettings.emit_changes = 'changed'\npaging.style = 'page'\nreply = {{ records = '/items', total = '/total' }}
         request = {{ url = '{}/?part={{partition}}&page={{page}}', timeout = '500ms', retries = 1, backoff = '5ms' }}",
        sink.relay("s", ""),
        Vec::from_iter(0..PARTITIONS),
        site.url
    );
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
    for _ in 0..faults {
        source.edition.fetch_add(1, SeqCst);
        let (before, requests) = (site.requests().len(), random.usize(1..8));
        keep_going(&mut processes, "the drivers work", &mut || site.requests().len() >= before + requests);
        match random.u8(..20) {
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
    drop(processes);
    db.until("SELECT count(*) FROM intake.runs WHERE outcome = 'running'", "0");
    // The first ends the reads that were half done, and the second reads the last edition whole.
    (0..2).for_each(|_| drop(driver.run(&["run"]).exits(0)));
    let _relay = driver.start(&["relay"]);
    db.until("SELECT count(*) FROM intake._event", "0");

    let expected: Vec<_> =
        (0..PARTITIONS * ROWS_EACH).map(|id| format!("{id}|{}", source.record(id)["edition"])).collect();
    assert_eq!(db.run("SELECT id, edition FROM t ORDER BY id"), expected.join("\n"));
    check_runs(&mut db);
    check_events(&mut db, &sink);
}

fn check_runs(db: &mut Database) {
    let wrong = "SELECT r.* FROM intake.runs r
        LEFT JOIN (SELECT run, count(*) FILTER (WHERE change = 'insert') AS inserted, count(*) FILTER (WHERE change = 'update') AS updated FROM written GROUP BY run) w ON w.run = r.id
        WHERE (r.inserted, r.updated) <> (coalesce(w.inserted, 0), coalesce(w.updated, 0)) OR r.partitions_completed > r.pages
           OR r.outcome = 'completed' AND r.id IN (SELECT run FROM intake.failures)";
    assert_eq!(db.run(wrong), "");
    assert_eq!(db.run("SELECT bool_or(outcome = 'abandoned'), sum(partitions_failed) > 0 FROM intake.runs"), "t|t");
}

fn check_events(db: &mut Database, sink: &Receiver) {
    let (mut seen, mut last_of_key, mut received) = (BTreeSet::new(), BTreeMap::new(), Vec::new());
    for (id, event) in sink.ids().into_iter().zip(sink.site.requests().iter().map(|request| request.json())) {
        if seen.insert(id) {
            let (key, data) = (event["subject"].as_str().unwrap().to_owned(), &event["data"]);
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
        r#"SELECT * FROM (SELECT id || ' edition ' || edition FROM written UNION ALL SELECT id || ' view ' || generate_series(1, views) FROM t) e(event) ORDER BY event COLLATE "C""#,
    );
    assert!(
        received.iter().any(|event| event.contains("view")) && received.iter().eq(committed.lines()),
        "{} events of {}",
        received.len(),
        committed.lines().count()
    );
}
