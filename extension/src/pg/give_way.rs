//! Offers the core to whoever waits for it, so that a query waits for a few records and not for our time slice.
//!
//! It gives away no more time than it has spent working. Without that bound, a process that never sleeps would take the
//! core at every offer, and starve a page that holds locks.

use std::cell::Cell;

use super::clock::now;
use super::time_slice;

// Times are in microseconds.
const OFFER_EVERY: i64 = 200;
/// Where records are quick, the clock is read for only one in this many.
const QUICK_RECORDS: u8 = 4;
const MOST_CREDIT: i64 = 20_000;
/// An offer that returns sooner than this found no taker.
const SHORTEST_TURN: i64 = 20;

thread_local! {
    /// The `give_way` setting of the session's latest write. It also applies to the steps before the next write.
    static IS_WANTED: Cell<bool> = const { Cell::new(false) };
    static IS_COLLECTOR: Cell<bool> = const { Cell::new(false) };
    static CREDIT: Cell<i64> = const { Cell::new(MOST_CREDIT) };
    static OFFERED_AT: Cell<i64> = const { Cell::new(0) };
    /// When the clock was last read, and how many calls are to leave it alone.
    static LOOKED: Cell<(i64, u8)> = const { Cell::new((0, 0)) };
}

pub fn set(is_wanted: bool) {
    IS_WANTED.set(is_wanted);
    time_slice::set_long(is_wanted && IS_COLLECTOR.get());
}

/// A collector's session gives way between its calls too. A session that only upserts does not, since it may serve
/// users in between.
pub(super) fn set_collector(is_collector: bool) {
    IS_COLLECTOR.set(is_collector);
    if !is_collector {
        time_slice::set_long(false);
    }
}

/// Only where the backend holds no buffer lock or spinlock.
pub fn now_and_then() {
    let (looked_at, to_skip) = LOOKED.get();
    if !IS_WANTED.get() || to_skip > 0 {
        return LOOKED.set((looked_at, to_skip.saturating_sub(1)));
    }
    let time = now();
    LOOKED.set((time, if (0..SHORTEST_TURN).contains(&(time - looked_at)) { QUICK_RECORDS - 1 } else { 0 }));
    let worked = time - OFFERED_AT.get();
    if (0..OFFER_EVERY).contains(&worked) {
        return;
    }
    let offer = || {
        let offered = now();
        std::thread::yield_now();
        now() - offered
    };
    CREDIT.set(spend((CREDIT.get() + worked.max(0)).min(MOST_CREDIT), offer));
    OFFERED_AT.set(now());
}

/// Offers the core for as long as another process takes it and credit remains. Returns the credit that is left.
fn spend(mut credit: i64, mut offer: impl FnMut() -> i64) -> i64 {
    while credit > 0 {
        let given = offer();
        credit -= given;
        if given < SHORTEST_TURN {
            break;
        }
    }
    credit.clamp(-MOST_CREDIT, MOST_CREDIT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offers_go_on_until_one_finds_no_taker() {
        let mut turns = [700, 900, 1, 500].into_iter();
        assert_eq!(spend(5000, || turns.next().unwrap()), 3399);
        assert_eq!(turns.next(), Some(500));
    }

    #[test]
    fn a_process_that_takes_every_offer_gets_about_as_much_as_we_work() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..100 {
            let (turn, mut credit, mut given) = (random.i64(SHORTEST_TURN..MOST_CREDIT), MOST_CREDIT, 0);
            for _ in 0..1000 {
                credit = spend(credit + 1000, || {
                    given += turn;
                    turn
                });
            }
            assert!((1_000_000..=1_000_000 + 2 * MOST_CREDIT).contains(&given), "{given} in turns of {turn}");
        }
    }
}
