//! What collecting does to a service that reads the same database.
//!
//! PostgreSQL has one core. The service's clients and the collectors have the other, where the
//! collectors run at the lowest priority, as if on a host of their own.

use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use intake_tests::cluster::{Cluster, succeed};
use intake_tests::database::Database;
use intake_tests::driver::Driver;

use crate::clients::{Clients, Pgbench, Pool, SLICE};
use crate::measure::{median, require};
use crate::notices::{self, Pages};
use crate::shapes;

const LOAD: f64 = 0.4;
const ROUNDS: usize = 21;
const JOBS: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Copy)]
enum Beside {
    Nothing,
    Loops,
    Jobs,
}

/// What the service saw beside one kind of collector.
struct Trial {
    beside: Beside,
    slices: Vec<Vec<Duration>>,
    rows: i64,
}

impl Trial {
    /// The median of the slices' percentiles.
    fn milliseconds(&self, percent: usize) -> f64 {
        median(self.slices.iter().map(|slice| slice[slice.len() * percent / 100])).as_secs_f64() * 1e3
    }
}

fn thread_id() -> String {
    std::fs::read_link("/proc/thread-self").unwrap().file_name().unwrap().to_str().unwrap().to_owned()
}

/// Threads and processes that this thread starts inherit it.
fn lower_priority() {
    succeed(Command::new("chrt").args(["--idle", "-p", "0", &thread_id()]));
}

/// Runs `measure` while the loops write, and gives the rows that they stored meanwhile.
fn beside_loops(db: &Database, next_page: &AtomicUsize, measure: impl FnOnce()) -> i64 {
    let (pages, done, stored) = (Pages::new(), AtomicBool::new(false), AtomicUsize::new(0));
    thread::scope(|scope| {
        for job in JOBS {
            let (mut session, pages, done, stored) = (db.connect(), &pages, &done, &stored);
            scope.spawn(move || {
                lower_priority();
                let statement = session.0.prepare(&shapes::all()[0].on_conflict(&format!("plain_{job}"))).unwrap();
                while !done.load(SeqCst) {
                    stored.fetch_add(
                        session.0.execute(&statement, &[&pages.get(next_page.fetch_add(1, SeqCst))]).unwrap() as usize,
                        SeqCst,
                    );
                }
            });
        }
        intake_tests::eventually("the loops write", || stored.load(SeqCst) >= 3000);
        let before = stored.load(SeqCst);
        measure();
        done.store(true, SeqCst);
        (stored.load(SeqCst) - before) as i64
    })
}

fn beside_jobs(db: &mut Database, driver: &Driver, measure: impl FnOnce()) -> i64 {
    let running = JOBS.map(|job| driver.start_under(&["chrt", "--idle", "0"], &["run", job]));
    db.until("SELECT count(*) FROM intake.runs WHERE outcome = 'running' AND pages > 0", "3");
    let stored = "SELECT sum(inserted) FROM intake.runs";
    let before = db.number(stored);
    measure();
    let rows = db.number(stored) - before;
    running.iter().for_each(|running| running.signal("TERM"));
    running.into_iter().for_each(|running| drop(running.finish().exits(75)));
    rows
}

/// Each has a thread of its own, so that later benchmarks are not pinned.
pub fn run() -> bool {
    thread::spawn(|| pinned::<Pool>(1.4)).join().unwrap()
}

pub fn run_pgbench() -> bool {
    thread::spawn(|| pinned::<Pgbench>(1.3)).join().unwrap()
}

fn pinned<C: Clients>(bound: f64) -> bool {
    let pin = |core| succeed(Command::new("taskset").args(["-cp", core, &thread_id()]));
    pin("0");
    let cluster = Cluster::start();
    pin("1");
    let tables = JOBS.map(|job| notices::create_table(job) + &notices::create_table(&format!("plain_{job}")));
    let mut db = cluster.database(&tables.concat());
    let site = thread::spawn(|| {
        lower_priority();
        notices::site()
    });
    let site = site.join().unwrap();
    let driver = Driver::new(&db, &JOBS.map(|job| notices::job(job, &site, 99_999)).concat());
    let mut clients = C::new(&mut db);
    println!("requests at {:.0}% of capacity; medians of {ROUNDS} alternated slices of {SLICE:?}\n", LOAD * 100.0);

    let mut trials =
        [Beside::Nothing, Beside::Loops, Beside::Jobs].map(|beside| Trial { beside, slices: Vec::new(), rows: 0 });
    let next_page = AtomicUsize::new(0);
    for round in 0..ROUNDS {
        // A shared machine's capacity drifts, and a load reckoned once would be anything from light to crushing.
        let per_second = clients.capacity() * LOAD;
        for place in 0..trials.len() {
            let trial = &mut trials[(place + round) % trials.len()];
            let mut measure = || trial.slices.push(clients.serve(per_second, round as u64));
            match trial.beside {
                Beside::Nothing => measure(),
                Beside::Loops => trial.rows += beside_loops(&db, &next_page, measure),
                Beside::Jobs => trial.rows += beside_jobs(&mut db, &driver, measure),
            }
        }
    }
    report(&trials, bound)
}

fn report([idle, loops, jobs]: &[Trial; 3], bound: f64) -> bool {
    println!("{:20}{:>10}{:>10}{:>14}", "", "p50", "p99", "rows stored");
    for (name, trial) in [("no collector", idle), ("three plain loops", loops), ("three jobs", jobs)] {
        println!("{name:20}{:7.2} ms{:7.2} ms{:14}", trial.milliseconds(50), trial.milliseconds(99), trial.rows);
    }
    let against_idle = |trial: &Trial| trial.milliseconds(99) / idle.milliseconds(99);
    let (slowdown, share) = (against_idle(jobs), jobs.rows as f64 / loops.rows as f64 * 100.0);
    println!("\nthe loops make p99 {:.2}x that of idle", against_idle(loops));
    require(&format!("the jobs make p99 {slowdown:.2}x that of idle (at most {bound}x)"), slowdown <= bound)
        & require(&format!("the jobs store {share:.0}% of what the loops store (at least 60%)"), share >= 60.0)
}
