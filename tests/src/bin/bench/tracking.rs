//! What tracking cases costs on a table of a million rows.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use intake_tests::cluster::Cluster;
use intake_tests::database::Database;

use crate::measure::{alternate, cost, require};

const PAGES: usize = 200;
const JOBS: [&str; 2] = ["plain", "tracked"];

fn table(name: &str) -> String {
    format!(
        "CREATE TABLE {name} AS SELECT 'B' || n / 20000 AS court, '2026타경' || n / 2 AS case_no, n % 2 AS lot, date '2026-05-01' + n / 2 % 30 AS due,
            '진행' AS status, '서울특별시 강남구 ' || n AS address, n * 1000::bigint AS price FROM generate_series(0, 999999) n;
        ALTER TABLE {name} ADD PRIMARY KEY (court, case_no, lot), ADD CHECK (status IN ('진행', '매각'));
        SELECT intake.define_job('{name}', '{name}', settings => '{{\"pause_max\": 0}}');"
    )
}

/// The longest that a read and a write took while the check was widened, and how long that took.
fn widen_under_load(db: &mut Database) -> (Duration, Duration) {
    let (mut service, done) = (db.connect(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            let step =
                "UPDATE tracked SET price = price WHERE (court, case_no) = ('B49', '2026타경499999') RETURNING lot";
            let times = std::iter::repeat_with(|| cost(&mut service, |service| drop(service.run(step))).time);
            times.take_while(|_| !done.load(SeqCst)).max().unwrap()
        });
        let started = Instant::now();
        db.run("CALL intake.widen_status_check('tracked')");
        let took = started.elapsed();
        std::thread::sleep(Duration::from_millis(50));
        done.store(true, SeqCst);
        (load.join().unwrap(), took)
    })
}

pub fn run() -> bool {
    let cluster = Cluster::start();
    let mut db = cluster.database(&JOBS.map(table).concat());
    let track = r#"SELECT cases_read FROM intake.track_cases('tracked', '{court,case_no}', 'status', 'due',
        '{"active": "진행", "vanished": "소멸", "sold": "매각"}', '{"confirm_after": 0}')"#;
    db.run("VACUUM ANALYZE");
    let first = cost(&mut db, |db| assert_eq!(db.number(track), 500_000));
    println!("1,000,000 rows in 500,000 cases; track_cases read them in {:.1?}", first.time);
    db.run("VACUUM ANALYZE");
    db.run("CHECKPOINT");
    let (longest, widening) = widen_under_load(&mut db);

    let mut observer = db.connect();
    observer
        .run("BEGIN; SELECT intake.observe_case('tracked', '{B1,2026타경10007}', 'absent') FROM generate_series(1, 2)");
    let read = observer
        .run("SELECT seq_scan, idx_tup_fetch, n_tup_upd FROM pg_stat_xact_user_tables WHERE relname = 'tracked'");
    observer.run("ROLLBACK");

    let page =
        |page| format!("SELECT json_agg(t) FROM (SELECT * FROM plain WHERE ctid >= '({},0)' LIMIT 1000) t", page * 40);
    let pages: Vec<_> = (0..PAGES).map(|number| db.run(&page(number))).collect();
    let mut tokens =
        JOBS.map(|job| db.run(&format!("SELECT token FROM intake.claim_partition(intake.start_run('{job}'))")));
    let apply = db.0.prepare("SELECT token, unchanged FROM intake.apply_page($1, $2)").unwrap();
    let [plain, tracked] = alternate(PAGES, |job, page| {
        cost(&mut db, |db| {
            let row = db.0.query_one(&apply, &[&tokens[job], &pages[page]]).unwrap();
            assert_eq!(row.get::<_, i64>(1), 1000);
            tokens[job] = row.get(0);
        })
    });
    let slowdown = (tracked.time.div_duration_f64(plain.time) - 1.0) * 100.0;
    println!("a replayed page of 1,000 rows: {:.2?} untracked, {:.2?} tracked\n", plain.time, tracked.time);
    require(&format!("tracking slows a replay by {slowdown:.0}% (at most 25%)"), slowdown <= 25.0)
        & require(
            &format!("two observations that hid a case made scans|row reads|updates: {read}"),
            read.starts_with("0|") && read.ends_with("|2"),
        )
        & require(
            &format!("widening took {widening:.0?}, and the slowest write beside it {longest:.0?}"),
            longest < widening / 2,
        )
}
