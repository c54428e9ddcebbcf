//! The list of a repository's issues at api.github.com.

use serde_json::{Value, json};

use crate::http::{Reply, Request};

pub const ISSUES: usize = 230;

fn issue(number: usize) -> Value {
    json!({
        "id": 3_000_000_000 + number, "number": number, "title": format!("Issue {number}"),
        "state": if number.is_multiple_of(3) { "closed" } else { "open" }, "user": {"login": format!("user-{}", number % 7)},
        "labels": [{"id": 77, "name": "bug"}], "comments": number % 5, "created_at": "2026-03-04T05:06:07Z",
        "updated_at": "2026-03-05T05:06:07Z", "closed_at": null, "body": "text",
    })
}

pub fn answer(request: &Request) -> Reply {
    if request.header("User-Agent").is_none() {
        return Reply::new(403, "a User-Agent is required");
    }
    let (page, size) =
        (request.query("page").map_or(1, |page| page.parse().unwrap()), request.number("per_page").min(100));
    let state = request.query("state").unwrap_or("open".into());
    let issues: Vec<_> = (1..=ISSUES).map(issue).filter(|issue| state == "all" || issue["state"] == *state).collect();
    let reply = Reply::json(Value::from_iter(issues.iter().skip((page - 1) * size).take(size).cloned()));
    let link = |page| {
        format!(
            "<http://{}/repositories/1/issues?state={state}&per_page={size}&page={page}>",
            request.header("Host").unwrap()
        )
    };
    let next = if page * size < issues.len() { format!("{}; rel=\"next\", ", link(page + 1)) } else { String::new() };
    reply.header("Link", &format!("{next}{}; rel=\"first\"", link(1)))
}
