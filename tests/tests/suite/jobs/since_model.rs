//! A source that is edited between any two pages, and a table that must end up equal to it.

use std::sync::{Arc, Mutex};

use jiff::Timestamp;

use super::*;

const PAGE: usize = 4;

#[derive(Clone, Copy, Debug)]
enum Order {
    ById,
    Oldest,
    Newest,
    /// By something that an edit changes too.
    Scattered,
}

#[derive(Clone, Copy, Debug)]
struct Row {
    id: usize,
    version: u32,
    at: i64,
    is_gone: bool,
}

struct Source {
    random: fastrand::Rng,
    rows: Vec<Row>,
    /// In seconds. It is years away from the database's.
    clock: i64,
    order: Order,
    has_total: bool,
    is_busy: bool,
    /// After this many requests, it fails until the driver has been killed.
    fails_after: Option<u32>,
    is_failing: bool,
}

impl Source {
    /// Several in one second make ties.
    fn edit(&mut self, count: usize) {
        for _ in 0..count {
            let id = self.random.usize(..self.rows.len() * 5 / 4).min(self.rows.len());
            let row = Row { id, version: self.random.u32(..1000), at: self.clock, is_gone: self.random.u8(..8) == 0 };
            self.rows.splice(id..self.rows.len().min(id + 1), [row]);
        }
    }

    fn answer(&mut self, since: i64, page: usize) -> Reply {
        let mut rows: Vec<_> = self.rows.iter().filter(|row| row.at >= since).collect();
        rows.sort_by_key(|row| match self.order {
            Order::ById => 0,
            Order::Oldest => row.at,
            Order::Newest => -row.at,
            Order::Scattered => row.version.into(),
        });
        let record = |row: &&Row| json!({"id": row.id, "v": row.version, "at": Timestamp::from_second(row.at).unwrap().to_string(), "gone": row.is_gone});
        let items: Vec<_> = rows.iter().skip(page.saturating_sub(1) * PAGE).take(PAGE).map(record).collect();
        let date = Timestamp::from_second(self.clock).unwrap().strftime("%a, %d %b %Y %H:%M:%S GMT").to_string();
        let reply =
            Reply::json(json!({"items": items, "total": self.has_total.then_some(rows.len())})).header("Date", &date);
        if self.is_busy && self.random.u8(..3) == 0 {
            let count = self.random.usize(1..3);
            self.edit(count);
        }
        self.clock += self.random.i64(0..3) * 20;
        reply
    }
}

#[test]
fn after_one_quiet_pass_the_table_equals_the_source() {
    let seeds = if std::env::var_os("INTAKE_TEST_LONG").is_some() { 400 } else { 16 };
    let mut partial_passes = 0;
    for seed in 0..seeds {
        let (order, has_total) =
            ([Order::ById, Order::Oldest, Order::Newest, Order::Scattered][seed % 4], seed / 4 % 2 == 0);
        let (mut random, clock) = (fastrand::Rng::with_seed(seed as u64), [1_600_000_000, 2_000_000_000][seed / 8 % 2]);
        let rows = (0..20).map(|id| Row { id, version: 0, at: clock - 100 - id as i64 / 3, is_gone: false }).collect();
        let source = Source {
            random: random.fork(),
            rows,
            clock,
            order,
            has_total,
            is_busy: true,
            fails_after: None,
            is_failing: false,
        };
        let source = Arc::new(Mutex::new(source));
        let shared = source.clone();
        let site = Site::new(move |request| {
            let mut source = shared.lock().unwrap();
            source.fails_after = source.fails_after.map(|left| left.saturating_sub(1));
            source.is_failing = source.fails_after == Some(0);
            match source.is_failing {
                true => Reply::new(503, ""),
                false => source
                    .answer(request.query("since").map_or(0, |since| since.parse().unwrap()), request.number("page")),
            }
        });
        let keys = "since = { column = 'at', lookback = '1s' }\nrequest.query.since = '{since:%s}'\nrequest.retries = 1000\n\
                    settings.delete_when.gone = true";
        let (mut db, driver) = collector(&site, keys);
        db.run("ALTER TABLE t ADD at timestamptz");
        for _ in 0..6 {
            let fails_after = (random.u8(..3) == 0).then(|| random.u32(1..6));
            {
                let mut source = source.lock().unwrap();
                (source.fails_after, source.is_failing) = (fails_after, false);
                source.edit(random.usize(..14));
                source.clock += 60;
            }
            let mut running = driver.start(&["run"]);
            intake_tests::eventually("it ends or is stuck", || {
                !running.is_running() || source.lock().unwrap().is_failing
            });
            drop(running);
            db.until("SELECT count(*) FROM intake.runs WHERE outcome = 'running'", "0");
        }
        {
            let mut source = source.lock().unwrap();
            (source.is_busy, source.fails_after) = (false, None);
        }
        // A pass that was cut short is not a quiet one.
        while db.run("SELECT state FROM intake.partitions") != "complete" {
            driver.run(&["run"]);
        }
        driver.run(&["run"]).exits(0);
        partial_passes += usize::from(site.requests().last().unwrap().query("since").is_some());
        let present = source
            .lock()
            .unwrap()
            .rows
            .iter()
            .filter(|row| !row.is_gone)
            .map(|row| format!("{}|{}", row.id, row.version))
            .collect::<Vec<_>>();
        assert_eq!(
            db.run("SELECT id, v FROM t ORDER BY id"),
            present.join("\n"),
            "seed {seed}: {order:?}, total {has_total}"
        );
    }
    assert!(partial_passes * 4 >= seeds * 3, "{partial_passes}");
}
