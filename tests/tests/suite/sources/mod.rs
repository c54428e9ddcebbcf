//! Describing real sources with configuration alone.

mod addresses;
mod ahead;
mod auth;
mod defaults;
pub mod files;
mod graphql;
mod limits;
mod links;
mod lists;
pub mod logins;
mod markup;
mod oauth;
mod oversights;
mod paging;
mod presets;
mod preview;
mod replies;
mod requests;
mod rows;
mod statuses;
mod suggestions;
mod tokens;
mod tracing;

use intake_tests::database::Database;
use intake_tests::driver::{Driver, Finished};
use intake_tests::http::{Reply, Site};
use intake_tests::sites::items;

/// Job `t` with nothing but its table, its URL and `extra`.
pub fn bare_job(site: &Site, extra: &str) -> String {
    format!("[jobs.t]\ntable = 't'\nrequest.url = '{}/list'\nrequest.backoff = '5ms'\n{extra}", site.url)
}

pub fn bare(site: &Site, extra: &str) -> (Database, Driver) {
    let db = Database::new(items::TABLE);
    let driver = Driver::new(&db, &bare_job(site, extra));
    (db, driver)
}

/// A site that gives every request this body.
pub fn saying(body: impl ToString) -> Site {
    let body = body.to_string();
    Site::new(move |_| Reply::new(200, body.clone()))
}

/// The job's keys, and a run of it over whatever the database has.
pub fn run(db: &Database, site: &Site, extra: &str) -> Finished {
    Driver::new(db, &bare_job(site, extra)).run(&["run", "--full"])
}

/// The rows of `t`, which it then no longer has.
pub fn take_rows(db: &mut Database) -> String {
    db.run("WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone ORDER BY id")
}
