//! Checks, audits, and what shows them.

mod audits;
mod boards;
mod checks;
mod metrics;
mod report;

use intake_tests::database::{Database, literal};
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Site, Switch};
use intake_tests::sites::items;

use crate::jobs::defined;

/// Gives listed, missing and unpublished.
fn audit(db: &mut Database, partition: &str, ids: impl IntoIterator<Item = usize>) -> String {
    let (partition, records) = (literal(partition), items::records(ids));
    db.run(&format!("SELECT listed, missing, unpublished FROM intake.record_audit('j', {partition}, '{records}')"))
}

/// One round of a site with one route.
fn ping(db: &mut Database, site: &str, result: &str) {
    db.advance_clock("10 minutes");
    db.run(&format!("SELECT intake.record_ping(intake.start_check({0}), 'direct', '{result}', {0})", literal(site)));
}
