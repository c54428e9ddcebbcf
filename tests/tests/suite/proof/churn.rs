//! A source that changes at random between requests, under kills and two drivers, with `since`, `replace`, children
//! and windows together.

use std::collections::{BTreeMap, BTreeSet};

use intake_tests::eventually;

use super::*;

const DAYS: usize = 3;
const SCHEMA: &str = "
    CREATE TABLE t (id int PRIMARY KEY, day int NOT NULL, version bigint NOT NULL);
    CREATE TABLE lines (t int REFERENCES t, list_value int, PRIMARY KEY (t, list_value));
    CREATE TABLE deleted (id int);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN INSERT INTO deleted VALUES (OLD.id); RETURN NULL; END $$;
    CREATE TRIGGER note AFTER DELETE ON t FOR EACH ROW EXECUTE FUNCTION note()";
const KEYS: &str = "
    windows = { from = '2020-01-01', until = '2020-01-04', step = '1 day', lookback = '100 years' }
    since = { column = 'version', full_every = '300ms' }
    replace = { scope = ['day'], at_most = '100%' }
    columns.day = '{window.start:%d}'
    children = [{ table = 'lines', records = 'lines', parent.t = 'id', settings.at_most = '100%' }]
    request.query = { day = '{window.start:%d}', since = '{since}', page = '{page}' }
    reply.records = '/data'
    paging = { style = 'page', first = 1 }
    settings.pause_max = 0\n";

struct Source {
    random: fastrand::Rng,
    /// Each id's version. An id that has gone never returns.
    records: BTreeMap<usize, usize>,
    used: BTreeSet<usize>,
    clock: usize,
    is_busy: bool,
    /// For each day: the ids that a change has moved onto an earlier page in one of its readings of late.
    slid: [Vec<BTreeSet<usize>>; DAYS],
}

fn lines_of(version: usize) -> Vec<usize> {
    (0..4).filter(|line| version >> line & 1 == 1).collect()
}

impl Source {
    fn list(&self, day: usize, since: usize) -> Vec<usize> {
        self.records.iter().filter(|(id, version)| *id % DAYS + 1 == day && **version > since).map(|it| *it.0).collect()
    }

    fn change(&mut self, day: usize, page: usize) {
        self.clock += 1;
        let (list, new) = (self.list(day, 0), self.random.usize(..3000) * DAYS + day - 1);
        let (chosen, read) = (self.random.usize(..list.len()), (page - 1) * 10);
        match self.random.u8(..3) {
            0 if self.used.insert(new) => drop(self.records.insert(new, self.clock)),
            1 if list.len() > 25 => {
                // No reader by page can see a record that slides past it in two readings running.
                let slides = list.get(read).filter(|_| chosen < read);
                let (present, earlier) = self.slid[day - 1].split_last_mut().unwrap();
                if slides.is_none_or(|id| earlier.iter().rev().take(6).all(|slid| !slid.contains(id))) {
                    present.extend(slides);
                    self.records.remove(&list[chosen]);
                }
            }
            _ => drop(self.records.insert(list[chosen], self.clock)),
        }
    }

    fn answer(&mut self, request: &Request) -> Reply {
        let (day, page) = (request.number("day"), request.number("page"));
        let since = request.query("since").map(|since| since.parse().unwrap());
        if page == 1 && since.is_none() {
            self.slid[day - 1].push(BTreeSet::new());
        }
        if self.is_busy && self.random.u8(..3) == 0 {
            self.change(day, page);
        }
        let list = self.list(day, since.unwrap_or(0));
        let record = |id| json!({"id": id, "version": self.records[&id], "lines": lines_of(self.records[&id])});
        let data = Vec::from_iter(page_of(&list, request).into_iter().map(record));
        Reply::json(json!({"data": data, "total": list.len()}))
    }
}

#[test]
fn no_live_row_is_ever_deleted_and_after_a_quiet_full_run_the_tables_equal_the_source() {
    let kills = if intake_tests::mutate::rounds(1) > 1 { 1000 } else { 40 };
    for (seed, total) in [(57, ""), (58, "reply.total = '/total'")] {
        let mut random = fastrand::Rng::with_seed(seed);
        let records = BTreeMap::from_iter((0..120).map(|n| (n * 61, n + 1)));
        let (used, slid) = (records.keys().copied().collect(), Default::default());
        let source = Source { random: random.fork(), records, used, clock: 200, is_busy: true, slid };
        let mut scene = Scene::new(SCHEMA, &format!("{KEYS}{total}"), source, |request, it| it.answer(request));
        let mut drivers = [(); 2].map(|()| scene.driver.start(&["run"]));
        for _ in 0..kills {
            let enough = scene.site.requests().len() + random.usize(1..40);
            eventually("the drivers work", || {
                for running in drivers.iter_mut().filter_map(|it| (!it.is_running()).then_some(it)) {
                    let ended = std::mem::replace(running, scene.driver.start(&["run"])).finish();
                    assert!(matches!(ended.code, Some(0 | 1 | 75)), "{ended:?}");
                }
                scene.site.requests().len() >= enough
            });
            drivers[random.usize(..2)] = scene.driver.start(&["run"]);
        }
        drop(drivers);
        scene.db.until("SELECT count(*) FROM intake.runs WHERE outcome = 'running'", "0");
        let deleted = scene.db.run("TABLE deleted");
        scene.state.lock().unwrap().is_busy = false;
        scene.driver.run(&["run", "--full"]).exits(0);

        let source = scene.state.lock().unwrap();
        assert_eq!(deleted.lines().find(|id| source.records.contains_key(&id.parse().unwrap())), None, "seed {seed}");
        let slid = source.slid.iter().flatten().flatten().count();
        assert!(deleted.lines().count() > 10 && slid > 5, "{slid} slid, and these were deleted: {deleted}");
        let expected = source.records.iter().map(|(id, &version)| format!("{id}|{version}|{:?}", lines_of(version)));
        let stored = "SELECT id, version, to_jsonb(ARRAY(SELECT list_value FROM lines WHERE t = id ORDER BY 1)) FROM t ORDER BY id";
        assert_eq!(scene.db.run(stored), Vec::from_iter(expected).join("\n"), "seed {seed}");
    }
}
