//! The real driver against a source that moves, fails and falls silent while it is read, with kills and resumes.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use intake_tests::eventually;

use super::*;

/// Each is something that totals or repeated keys can show. A record that leaves the read part of a list while another
/// joins the unread part changes neither, and nor need a shuffle of a list that grows.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Movement {
    Grows,
    CountsRepeats,
    Shrinks,
    IsShuffled,
    ShrinksAndIsShuffled,
    ShrinksAndGrowsAtItsHead,
}

use Movement::*;

struct World {
    random: fastrand::Rng,
    movement: Movement,
    /// Of each kind of mishap at each request.
    chance: f64,
    next_id: usize,
    wants_kill: bool,
    /// Kills come at no fixed request, so chance alone need not bring the silent first page that holds rows.
    opens_in_silence: bool,
}

impl World {
    fn before_request(&mut self, ids: &mut Vec<usize>) -> Option<Reply> {
        if std::mem::take(&mut self.opens_in_silence) {
            return Some(Reply::new(204, ""));
        }
        let mut happens = |how_often: f64| self.random.f64() < self.chance * how_often;
        let [grows, shrinks, is_shuffled, fails, is_silent, kills] = [8.0, 3.0, 2.0, 0.7, 0.7, 0.7].map(&mut happens);
        if grows && matches!(self.movement, Grows | ShrinksAndGrowsAtItsHead) {
            self.next_id += 1;
            ids.insert(if self.movement == Grows { self.random.usize(..=ids.len()) } else { 0 }, self.next_id);
        }
        if shrinks && matches!(self.movement, Shrinks | ShrinksAndIsShuffled | ShrinksAndGrowsAtItsHead) {
            (0..self.random.usize(1..4)).for_each(|_| _ = ids.remove(self.random.usize(..ids.len())));
        }
        if is_shuffled && matches!(self.movement, IsShuffled | ShrinksAndIsShuffled) {
            self.random.shuffle(ids);
        }
        self.wants_kill |= kills;
        match self.random.u8(..3) {
            kind if fails => Some(Reply::new([404, 500, 503][usize::from(kind)], "")),
            0 if is_silent => Some(Reply::new(204, "")),
            1 if is_silent => Some(Reply::json("{}")),
            _ if is_silent => Some(Reply::json(json!({"items": null, "total": ids.len()}))),
            _ => None,
        }
    }
}

fn history(db: &mut Database) -> String {
    db.run("SELECT outcome, pages, deleted, reason FROM intake.runs ORDER BY id DESC LIMIT 9")
}

fn ids(db: &mut Database, table: &str) -> BTreeSet<usize> {
    db.run(&format!("SELECT id FROM {table}")).lines().map(|id| id.parse().unwrap()).collect()
}

#[test]
fn a_record_that_was_there_throughout_is_never_deleted_nor_missing_from_a_final_window() {
    let world = World {
        random: fastrand::Rng::with_seed(0),
        movement: Grows,
        chance: 0.0,
        next_id: 0,
        wants_kill: false,
        opens_in_silence: false,
    };
    let world = Arc::new(Mutex::new(world));
    let shared = world.clone();
    let (site, source) = items::shifting([], move |_, ids| shared.lock().unwrap().before_request(ids));
    let mut db = Database::new(&format!(
        "{} CREATE TABLE deleted (id bigint);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO deleted VALUES (OLD.id); RETURN NULL; END $$;
         CREATE TRIGGER note AFTER DELETE ON t FOR EACH ROW EXECUTE FUNCTION note()",
        items::TABLE
    ));
    let extra = format!(
        "{PAST_WINDOW}replace.at_most = '100%'\nrequest.retries = 0\nsettings = {{ batch_max = 4, pause_max = 0 }}"
    );
    let driver = Driver::new(&db, &items::job("t", &site, &extra).replace("size = 10", "size = 30"));
    let movements = [Grows, CountsRepeats, Shrinks, IsShuffled, ShrinksAndIsShuffled, ShrinksAndGrowsAtItsHead];
    for (seed, movement) in
        (0..if intake_tests::mutate::rounds(1) > 1 { 1200 } else { 48 }).zip(movements.into_iter().cycle())
    {
        // The table lacks every tenth record, and has ten that the source does not.
        *source.lock().unwrap() = (0..180).chain((movement == CountsRepeats).then_some(7)).collect();
        db.run("TRUNCATE t, deleted; INSERT INTO t SELECT n FROM generate_series(0, 190) n WHERE n % 10 <> 0; SELECT intake.reopen(job) FROM intake.jobs");
        let random = fastrand::Rng::with_seed(seed);
        *world.lock().unwrap() = World {
            random,
            movement,
            chance: 0.06,
            next_id: 1000,
            wants_kill: false,
            opens_in_silence: seed % 13 == 12,
        };
        for run in 0.. {
            let context = format!("seed {seed}, {movement:?}, run {run}");
            assert!(run < 9, "{context}: a quiet source must be read to its end");
            world.lock().unwrap().chance *= f64::from(run < 6);
            let mut running = driver.start(&["run"]);
            eventually("the run ends", || {
                !running.is_running() || std::mem::take(&mut world.lock().unwrap().wants_kill)
            });
            drop(running);
            db.until("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pg-intake'", "0");

            let throughout: BTreeSet<_> = source.lock().unwrap().iter().copied().filter(|&id| id < 180).collect();
            assert!(ids(&mut db, "deleted").is_disjoint(&throughout), "{context}\n{}", history(&mut db));
            if matches!(movement, Grows | CountsRepeats) {
                assert_eq!(db.run("SELECT unsteady FROM intake.partitions"), "", "{context}");
            }
            if state(&mut db) == "final" {
                let stored = ids(&mut db, "t");
                assert!(stored.is_superset(&throughout) && stored.range(180..1000).next().is_none(), "{context}");
                break;
            }
        }
    }
    let met =
        "SELECT bool_or(outcome = 'abandoned'), bool_or(reason LIKE '%unsteady%'), bool_or(reason LIKE '%are held%'),
        bool_or(reason LIKE '%HTTP 50%') FROM intake.runs";
    assert_eq!(db.run(met), "t|t|t|t");
}
