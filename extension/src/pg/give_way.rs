//! Offers the core to whoever waits for it, so that a query waits for one tick and not for our time slice.
//!
//! Each tick of work earns as much time to give away. Without that bound, a process that never sleeps would
//! take the core at every offer, and starve a page that holds locks.

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::Instant;

// Times are in microseconds.
const MOST_CREDIT: i64 = 20_000;
/// An offer that returns sooner than this found no taker.
const SHORTEST_TURN: i64 = 20;

/// Fit to be called by a signal handler.
pub fn after_working(worked: i64) {
    static CREDIT: AtomicI64 = AtomicI64::new(MOST_CREDIT);
    let offer = || {
        let offered = Instant::now();
        std::thread::yield_now();
        offered.elapsed().as_micros() as i64
    };
    CREDIT.store(spend(CREDIT.load(SeqCst) + worked, offer), SeqCst);
}

/// Makes offers while they are taken and paid for, and gives the credit that is left.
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
