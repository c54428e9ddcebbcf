//! `intake.upsert` of the few records that an application sends, against a prepared `ON CONFLICT`.

use std::path::Path;
use std::time::Instant;

use intake_tests::cluster::Cluster;
use serde_json::Value;

use crate::measure::{Cost, alternate, require};
use crate::notices::{self, notice};
use crate::shapes;

const ROUNDS: usize = 41;

pub fn run() -> bool {
    let cluster = Cluster::create(Path::new(""), &[]);
    // The flush would be most of either's time.
    cluster.configure("autovacuum = off\nsynchronous_commit = off");
    let cluster = cluster.started();
    println!("one call, with the commit's flush off for both; medians of {ROUNDS} alternated rounds");
    let verdicts =
        [(1, 200, [1.0, 1.0]), (10, 100, [1.3, 2.0]), (100, 20, [1.7, 3.0])].map(|(size, calls, required)| {
            let mut db = cluster.database(&(notices::create_table("ours") + &notices::create_table("conflicting")));
            let statements =
                ["SELECT inserted FROM intake.upsert('ours', $1::text)", &shapes::all()[0].on_conflict("conflicting")]
                    .map(|sql| db.0.prepare(sql).unwrap());
            let page = |page: usize| Value::from_iter((0..size).map(|at| notice(page * size + at, 0))).to_string();
            let pages = Vec::from_iter((0..ROUNDS * calls).map(page));
            [("new", required[0]), ("replayed", required[1])].map(|(phase, required)| {
                let [ours, theirs] = alternate(ROUNDS, |contender, round| {
                    let started = Instant::now();
                    for page in &pages[round * calls..][..calls] {
                        db.0.execute(&statements[contender], &[page]).unwrap();
                    }
                    Cost { time: started.elapsed() / calls as u32, wal_bytes: 0 }
                })
                .map(|cost| cost.time);
                assert_eq!(
                    db.number("SELECT count(*) FROM (TABLE ours INTERSECT TABLE conflicting) same") as usize,
                    pages.len() * size
                );
                let speedup = theirs.div_duration_f64(ours);
                let what =
                    format!("{size} {phase}: {ours:.0?} against {theirs:.0?}, {speedup:.2}x (at least {required}x)");
                require(&what, speedup >= required)
            })
        });
    verdicts == [[true; 2]; 3]
}
