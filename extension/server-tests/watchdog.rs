use std::time::Duration;

use super::{Test, run};
use crate::pg::catch::{Ending, subtransaction};
use crate::pg::error::SqlState;
use crate::pg::watchdog::Watchdog;

pub const TESTS: &[Test] = named![
    a_deadline_cancels_the_work_and_is_reported_once,
    a_cancel_that_the_work_never_noticed_is_withdrawn,
    the_callers_cancel_is_not_taken_for_a_timeout,
];

const SOON: Duration = Duration::from_millis(10);

fn a_deadline_cancels_the_work_and_is_reported_once() {
    let watchdog = Watchdog::start(SOON, true);
    let outcome = subtransaction(Ending::Keep, || watchdog.watch(Some(SOON), || run("SELECT pg_sleep(600)")));
    assert_eq!(outcome.unwrap_err().code, SqlState::QUERY_CANCELED);
    assert_eq!([watchdog.take_timeout(), watchdog.take_timeout()], [true, false]);
    assert_eq!(run("SELECT pg_sleep(0.05)").unwrap(), 1);
}

fn a_cancel_that_the_work_never_noticed_is_withdrawn() {
    let watchdog = Watchdog::start(SOON, true);
    let unheeding = || {
        std::thread::sleep(SOON * 10);
        Ok(())
    };
    assert_eq!(watchdog.watch(Some(SOON), unheeding).unwrap_err().code, SqlState::QUERY_CANCELED);
    assert_eq!(run("SELECT pg_sleep(0.05)").unwrap(), 1);
}

fn the_callers_cancel_is_not_taken_for_a_timeout() {
    let watchdog = Watchdog::start(SOON, true);
    let cancel = || run("SELECT pg_cancel_backend(pg_backend_pid()), pg_sleep(600)");
    let outcome = subtransaction(Ending::Keep, || watchdog.watch(Some(Duration::from_hours(1)), cancel));
    assert_eq!(outcome.unwrap_err().code, SqlState::QUERY_CANCELED);
    assert!(!watchdog.take_timeout());
}
