//! An application whose clients use up its pool, first with a poller that marks through that pool,
//! then with the relay.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use intake_tests::cluster::Cluster;
use intake_tests::database::{Database, Session};
use intake_tests::driver::Driver;
use intake_tests::sites::receiver::Receiver;

use super::{EVENT, PLAIN, UNSENT};
use crate::measure::require;

const CONNECTIONS: usize = 10;
/// An order keeps its connection this long, so that the pool passes a little over 214 a second.
const ORDER: &str = "pg_sleep(0.042)";
const POLLERS_PATIENCE: Duration = Duration::from_secs(1);
const LOAD_FOR: Duration = Duration::from_secs(8);

/// The free connections, and who waits for one, in order of arrival.
struct Pool(Mutex<(Vec<Session>, VecDeque<mpsc::SyncSender<Session>>)>);

impl Pool {
    fn take(&self, patience: Duration) -> Option<Session> {
        let (sender, receiver) = mpsc::sync_channel(1);
        let mut state = self.0.lock().unwrap();
        if let Some(session) = state.0.pop() {
            return Some(session);
        }
        state.1.push_back(sender);
        drop(state);
        receiver.recv_timeout(patience).ok().or_else(|| {
            let _state = self.0.lock().unwrap();
            let last_moment = receiver.try_recv().ok();
            drop(receiver);
            last_moment
        })
    }

    fn give(&self, mut session: Session) {
        let mut state = self.0.lock().unwrap();
        while let Some(waiter) = state.1.pop_front() {
            let Err(mpsc::SendError(unwanted)) = waiter.send(session) else { return };
            session = unwanted;
        }
        state.0.push(session);
    }
}

/// Runs the clients and `beside`, and gives the orders a second and the greatest backlog.
fn load(db: &mut Database, clients: usize, [order, backlog]: [&str; 2], beside: impl Fn(&Pool) + Sync) -> (f64, i64) {
    let pool = Pool(Mutex::new(((0..CONNECTIONS).map(|_| db.connect()).collect(), VecDeque::new())));
    let (done, orders, started, mut greatest) = (AtomicBool::new(false), AtomicUsize::new(0), Instant::now(), 0);
    thread::scope(|scope| {
        for _ in 0..clients {
            scope.spawn(|| {
                while let Some(mut session) = pool.take(LOAD_FOR) {
                    let is_done = done.load(SeqCst);
                    if !is_done {
                        session.run(&format!(
                            "SELECT {ORDER}; {order} FROM (SELECT {}) one(n)",
                            orders.fetch_add(1, SeqCst)
                        ));
                    }
                    pool.give(session);
                    if is_done {
                        break;
                    }
                }
            });
        }
        scope.spawn(|| std::iter::repeat(&pool).take_while(|_| !done.load(SeqCst)).for_each(&beside));
        while started.elapsed() < LOAD_FOR {
            greatest = greatest.max(db.number(backlog));
            thread::sleep(Duration::from_millis(37));
        }
        done.store(true, SeqCst);
    });
    (orders.into_inner() as f64 / LOAD_FOR.as_secs_f64(), greatest)
}

pub fn run(cluster: &Cluster) -> bool {
    println!(
        "{:8}{:>9}{:>10}{:>9}{:>16}{:>18}",
        "", "clients", "events/s", "sends", "distinct events", "greatest backlog"
    );
    let show = |name: &str, clients: usize, (rate, backlog): (f64, i64), mut ids: Vec<i64>| {
        let sends = ids.len();
        ids.sort_unstable();
        ids.dedup();
        println!("{name:8}{clients:9}{rate:10.0}{sends:9}{:16}{backlog:18}", ids.len());
        (sends, ids.len())
    };
    for clients in [50, 100, 200, 400] {
        let mut db = cluster.database(&[PLAIN, UNSENT].concat());
        let (reader, sent) = (Mutex::new(db.connect()), Mutex::new(Vec::new()));
        let order = format!("INSERT INTO outbox (topic, key, payload) SELECT {EVENT}");
        let figures = load(&mut db, clients, [&order, "SELECT count(*) FROM outbox WHERE sent_at IS NULL"], |pool| {
            let ids = reader.lock().unwrap().run("SELECT id FROM outbox WHERE sent_at IS NULL ORDER BY id LIMIT 500");
            sent.lock().unwrap().extend(ids.lines().map(|id| id.parse::<i64>().unwrap()));
            if let Some(mut session) = pool.take(POLLERS_PATIENCE) {
                session.run(&format!(
                    "UPDATE outbox SET sent_at = now() WHERE id = ANY ('{{{}}}')",
                    ids.replace('\n', ",")
                ));
                pool.give(session);
            }
        });
        show("poller", clients, figures, sent.into_inner().unwrap());
    }
    let relayed = [50, 100, 200, 400].map(|clients| {
        let (mut db, sink, backlog) =
            (cluster.database(""), Receiver::accepting(), "SELECT backlog FROM intake.outbox_status");
        let _relay = Driver::new(&db, &sink.relay("s", "")).start(&["relay"]);
        db.until(backlog, "0");
        let order = format!("SELECT intake.emit({EVENT})");
        let figures @ (rate, greatest) = load(&mut db, clients, [&order, backlog], |_| thread::sleep(POLLERS_PATIENCE));
        db.until(backlog, "0");
        let events = (rate * LOAD_FOR.as_secs_f64()).round() as usize;
        show("relay", clients, figures, sink.ids()) == (events, events) && rate >= 214.0 && greatest < 100
    });
    require(
        "with the relay, sends equal events, and the backlog stays under 100 at 214 a second or more",
        relayed == [true; 4],
    )
}
