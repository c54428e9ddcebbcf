//! Sources that are asked in other ways than by a list and a date: marks of their own, exports, and links by relation.

mod exports;
mod marks;
mod newest;
mod paths;
mod real;
mod templates;

use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Request, Site};
use intake_tests::sites::items;
use serde_json::{Value, json};

use crate::scene::{Scene, saying};

fn targets(site: &Site) -> Vec<String> {
    site.take_requests().into_iter().map(|request| request.target).collect()
}

fn own_url(request: &Request) -> String {
    format!("http://{}", request.header("Host").unwrap())
}
