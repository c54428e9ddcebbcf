//! Sleeping without a snapshot.

use pgrx::pg_sys;

use super::call::Call;

/// Ends the caller's transaction, then sleeps in the next, which has taken no snapshot. Does
/// nothing, and returns false, where a transaction cannot be ended.
pub fn commit_and_sleep(call: &Call, milliseconds: i32) -> bool {
    if !call.may_commit() {
        return false;
    }
    // SAFETY: a non-atomic connection may commit, and no value of the old transaction is used after it.
    unsafe {
        pg_sys::SPI_connect_ext(pg_sys::SPI_OPT_NONATOMIC as i32);
        pg_sys::SPI_commit();
        let events = pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH;
        pg_sys::WaitLatch(pg_sys::MyLatch, events as i32, milliseconds.max(0).into(), pg_sys::PG_WAIT_EXTENSION);
        pg_sys::ResetLatch(pg_sys::MyLatch);
        pgrx::check_for_interrupts!();
        pg_sys::SPI_finish();
    }
    true
}
