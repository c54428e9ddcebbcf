//! The places at which long work lets itself be stopped.

use super::{reserve, watchdog};

/// To be called between two records. Here the work may be cancelled, run out of memory, or give way to others.
pub fn safe_point() {
    watchdog::between_records();
    reserve::check();
    pgrx::check_for_interrupts!();
}

/// To be called by a recursion whose depth the user decides.
pub fn check_stack_depth() {
    // SAFETY: it only compares addresses, and raises an error.
    unsafe { pgrx::pg_sys::check_stack_depth() }
}
