//! The permit, the pace and the guard.

mod faults;
mod guard;
mod pace;
mod permit;
mod sharing;
mod validate;

use intake_tests::database::Database;
use intake_tests::eventually;

/// Asserts that the drivers' sessions come to rest with no transaction and no snapshot, time after time.
fn assert_drivers_hold_nothing(db: &mut Database) {
    let sessions = "SELECT count(*) > 0 AND bool_and(state = 'idle' AND xact_start IS NULL AND backend_xmin IS NULL AND backend_xid IS NULL)
        FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pg-intake'";
    let mut in_a_row = 0;
    eventually("the drivers hold nothing", || {
        in_a_row = if db.run(sessions) == "t" { in_a_row + 1 } else { 0 };
        in_a_row == 3
    });
}
