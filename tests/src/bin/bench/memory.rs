//! The driver's peak memory, for few pages and for many.

use intake_tests::cluster::Cluster;
use intake_tests::driver::Driver;

use crate::measure::require;
use crate::notices;

pub fn run() -> bool {
    let (cluster, site) = (Cluster::start(), notices::site());
    let peaks = [10, 100, 1000].map(|pages| {
        let db = cluster.database(&notices::create_table("t"));
        let driver = Driver::new(&db, &notices::job("t", &site, pages));
        let finished = driver.start_under(&["/usr/bin/time", "-f", "%M"], &["run"]).wait();
        let peak = finished.exits(0).says(&format!("{pages}000 inserted")).stderr.trim().parse::<f64>().unwrap()
            * 1024.0
            / 1e6;
        println!("{pages:5} pages of 1,000 rows: {peak:5.1} MB resident at most");
        peak
    });
    require("under 50 MB", peaks.iter().all(|&peak| peak < 50.0))
}
