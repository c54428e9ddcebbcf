//! The plainest of APIs, for tests that are about something else.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::http::{Reply, Request, Site};

pub const TABLE: &str = "CREATE TABLE t (id bigint PRIMARY KEY, v text);";

pub fn records(ids: impl IntoIterator<Item = usize>) -> Value {
    ids.into_iter().map(|id| json!({"id": id, "v": format!("item {id}")})).collect()
}

/// Answers `?page&size` with its part of the ids from 1 to `total`.
pub fn page(request: &Request, total: usize) -> Reply {
    let (page, size) = (request.number("page"), request.number("size"));
    Reply::json(json!({"items": records((page - 1) * size + 1..=total.min(page * size)), "total": total}))
}

/// Lists `ids` by page. Before each answer, `before` may change them, or answer instead.
pub fn shifting(
    ids: impl IntoIterator<Item = usize>,
    before: impl FnMut(&Request, &mut Vec<usize>) -> Option<Reply> + Send + 'static,
) -> (Site, Arc<Mutex<Vec<usize>>>) {
    let (ids, before) = (Arc::new(Mutex::new(Vec::from_iter(ids))), Mutex::new(before));
    let shared = ids.clone();
    let site = Site::new(move |request| {
        let (page, size, mut ids) = (request.number("page"), request.number("size"), shared.lock().unwrap());
        before.lock().unwrap()(request, &mut ids).unwrap_or_else(|| {
            Reply::json(
                json!({"items": records(ids.iter().copied().skip((page - 1) * size).take(size)), "total": ids.len()}),
            )
        })
    });
    (site, ids)
}

pub fn site(total: usize) -> Site {
    Site::new(move |request| page(request, total))
}

/// A job that reads `site` into the table of its own name, ten records a page. `extra` is more of its keys.
pub fn job(name: &str, site: &Site, extra: &str) -> String {
    format!(
        r#"
[jobs.{name}]
table = "{name}"
request.url = "{}/{name}"
request.query.page = "{{page}}"
request.query.size = "{{size}}"
request.backoff = "5ms"
reply.records = "/items"
reply.total = "/total"
paging.style = "page"
paging.size = 10
{extra}
"#,
        site.url
    )
}
