//! `intake.upsert` against the statement that people write by hand.

use intake_tests::cluster::Cluster;
use serde_json::Value;

use crate::measure::{alternate, cost};
use crate::notices::{COLUMNS, KEY, create_table, notice};

const PAGES: usize = 100;
const PAGE_ROWS: usize = 1000;

struct Phase {
    name: &'static str,
    /// The edition of each notice, by its number.
    edition: fn(usize) -> usize,
    rows_written: usize,
    required_speedup: Option<f64>,
}

const PHASES: [Phase; 4] = [
    Phase { name: "new rows", edition: |_| 0, rows_written: PAGE_ROWS, required_speedup: Some(1.3) },
    Phase { name: "replay", edition: |_| 0, rows_written: 0, required_speedup: Some(1.7) },
    Phase {
        name: "5% changed",
        edition: |number| usize::from(number % 20 == 0),
        rows_written: PAGE_ROWS / 20,
        required_speedup: None,
    },
    Phase { name: "all changed", edition: |_| 2, rows_written: PAGE_ROWS, required_speedup: None },
];

pub fn on_conflict(table: &str) -> String {
    let list = |prefix: &str| {
        let others = COLUMNS.iter().filter(|(name, _)| !KEY.contains(name));
        others.map(|(name, _)| format!("{prefix}{name}")).collect::<Vec<_>>().join(", ")
    };
    let (key, names, stored, given) = (KEY.join(", "), list(""), list("stored."), list("excluded."));
    format!(
        "INSERT INTO {table} AS stored SELECT * FROM jsonb_populate_recordset(NULL::{table}, $1::text::jsonb)
         ON CONFLICT ({key}) DO UPDATE SET ({names}) = ({given}) WHERE ({stored}) IS DISTINCT FROM ({given})"
    )
}

pub fn run() -> bool {
    let cluster = Cluster::start();
    let mut db = cluster.database(&(create_table("ours") + &create_table("theirs")));
    let ours = db.0.prepare("SELECT inserted + updated FROM intake.upsert('ours', $1::text)").unwrap();
    let theirs = db.0.prepare(&on_conflict("theirs")).unwrap();

    println!("PostgreSQL {}", db.run("SHOW server_version"));
    println!("medians of {PAGES} pages of {PAGE_ROWS} rows, each page sent as text and committed\n");
    println!("{:12}{:>28}{:>28}{:>9}", "", "intake.upsert", "ON CONFLICT", "speedup");
    let mut all_met = true;
    for phase in PHASES {
        let page = |page| (page * PAGE_ROWS..(page + 1) * PAGE_ROWS).map(|at| notice(at, (phase.edition)(at)));
        let pages: Vec<_> = (0..PAGES).map(|number| Value::from_iter(page(number)).to_string()).collect();
        let costs @ [our_cost, their_cost] = alternate(PAGES, |contender, page| {
            cost(&mut db, |session| {
                let written = match contender {
                    0 => session.0.query_one(&ours, &[&pages[page]]).unwrap().get::<_, i64>(0) as usize,
                    _ => session.0.execute(&theirs, &[&pages[page]]).unwrap() as usize,
                };
                assert_eq!(written, phase.rows_written);
            })
        });
        let speedup = their_cost.time.div_duration_f64(our_cost.time);
        let is_met = phase.required_speedup.is_none_or(|required| speedup >= required)
            && (phase.rows_written > 0 || our_cost.wal_bytes == 0);
        all_met &= is_met;
        let figures = costs.map(|cost| format!("{:8.2} ms {:10} B WAL", cost.time.as_secs_f64() * 1e3, cost.wal_bytes));
        let verdict = phase.required_speedup.map_or_else(String::new, |required| {
            format!("  {} (needs {required}x)", if is_met { "ok" } else { "MISSED" })
        });
        println!("{:12}{}{speedup:8.2}x{verdict}", phase.name, figures.concat());
    }
    assert_eq!(db.number("SELECT count(*) FROM (TABLE ours INTERSECT TABLE theirs) same"), (PAGES * PAGE_ROWS) as i64);
    all_met
}
