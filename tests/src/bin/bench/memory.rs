//! The peak memory of the driver and the relay, and what a backend keeps.

use std::sync::Arc;

use intake_tests::cluster::Cluster;
use intake_tests::driver::{Driver, Finished};
use intake_tests::http::{Reply, Site};
use intake_tests::sites::items;
use intake_tests::sites::receiver::Receiver;

use crate::measure::require;
use crate::notices;

/// The memory limit of examples/kubernetes/deployment.yaml, in MiB.
const LIMIT: f64 = 512.0;
/// Just under the default of `reply.max_size`.
const REPLY_BYTES: usize = 63 << 20;

pub fn run() -> bool {
    let cluster = Cluster::start();
    many_pages(&cluster) & large_replies(&cluster) & large_events(&cluster) & rejects(&cluster)
}

/// How a run ended, and its peak in MiB.
fn measured_run(driver: &Driver) -> (Finished, f64) {
    let finished = driver.start_under(&["/usr/bin/time", "-f", "%M"], &["run"]).wait();
    let peak = finished.stderr.lines().last().unwrap().parse::<f64>().unwrap() / 1024.0;
    (finished, peak)
}

/// A field of /proc/PID/status, in MiB.
fn memory_of(pid: &str, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<f64>().unwrap() / 1024.0
}

fn many_pages(cluster: &Cluster) -> bool {
    let site = notices::site();
    let peaks = [10, 100, 1000].map(|pages| {
        let db = cluster.database(&notices::create_table("t"));
        let (finished, peak) = measured_run(&Driver::new(&db, &notices::job("t", &site, pages)));
        finished.exits(0).says(&format!("{pages}000 inserted"));
        println!("{pages:5} pages of 1,000 rows: {peak:5.1} MiB");
        peak
    });
    require("under 50 MiB", peaks.iter().all(|&peak| peak < 50.0))
}

/// `record` has an @ for its id. Gives as many of them as fill `bytes`, between `open` and `close`.
fn document(bytes: usize, [open, record, close]: [&str; 3]) -> String {
    let records = (0..bytes / (record.len() + 6)).map(|id| record.replace('@', &id.to_string()));
    [open, records.collect::<String>().trim_end_matches(','), close].concat()
}

fn large_replies(cluster: &Cluster) -> bool {
    let fields = |each: &str| Vec::from_iter((1..=8).map(|n| each.replace('#', &n.to_string()))).concat();
    let json = format!(r#"{{"id":@{}}},"#, fields(r#","f#":"a value of field #""#));
    let xml = format!("<item><id>@</id>{}</item>\n", fields("<f#>a value of field #</f#>"));
    let html = format!("<tr><th>@</th>{}</tr>\n", fields(r#"<td class="f#">a value of field #</td>"#));
    let wordy = format!("<tr><th>@</th><td>{}</td></tr>\n", "some words ".repeat(70));
    let as_html = "format = 'html', envelope = 'table', records = 'tr', fields = { id = 'th', v = 'td' }";
    let cases = [
        (
            "JSON",
            document(REPLY_BYTES, [r#"{"data":{"items":["#, &json, "]}}"]),
            "envelope = '/data', records = '/data/items'",
            "completed",
        ),
        (
            "XML",
            document(REPLY_BYTES, ["<items>", &xml, "</items>"]),
            "format = 'xml', records = '/items/item'",
            "completed",
        ),
        ("HTML of long texts", document(REPLY_BYTES, ["<table>", &wordy, "</table>"]), as_html, "completed"),
        ("HTML of short cells", document(15 << 20, ["<table>", &html, "</table>"]), as_html, "completed"),
        ("the same, too many", document(REPLY_BYTES, ["<table>", &html, "</table>"]), as_html, "raise reply.max_size"),
    ];
    println!("\nsix partitions of one reply each, four at a time:");
    let peaks = cases.map(|(name, body, reply, outcome)| {
        let (megabytes, body) = (body.len() >> 20, Arc::new(body));
        let site = Site::new(move |_| {
            let body = body.clone();
            Reply::streamed(move |out| out.write_all(body.as_bytes()))
        });
        let job = format!(
            "[jobs.t]\ntable = 't'\npartitions = [1, 2, 3, 4, 5, 6]\nconcurrency = 4\nrequest.url = '{}/{{partition}}'\nreply = {{ {reply} }}",
            site.url
        );
        let (finished, peak) = measured_run(&Driver::new(&cluster.database(items::TABLE), &job));
        finished.says(outcome);
        println!("{name:>20}, {megabytes} MiB: {peak:5.0} MiB");
        peak
    });
    require("under 512 MiB", peaks.iter().all(|&peak| peak < LIMIT))
}

fn large_events(cluster: &Cluster) -> bool {
    let sink = Receiver::accepting();
    let mut db = cluster.database(
        "SELECT count(intake.emit('t', n::text, to_jsonb(repeat('x', 1000000)))) FROM generate_series(1, 1100) n",
    );
    let relay = Driver::new(&db, &sink.relay("s", "")).start(&["relay"]);
    while db.run("SELECT delivered FROM intake.outbox_status WHERE sink = 's'") != "1100" {
        sink.site.take_requests();
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    let peak = memory_of(&relay.pid().to_string(), "VmHWM");
    println!("\nthe relay, with 1,100 events of 1 MB: {peak:.0} MiB");
    require("under 512 MiB", peak < LIMIT)
}

fn rejects(cluster: &Cluster) -> bool {
    let mut db = cluster.database(items::TABLE);
    let pid = db.run("SELECT pg_backend_pid()");
    let upsert = r#"SELECT rejected FROM intake.upsert('t', (SELECT json_agg(json_build_object('id', 'bad' || n)) FROM generate_series(1, 1000) n),
        settings => '{"on_bad_record": "reject"}')"#;
    let [early, late] = [100, 900].map(|calls| {
        (0..calls).for_each(|_| assert_eq!(db.run(upsert), "1000"));
        memory_of(&pid, "RssAnon")
    });
    println!("\na backend's own memory after 100,000 rejects: {early:.1} MiB; after a million: {late:.1} MiB");
    require("within 1 MiB", late - early < 1.0)
}
