//! A database 20 ms away, against a loop that sends one prepared statement for each page.

use std::time::Duration;

use intake_tests::cluster::Cluster;
use intake_tests::database::Session;
use intake_tests::distance::Distance;
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Site};
use intake_tests::sites::items;

use crate::measure::{alternate, cost, require};
use crate::peers::run_driver;

const ROUND_TRIP: Duration = Duration::from_millis(20);
const PAGES: usize = 300;
const ROUNDS: usize = 3;

fn page(number: usize) -> String {
    items::records(number * 25..(number + 1) * 25).to_string()
}

pub fn run() -> bool {
    let site = Site::new(|request| {
        let (part, number) = (request.number("part"), request.number("page"));
        let records = if number <= request.number("pages") { page(part * 1000 + number) } else { "[]".into() };
        Reply::json(records)
    });
    let job = |parts: usize, paging: &str, extra: &str| {
        let (parts, pages) = (Vec::from_iter((0..parts).map(|part| part.to_string())), PAGES / parts);
        let url = format!("{}/?part={{partition}}&pages={pages}&page={paging}", site.url);
        format!("[jobs.t]\ntable = 't'\npartitions = {parts:?}\nrequest.url = '{url}'\n{extra}")
    };
    let paged = "paging = { style = 'page', first = 1 }\n";
    let jobs = [
        ("one list", job(1, "{page}", paged)),
        ("one list, as an operator who cannot see other sessions", job(1, "{page}", paged)),
        ("ten lists", job(10, "{page}", paged)),
        ("a partition for each page", job(PAGES, "1", "")),
    ];
    let cluster = Cluster::start();
    let distance = Distance::to(cluster.port, ROUND_TRIP);
    println!("{PAGES} pages of 25 records, with the start and the end; medians of {ROUNDS} alternated runs");
    let [peer, ours @ ..] = alternate::<5>(ROUNDS, |contender, _| {
        let mut db = cluster.database(items::TABLE);
        let url = format!("host=127.0.0.1 port={} user=postgres dbname={}", distance.port, db.name);
        let config = &jobs[contender.saturating_sub(1)].1;
        let mut driver = Driver::new(&db, &format!("database.url = 'host=127.0.0.1 port={}'\n{config}", distance.port));
        if contender == 2 {
            let role = db.role("operator");
            db.run(&format!("SELECT intake.grant_access('{role}', 'operator'); GRANT ALL ON t TO {role}"));
            driver = driver.env("PGUSER", &role);
        }
        let measured =
            cost(&mut db, |_| if contender == 0 { plain_loop(&url) } else { _ = run_driver(&driver, &["run"]) });
        assert_eq!(db.number("SELECT count(*) FROM t"), PAGES as i64 * 25);
        measured
    })
    .map(|cost| cost.time.div_duration_f64(ROUND_TRIP) / PAGES as f64);
    println!("the loop, with its pages ready made: {peer:.2} round trips a page");
    let describe = |((name, _), trips): (&(&str, String), f64)| {
        require(
            &format!("{name}: {trips:.2} round trips a page, {:.2}x the loop's time (at most 1.5x)", trips / peer),
            trips / peer <= 1.5,
        )
    };
    jobs.iter().zip(ours).map(describe).fold(true, |all, is_met| all & is_met)
}

fn plain_loop(url: &str) {
    let mut client = Session::plain(url).0;
    let sql = "INSERT INTO t SELECT * FROM jsonb_populate_recordset(NULL::t, $1::text::jsonb)
               ON CONFLICT (id) DO UPDATE SET v = excluded.v WHERE t.v IS DISTINCT FROM excluded.v";
    let statement = client.prepare(sql).unwrap();
    (0..PAGES).for_each(|number| _ = client.execute(&statement, &[&page(number)]).unwrap());
}
