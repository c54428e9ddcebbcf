//! An audit against a replay of the same records.

use intake_tests::cluster::Cluster;
use serde_json::Value;

use crate::measure::{alternate, cost, require};
use crate::notices::{self, notice};

const KEYS: usize = 100_000;

pub fn run() -> bool {
    let cluster = Cluster::start();
    let mut db = cluster.database(&(notices::create_table("t") + "SELECT intake.define_job('j', 't', settings => '{\"audit_published\": {\"is_urgent\": [true, false]}}')"));
    let records = |first: usize| Value::from_iter((0..KEYS).map(|at| notice(at * 10 + first, 0))).to_string();
    for first in 0..10 {
        db.0.execute("SELECT intake.upsert('t', $1::text)", &[&records(first)]).unwrap();
    }
    db.run("VACUUM ANALYZE t");
    let (listed, calls) = (
        records(3),
        [
            "SELECT listed - missing FROM intake.record_audit('j', 'all', $1)",
            "SELECT unchanged FROM intake.upsert('t', $1::text)",
        ],
    );
    let [audit, replay] = alternate(7, |call, _| {
        cost(&mut db, |db| assert_eq!(db.0.query_one(calls[call], &[&listed]).unwrap().get::<_, i64>(0), KEYS as i64))
    });
    println!("100,000 keys against 1,000,000 rows: audit {:.0?}, replay {:.0?}", audit.time, replay.time);
    let ratio = audit.time.div_duration_f64(replay.time);
    require(&format!("an audit takes {ratio:.2}x the time of a replay (at most 1.25x)"), ratio <= 1.25)
}
