//! The driver against dlt's REST source, each as a whole process from its start to its exit.

use intake_tests::cluster::Cluster;
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Site};
use serde_json::Value;

use crate::measure::{alternate, cost, require};
use crate::notices::{self, notice};
use crate::peers::{dlt_url, run_dlt, run_driver};

const PAGES: usize = 100;
const ROUNDS: usize = 5;

pub fn run() -> bool {
    let page =
        |page: usize| Value::from_iter((page * 1000..(page + 1) * 1000).map(|number| notice(number, 0))).to_string();
    let pages: Vec<_> = (0..PAGES).map(page).collect();
    let site =
        Site::new(move |request| Reply::json(pages.get(request.number("page") - 1).map_or("[]", String::as_str)));
    let cluster = Cluster::start();
    let mut databases =
        [(); ROUNDS].map(|()| (cluster.database(&notices::create_table("t")), tempfile::tempdir().unwrap()));
    println!("100,000 records in pages of 1,000; medians of {ROUNDS} alternated runs");
    let verdicts = [("new records", 11.0), ("replay", 25.0)].map(|(phase, required)| {
        let mut peaks = [0.0; 2];
        let costs: [_; 2] = alternate(ROUNDS, |contender, round| {
            let (db, state) = &mut databases[round];
            let driver = Driver::new(db, &notices::job("t", &site, PAGES));
            let url = dlt_url(db);
            let measured = cost(db, |_| {
                let peak = match contender {
                    0 => run_driver(&driver, &["run"]),
                    _ => run_dlt("dlt_pipeline.py", &[&site.url, &url], state.path()),
                };
                peaks[contender] = f64::max(peaks[contender], peak);
            });
            assert_eq!(db.number(&format!("SELECT count(*) FROM {}", ["t", "peer.notices"][contender])), 100_000);
            measured
        });
        for ((name, cost), peak) in ["pg-intake", "dlt"].into_iter().zip(costs).zip(peaks) {
            println!(
                "{phase:13}{name:10}{:7.2} s{:9.2} MB WAL{peak:6.0} MB resident",
                cost.time.as_secs_f64(),
                cost.wal_bytes as f64 / 1e6
            );
        }
        let speedup = costs[1].time.div_duration_f64(costs[0].time);
        require(&format!("{phase}: {speedup:.1}x as fast as dlt (at least {required}x)"), speedup >= required)
    });
    verdicts == [true; 2]
}
