//! What other sessions do to a page: an old snapshot, and many locks.

use std::time::Duration;

use intake_tests::cluster::Cluster;
use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Site};
use intake_tests::sites::items;

use crate::growth::within_bound;
use crate::measure::{Cost, alternate, cost};

pub fn run() -> bool {
    let cluster = &Cluster::start();
    let site = Site::new(|request| {
        let (part, page) = (request.number("part"), request.number("page"));
        let first = (part * 2 + page) * 10;
        Reply::json(items::records(if page <= request.number("pages") { first..first + 10 } else { 0..0 }))
    });
    let job = |query: &str, keys: &str| {
        let url = &site.url;
        format!(
            "[sources.s]\nrate = '1000000/1s'\n[jobs.t]\nsource = 's'\ntable = 't'\nrequest.url = '{url}/?{query}'\n{keys}"
        )
    };
    let parts = |count| format!("partitions = {:?}\n", Vec::from_iter(1..=count));
    let paged = "paging = { style = 'page', first = 1 }\n";
    old_snapshot(cluster, "a page", 1000, |count| job(&format!("part=0&pages={count}&page={{page}}"), paged))
        & old_snapshot(cluster, "a partition of two pages", 500, |count| {
            job("part={partition}&pages=1&page={page}", &(parts(count) + paged))
        })
        & old_snapshot(cluster, "a detail", 5000, |count| job("part={partition}&pages=1&page=1", &parts(count)))
        & many_locks(cluster)
}

/// As `pg_dump` holds one.
fn old_snapshot(cluster: &Cluster, unit: &str, fewer: usize, config: impl Fn(usize) -> String) -> bool {
    let costs: [_; 2] = alternate(3, |size, _| {
        let (count, mut db) = (fewer * [1, 10][size], cluster.database(items::TABLE));
        let (driver, mut dump) = (Driver::new(&db, &config(count)), db.connect());
        dump.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
        let cost = cost(&mut db, |_| drop(driver.start(&["run"]).wait().exits(0).says(&format!("{count} pages"))));
        Cost { time: cost.time / count as u32, ..cost }
    });
    within_bound(
        &format!("beside an old snapshot, {unit} among {fewer} and ten times that"),
        costs.map(|cost| cost.time),
    )
}

fn many_locks(cluster: &Cluster) -> bool {
    let tables =
        "DO $$ BEGIN FOR n IN 1 .. 5000 LOOP EXECUTE format('CREATE TABLE l%s ()', n); COMMIT; END LOOP; END $$";
    let mut db: Database = cluster.database(items::TABLE);
    db.run(tables);
    db.run(r#"SELECT intake.define_job('j', 't', settings => '{"pause_max": 0}')"#);
    let (mut holder, mut token) =
        (db.connect(), db.run("SELECT token FROM intake.claim_partition(intake.start_run('j'))"));
    let (apply, mut pages) = (db.0.prepare("SELECT token FROM intake.apply_page($1, $2)").unwrap(), 0..);
    let [none, some, many]: [Duration; 3] = alternate(21, |size, _| {
        let locks: String = (1..=[0, 500, 5000][size]).map(|n| format!("LOCK l{n} IN SHARE MODE;")).collect();
        holder.run(&format!("BEGIN; {locks}"));
        let records: Vec<_> =
            pages.by_ref().take(20).map(|page| items::records(page * 100..page * 100 + 100).to_string()).collect();
        let cost = cost(&mut db, |db| {
            records.iter().for_each(|records| token = db.0.query_one(&apply, &[&token, records]).unwrap().get(0))
        });
        holder.run("COMMIT");
        Cost { time: cost.time / 20, ..cost }
    })
    .map(|cost| cost.time);
    println!("a page of 100 records beside no lock: {none:.2?}");
    within_bound("beside a session that holds 500 and 5,000 locks", [some, many])
}
