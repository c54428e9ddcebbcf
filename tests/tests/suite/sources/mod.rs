//! Describing real sources with configuration alone.

mod auth;
mod limits;
mod lists;
mod paging;
mod presets;
mod preview;
mod replies;
mod requests;

use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::http::Site;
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
