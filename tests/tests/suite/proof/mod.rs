//! A job concludes only on proof. Each failure's advice is followed.

mod cases;
mod churn;
mod deleting;
mod ends;
mod healthy;
mod keys;
mod progress;

use std::sync::Mutex;

use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Request, Site};
use intake_tests::sites::items::{self, records};
use serde_json::{Value, json};

use crate::last_run;
use crate::scene::{Scene, advice, saying};
use crate::sources::bare_job;

const NUMBERED: &str = "request.query.page = '{page}'\npaging.style = 'page'\n";

/// Table `t` with the ids from 0.
fn filled(rows: usize) -> String {
    format!("{} INSERT INTO t SELECT n, 'item ' || n FROM generate_series(0, {rows} - 1) n;", items::TABLE)
}

/// The ten of the request's page. Like many sources, it takes page 0 for page 1.
fn page_of<T: Clone>(all: &[T], request: &Request) -> Vec<T> {
    all.iter().skip(request.number("page").saturating_sub(1) * 10).take(10).cloned().collect()
}
