//! Pages that are slow to answer, against dlt's REST source.

use std::time::Duration;

use intake_tests::cluster::Cluster;
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Site};
use serde_json::Value;

use crate::measure::{alternate, cost, require};
use crate::notices::{self, notice};
use crate::peers::{dlt_url, run_dlt, run_driver};

const PAGES: usize = 100;
const ROUNDS: usize = 3;

pub fn run() -> bool {
    let page = |page: usize| Value::from_iter((page * 100..(page + 1) * 100).map(|at| notice(at, 0))).to_string();
    let pages: Vec<_> = (0..PAGES).map(page).collect();
    let site = Site::new(move |request| {
        std::thread::sleep(Duration::from_millis(200));
        Reply::json(pages.get(request.number("page") - 1).map_or("[]", String::as_str))
    });
    let cluster = Cluster::start();
    println!("{PAGES} pages of 100 records, 200 ms each, with no total; medians of {ROUNDS} alternated runs");
    let [ahead, plain, dlt] = alternate(ROUNDS, |contender, _| {
        let (mut db, state) = (cluster.database(&notices::create_table("t")), tempfile::tempdir().unwrap());
        let driver = Driver::new(&db, &(notices::job("t", &site, PAGES) + ["paging.ahead = 16", "", ""][contender]));
        let url = dlt_url(&db);
        let measured = cost(&mut db, |_| match contender {
            2 => _ = run_dlt("dlt_pipeline.py", &[&site.url, &url], state.path()),
            _ => _ = run_driver(&driver, &["run"]),
        });
        assert_eq!(db.number(&format!("SELECT count(*) FROM {}", ["t", "t", "peer.notices"][contender])), 10_000);
        measured
    })
    .map(|cost| cost.time.as_secs_f64());
    println!("dlt {dlt:.2} s; pg-intake {plain:.2} s, which is {:.1}x as fast", dlt / plain);
    require(
        &format!("with ahead = 16: {ahead:.2} s, {:.1}x as fast as dlt (at least 10x)", dlt / ahead),
        dlt / ahead >= 10.0,
    )
}
