//! The time for an item of each feature, through the driver and through SQL, at two sizes.

use std::io::{Cursor, Write};
use std::time::{Duration, Instant};

use intake_tests::cluster::Cluster;
use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Site};
use serde_json::{Value, json};

use crate::growth::within_bound;
use crate::measure::{Cost, alternate};

const ROUNDS: usize = 3;
const TABLE: &str = "
    CREATE TABLE t (id uuid PRIMARY KEY, customer text, total numeric, placed_at timestamptz, tags jsonb);
    CREATE TABLE h (LIKE t, valid_from timestamptz NOT NULL, valid_to timestamptz);
    CREATE INDEX ON h (id, valid_from);
    CREATE TABLE d (digest uuid PRIMARY KEY, LIKE t);";

fn order(number: usize, edition: usize) -> Value {
    let mut random = fastrand::Rng::with_seed(number as u64);
    json!({
        "id": format!("{:032x}", random.u128(..)),
        "customer": format!("Customer \"{}\" & Sons", random.u32(..5000)),
        "total": (random.usize(..100_000) + edition) as f64 / 100.0,
        "placed_at": format!("2026-05-{:02}T{:02}:15:09.{:03}Z", random.u8(1..29), random.u8(..24), random.u16(..1000)),
        "tags": {"channel": "web", "coupons": [random.u8(..), random.u8(..)]},
    })
}

fn lines(count: usize, edition: usize) -> String {
    (0..count).map(|number| format!("{}\n", order(number, edition))).collect()
}

fn array(count: usize, edition: usize) -> String {
    Value::from_iter((0..count).map(|number| order(number, edition))).to_string()
}

fn workbook(count: usize) -> Vec<u8> {
    const RELATIONS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    const NAMES: [&str; 4] = ["id", "customer", "total", "placed_at"];
    let cell = |value: &Value| match value.as_str() {
        Some(text) => format!(r#"<c t="inlineStr"><is><t>{}</t></is></c>"#, text.replace('&', "&amp;")),
        None => format!("<c><v>{value}</v></c>"),
    };
    let orders = (0..count).map(|number| order(number, 0)).map(|order| NAMES.map(|name| order[name].clone()));
    let rows = [NAMES.map(Value::from)].into_iter().chain(orders);
    let rows = String::from_iter(rows.map(|row| format!("<row>{}</row>", row.each_ref().map(cell).concat())));
    let link = |kind, to| {
        format!(r#"<Relationships><Relationship Id="r" Type="{RELATIONS}/{kind}" Target="{to}"/></Relationships>"#)
    };
    let sheets = r#"<sheets><sheet name="Orders" sheetId="1" r:id="r"/></sheets>"#;
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, text) in [
        ("[Content_Types].xml", "<Types/>".into()),
        ("_rels/.rels", link("officeDocument", "xl/workbook.xml")),
        ("xl/workbook.xml", format!(r#"<workbook xmlns:r="{RELATIONS}">{sheets}</workbook>"#)),
        ("xl/_rels/workbook.xml.rels", link("worksheet", "worksheets/1.xml")),
        ("xl/worksheets/1.xml", format!("<worksheet><sheetData>{rows}</sheetData></worksheet>")),
    ] {
        zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(text.as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn timed(work: impl FnOnce()) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}

fn command(driver: &Driver, arguments: &[&str], words: &str) -> Duration {
    timed(|| _ = driver.start(arguments).wait().says(words))
}

/// `sql` takes the records, and gives how many of them it has dealt with.
fn call(db: &mut Database, sql: &str, count: usize, edition: usize) -> Duration {
    let records = array(count, edition);
    timed(|| assert_eq!(db.0.query_one(sql, &[&records]).unwrap().get::<_, i64>(0), count as i64))
}

fn with_file(db: &Database, table: &str, count: usize, keys: &str) -> Driver {
    let job = format!("[jobs.t]\ntable = '{table}'\nrequest.file = 'orders'\nreply.format = 'jsonl'\n{keys}");
    let driver = Driver::new(db, &job);
    driver.write("orders", lines(count, 0));
    driver
}

fn load(driver: &Driver, count: usize) -> Duration {
    command(driver, &["run"], &format!("{count} inserted"))
}

fn changes(db: &mut Database, count: usize, keys: &str) -> Duration {
    let driver = with_file(db, "t", count, keys);
    load(&driver, count);
    driver.write("orders", lines(count, 1));
    command(&driver, &["run"], &format!("{count} updated"))
}

fn changes_in_sql(db: &mut Database, count: usize, settings: &str) -> Duration {
    let sql = format!("SELECT inserted + updated FROM intake.upsert('t', $1::text, settings => '{settings}')");
    [0, 1].map(|edition| call(db, &sql, count, edition))[1]
}

fn two_readings(db: &mut Database, count: usize) -> Duration {
    let page = |first| Value::from_iter((first..first + 1000).map(|number| order(number, 0))).to_string();
    let pages = Vec::from_iter((0..count).step_by(1000).map(page));
    let site =
        Site::new(move |request| Reply::json(pages.get(request.number("page") - 1).map_or("[]", String::as_str)));
    let paging = "paging = { style = 'page', first = 1 }\nreplace = true";
    let driver =
        Driver::new(db, &format!("[jobs.t]\ntable = 't'\nrequest.url = '{}/?page={{page}}'\n{paging}", site.url));
    load(&driver, count);
    db.run("INSERT INTO t (id) VALUES (gen_random_uuid())");
    command(&driver, &["run"], "1 deleted")
}

fn with_rejects(db: &mut Database, count: usize) -> Driver {
    db.run("ALTER TABLE t ALTER total TYPE boolean USING NULL");
    let driver = with_file(db, "t", count, "settings.on_bad_record = 'reject'");
    driver.write("orders", lines(count, 0).replace(r#""total":"#, r#""total":-"#));
    command(&driver, &["run"], &format!("{count} rejected"));
    db.run("ALTER TABLE t ALTER total TYPE numeric USING NULL");
    driver
}

fn preview(db: &mut Database, count: usize, arguments: &[&str], words: &str) -> Duration {
    let records = array(count, 0);
    let site = Site::new(move |_| Reply::json(&records));
    let table = if arguments.len() > 1 { "fresh" } else { "t" };
    command(&Driver::new(db, &format!("[jobs.t]\ntable = '{table}'\nrequest.url = '{}'", site.url)), arguments, words)
}

/// Each has run three times.
fn with_jobs(db: &mut Database, count: usize) -> Driver {
    db.run(&format!(
        "DO $$ DECLARE run bigint; BEGIN FOR job IN 1 .. {count} LOOP
            PERFORM intake.define_job('j' || job, 't');
            FOR round IN 1 .. 3 LOOP
                run := intake.start_run('j' || job);
                PERFORM intake.apply_page(token, '{}', last => true) FROM intake.claim_partition(run);
                PERFORM intake.finish_run(run);
                COMMIT;
            END LOOP;
        END LOOP; END $$",
        array(1, 0)
    ));
    Driver::new(db, "")
}

/// A name, the smaller number of items, and what takes the time for so many.
type Feature = (&'static str, usize, fn(&mut Database, usize) -> Duration);

const FEATURES: &[Feature] = &[
    ("a new record of a file", 10_000, |db, count| load(&with_file(db, "t", count, ""), count)),
    ("the same in SQL", 10_000, |db, count| call(db, "SELECT inserted FROM intake.upsert('t', $1::text)", count, 0)),
    ("a changed record", 10_000, |db, count| changes(db, count, "")),
    ("the same in SQL", 10_000, |db, count| changes_in_sql(db, count, "{}")),
    ("a changed record with history", 10_000, |db, count| changes(db, count, "settings.history = 'h'")),
    ("the same in SQL", 10_000, |db, count| changes_in_sql(db, count, r#"{"history": "h"}"#)),
    ("a new record with $digest", 10_000, |db, count| {
        load(&with_file(db, "d", count, "columns.digest = '$digest'"), count)
    }),
    ("the same in SQL", 10_000, |db, count| {
        call(db, r#"SELECT inserted FROM intake.upsert('d', $1::text, columns => '{"digest": "$digest"}')"#, count, 0)
    }),
    ("a record that is read twice", 10_000, two_readings),
    ("a new row of a workbook", 10_000, |db, count| {
        let driver = Driver::new(db, "[jobs.t]\ntable = 't'\nrequest.file = 'orders.xlsx'\nreply.format = 'xlsx'");
        driver.write("orders.xlsx", workbook(count));
        load(&driver, count)
    }),
    ("a new record of a program", 10_000, |db, count| {
        let driver =
            Driver::new(db, "[jobs.t]\ntable = 't'\nrequest.command = ['cat', 'orders']\nreply.format = 'jsonl'");
        driver.write("orders", lines(count, 0));
        load(&driver, count)
    }),
    ("a reject that is tried again", 2000, |db, count| {
        command(&with_rejects(db, count), &["retry"], &format!("{count} written"))
    }),
    ("the same in SQL", 2000, |db, count| {
        with_rejects(db, count);
        timed(|| assert_eq!(db.number("SELECT written FROM intake.retry_rejects('t')"), count as i64))
    }),
    ("a record of a preview", 5000, |db, count| preview(db, count, &["preview"], &count.to_string())),
    ("the same in SQL", 5000, |db, count| call(db, "SELECT inserted FROM intake.preview('t', $1)", count, 0)),
    ("a record of preview --sql", 5000, |db, count| preview(db, count, &["preview", "--sql"], "CREATE TABLE")),
    ("the same in SQL", 5000, |db, count| {
        call(db, &format!("SELECT {count}::bigint WHERE intake.suggest_table('fresh', $1) ~ 'CREATE TABLE'"), count, 0)
    }),
    ("a job in status", 100, |db, count| command(&with_jobs(db, count), &["status"], &format!("j{count}"))),
    ("a job in the report", 100, |db, count| command(&with_jobs(db, count), &["report"], &format!("j{count}"))),
    ("a job in metrics()", 100, |db, count| {
        with_jobs(db, count);
        timed(|| assert!(db.run("SELECT intake.metrics()").contains(&format!("j{count}"))))
    }),
];

pub fn run() -> bool {
    let cluster = Cluster::start();
    println!("the time for one item, at a size and at ten times that; medians of {ROUNDS} alternated runs");
    let is_met = |&&(name, small, measure): &&Feature| {
        let costs: [_; 2] = alternate(ROUNDS, |size, _| {
            let count = [small, small * 10][size];
            Cost { time: measure(&mut cluster.database(TABLE), count) / count as u32, wal_bytes: 0 }
        });
        within_bound(&format!("{name}, of {small}"), costs.map(|cost| cost.time))
    };
    FEATURES.iter().filter(is_met).count() == FEATURES.len()
}
