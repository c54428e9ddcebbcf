//! `intake.upsert` against the statements that people write by hand.

use std::io::Write;
use std::path::Path;

use intake_tests::cluster::Cluster;
use intake_tests::database::Session;
use serde_json::Value;

use crate::measure::{alternate, cost, require};
use crate::shapes::{self, Shape};

const PAGE_ROWS: usize = 1000;
const CONTENDERS: [&str; 5] = ["intake.upsert", "ON CONFLICT", "MERGE", "COPY, MERGE", "plain COPY"];
const TABLES: [&str; 5] = ["ours", "conflicting", "merged", "staged", "copied"];

struct Phase {
    name: &'static str,
    /// The edition of each notice, by its number.
    edition: fn(usize) -> usize,
    rows_written: usize,
    required_speedup: f64,
}

const PHASES: [Phase; 4] = [
    Phase { name: "new rows", edition: |_| 0, rows_written: PAGE_ROWS, required_speedup: 2.0 },
    Phase { name: "replay", edition: |_| 0, rows_written: 0, required_speedup: 2.5 },
    Phase {
        name: "5% changed",
        edition: |number| usize::from(number % 20 == 0),
        rows_written: PAGE_ROWS / 20,
        required_speedup: 2.0,
    },
    Phase { name: "all changed", edition: |_| 2, rows_written: PAGE_ROWS, required_speedup: 1.4 },
];

fn copy(session: &mut Session, table: &str, text: &str) -> u64 {
    let mut writer = session.0.copy_in(&format!("COPY {table} FROM STDIN")).unwrap();
    writer.write_all(text.as_bytes()).unwrap();
    writer.finish().unwrap()
}

pub fn run() -> bool {
    let cluster = Cluster::create(Path::new(""), &[]);
    // Its work would be counted against whichever contender it met.
    cluster.configure("autovacuum = off");
    let cluster = cluster.started();
    println!("medians of pages of {PAGE_ROWS} rows, each sent as text and committed; COPY's text is made beforehand");
    shapes::all().iter().filter(|shape| !measure(&cluster, shape)).count() == 0
}

fn measure(cluster: &Cluster, shape: &Shape) -> bool {
    let mut db = cluster.database(&TABLES.map(|table| shape.create_table(table)).concat());
    db.run("CREATE TEMPORARY TABLE staging (LIKE staged) ON COMMIT DELETE ROWS");
    let [ours, on_conflict] =
        ["SELECT inserted + updated FROM intake.upsert('ours', $1::text)", &shape.on_conflict("conflicting")]
            .map(|sql| db.0.prepare(sql).unwrap());
    // A kept MERGE would go on scanning the table that was empty when it was planned.
    let merges = [
        shape.merge("merged", "jsonb_populate_recordset(NULL::merged, $1::text::jsonb)"),
        shape.merge("staged", "staging"),
    ];
    println!(
        "\n{:14}{}",
        shape.name.split(" and ").last().unwrap(),
        CONTENDERS.map(|name| format!("{name:>15}")).concat()
    );
    let verdicts = PHASES.map(|phase| {
        let page = |page: usize| {
            let records: Vec<_> =
                (page * PAGE_ROWS..(page + 1) * PAGE_ROWS).map(|at| (shape.record)(at, (phase.edition)(at))).collect();
            (shape.copy_text(&records), Value::from(records).to_string())
        };
        let (pages, is_new) = ((0..shape.pages).map(page).collect::<Vec<_>>(), phase.name == PHASES[0].name);
        let costs: [_; 5] = alternate(shape.pages, |contender, page| {
            let (text, json) = &pages[page];
            cost(&mut db, |session| {
                let written = match contender {
                    0 => session.0.query_one(&ours, &[json]).unwrap().get::<_, i64>(0) as u64,
                    1 => session.0.execute(&on_conflict, &[json]).unwrap(),
                    2 => session.0.execute(&merges[0], &[json]).unwrap(),
                    3 => {
                        session.run("BEGIN");
                        copy(session, "staging", text);
                        (session.0.execute(&merges[1], &[]).unwrap(), session.run("COMMIT")).0
                    }
                    _ if is_new => copy(session, "copied", text),
                    _ => return,
                };
                assert_eq!(written as usize, phase.rows_written);
            })
        });
        let shown = &costs[..if is_new { 5 } else { 4 }];
        println!(
            "{:14}{}",
            phase.name,
            shown.iter().map(|cost| format!("{:12.2} ms", cost.time.as_secs_f64() * 1e3)).collect::<String>()
        );
        println!(
            "{:14}{}",
            "  WAL",
            shown.iter().map(|cost| format!("{:12.0} kB", cost.wal_bytes as f64 / 1e3)).collect::<String>()
        );
        db.run("ANALYZE");
        (phase, costs[1].time.div_duration_f64(costs[0].time), costs[0].wal_bytes)
    });
    assert_eq!(
        db.number("SELECT count(*) FROM (TABLE ours INTERSECT TABLE conflicting) same"),
        (shape.pages * PAGE_ROWS) as i64
    );
    let is_met = |(phase, speedup, wal_bytes): &(Phase, f64, i64)| {
        let what =
            format!("{}: {speedup:.2}x as fast as ON CONFLICT (at least {}x)", phase.name, phase.required_speedup);
        require(&what, *speedup >= phase.required_speedup && (phase.rows_written > 0 || *wal_bytes == 0))
    };
    verdicts.iter().filter(|verdict| !is_met(verdict)).count() == 0
}
