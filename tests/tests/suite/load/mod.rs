//! Beside locks and DDL, and at large sizes.

mod locks;
mod races;
mod sizes;
mod tables;

use intake_tests::database::{Database, Session};
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Site};
use intake_tests::sites::items;
use serde_json::json;

use crate::jobs::{apply, claim, defined, finish, read_page, start};
use crate::last_run;
use crate::scene::{Scene, saying};

const WAITING: &str =
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";

/// Runs `sql` in a session of its own, and returns once that waits for a lock.
fn waiting(db: &mut Database, sql: &str) -> std::thread::JoinHandle<String> {
    let (mut session, sql) = (db.connect(), sql.to_owned());
    let thread = std::thread::spawn(move || session.attempt(&sql).unwrap_or_else(|error| error.code().code().into()));
    db.connect().until(WAITING, "1");
    thread
}
