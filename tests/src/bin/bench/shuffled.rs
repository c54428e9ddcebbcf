//! A replay whose records come in another order than they were stored in.

use intake_tests::cluster::Cluster;
use serde_json::Value;

use crate::measure::{alternate, cost, require};
use crate::notices::{self, notice};
use crate::shapes;

const ROWS: usize = 200_000;

pub fn run() -> bool {
    let cluster = Cluster::start();
    let mut db = cluster.database(&["ours", "conflicting"].map(notices::create_table).concat());
    let statements = [
        "SELECT FROM intake.upsert('ours', $1::text) WHERE inserted + updated > 0",
        &shapes::all()[0].on_conflict("conflicting"),
    ]
    .map(|sql| db.0.prepare(sql).unwrap());
    let pages = |numbers: &[usize], size| -> Vec<String> {
        numbers.chunks(size).map(|page| Value::from_iter(page.iter().map(|&at| notice(at, 0))).to_string()).collect()
    };
    let mut numbers = Vec::from_iter(0..ROWS);
    for page in pages(&numbers, 1000) {
        statements.iter().for_each(|statement| _ = db.0.execute(statement, &[&page]).unwrap());
    }
    db.run("VACUUM ANALYZE");
    fastrand::Rng::with_seed(1).shuffle(&mut numbers);
    let verdicts = [(1000, 200), (ROWS, 7)].map(|(size, rounds)| {
        let pages = pages(&numbers, size);
        let [ours, theirs] = alternate(rounds, |contender, round| {
            let page = &pages[round % pages.len()];
            cost(&mut db, |db| assert_eq!(db.0.execute(&statements[contender], &[page]).unwrap(), 0))
        })
        .map(|cost| cost.time);
        let speedup = theirs.div_duration_f64(ours);
        let what = format!(
            "in calls of {size}: {ours:.2?}, {speedup:.2}x as fast as ON CONFLICT's {theirs:.2?} (at least 1.8x)"
        );
        require(&what, speedup >= 1.8)
    });
    verdicts == [true; 2]
}
