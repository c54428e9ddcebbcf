//! A request is its owner's, and a table's data is for those who can read the table.

mod markers;
mod requests;
mod sinks;

use intake_tests::database::{Database, Session};
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Request, Site};
use intake_tests::sites::items;
use serde_json::json;

use crate::jobs::access::with_level;
use crate::production::public_views;

/// Like a key that a source hands out.
const KEY: &str = "Zq7Lk2Vw9Xc4Bn6Mh1Rt8Yp3Gd5Js0Fa";

fn rows_of(session: &mut Session, relations: impl IntoIterator<Item = String>) -> String {
    let read = |name: String| session.run(&format!("SELECT '{name}: ' || r::text FROM {name} r")) + "\n";
    relations.into_iter().map(read).collect()
}

/// Every row of the extension's own tables.
pub fn all_stored(db: &mut Database) -> String {
    let tables = "SELECT oid::regclass FROM pg_class WHERE relnamespace = 'intake'::regnamespace AND relkind = 'r'";
    let tables = Vec::from_iter(db.run(tables).lines().map(String::from));
    rows_of(db, tables)
}

/// Every row of every view.
pub fn all_shown(session: &mut Session) -> String {
    let views = public_views(session);
    rows_of(session, views)
}
