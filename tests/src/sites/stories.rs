//! The shop, the court and the school of the cookbook and the walkthroughs. What happens to them is named in the pages.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::http::{Reply, Request, Site};

pub type Events = Arc<Mutex<BTreeSet<String>>>;

pub fn start() -> (Site, Events) {
    let events = Events::default();
    let shared = events.clone();
    (Site::new(move |request| answer(request, &|event| shared.lock().unwrap().contains(event))), events)
}

type Has<'a> = &'a dyn Fn(&str) -> bool;

fn customers() -> Vec<Value> {
    let customer =
        |(id, city): (usize, &str)| json!({"id": id, "email": format!("{id}@example.org"), "address": {"city": city}});
    (1..).zip(["Busan", "Lyon", "Porto"]).map(customer).collect()
}

fn orders(has: Has) -> Vec<Value> {
    let order = |id: usize| {
        let is_edited = id == 1 && has("order 1 is edited");
        let (status, time) = if is_edited { ("shipped", 11) } else { ("paid", 5 + id) };
        let line = |at: usize| json!({"id": id * 10 + at, "count": at});
        let lines: Vec<_> = (1..=if is_edited { 1 } else { 2 }).map(line).collect();
        json!({"id": id, "status": status, "updated_at": format!("2026-03-02T{time:02}:00:00Z"), "lines": lines})
    };
    (1..=3).map(order).collect()
}

fn products(has: Has) -> Vec<Value> {
    let product = |(id, name): (usize, &str)| {
        let stock = if id == 1 && has("tea is sold") { 4 } else { id * 10 };
        let mut product = json!({"id": id, "name": name, "stock": stock});
        if has("products change their fields") {
            product["weight"] = 0.5.into();
            product["stock"] = if id == 3 { "plenty".into() } else { stock.into() };
        }
        product
    };
    (1..).zip(["tea", "rice", "salt"]).filter(|(id, _)| *id != 2 || !has("product 2 is removed")).map(product).collect()
}

/// Two records a page.
fn list(request: &Request, has: Has, mut records: Vec<Value>) -> Reply {
    let (page, since) = (request.query("page").map_or(1, |page| page.parse().unwrap()), request.query("updated_since"));
    if page > 1 && has("second pages fail") {
        return Reply::new(503, "down for maintenance");
    }
    records.retain(|record| since.as_deref().is_none_or(|since| record["updated_at"].as_str() >= Some(since)));
    let filter = since.map_or(String::new(), |since| format!("&updated_since={}", since.replace('+', "%2B")));
    let next = format!("http://{}{}?page={}{filter}", request.header("Host").unwrap(), request.path(), page + 1);
    let results: Vec<_> = records.iter().skip((page - 1) * 2).take(2).collect();
    Reply::json(json!({"count": records.len(), "next": (page * 2 < records.len()).then_some(next), "results": results}))
}

fn connection(request: &Request, products: &[Value]) -> Reply {
    let from = request.json()["variables"]["after"].as_str().map_or(0, |cursor| cursor.parse().unwrap());
    let edges: Vec<_> = products.iter().skip(from).take(2).map(|node| json!({"node": node})).collect();
    let end = from + edges.len();
    let info = json!({"endCursor": end.to_string(), "hasNextPage": end < products.len()});
    Reply::json(json!({"data": {"products": {"edges": edges, "pageInfo": info}}}))
}

fn answer(request: &Request, has: Has) -> Reply {
    let posts =
        |count: usize| Reply::json(Value::from_iter((1..=count).map(|id| json!({"id": id, "title": "A post"}))));
    match request.path().trim_matches('/').split('/').collect::<Vec<_>>()[..] {
        ["api", "customers"] => list(request, has, customers()),
        ["api", "orders"] => list(request, has, orders(has)),
        ["api", "products"] => list(request, has, products(has)),
        ["api", "orders", id, "delivery"] => {
            let is_shipped = id == "1" && has("order 1 is edited");
            Reply::json(json!({"carrier": "post", "stage": if is_shipped { "on its way" } else { "packing" }}))
        }
        ["api", "token"] if request.json()["password"] == "s3cret-word" => {
            Reply::json(json!({"access": "a-short-lived-token"}))
        }
        ["api", "invoices"] if request.header("Authorization") == Some("Bearer a-short-lived-token") => {
            Reply::json(json!({"results": [{"id": 1, "amount": 120}, {"id": 2, "amount": 85}]}))
        }
        ["api", "token" | "invoices"] => Reply::new(401, r#"{"detail": "wrong credentials"}"#),
        ["hooks", "alerts"] => Reply::new(200, "thank you"),
        ["graphql"] => connection(request, &products(has)),

        ["lots"] => Reply::json(json!(["101", "102"].map(|case| json!({"case_no": case, "sale_date": "2026-03-20"})))),
        ["cases", "102", _] if has("case 102 is unknown") => Reply::new(404, r#"{"error": "no such case"}"#),
        ["cases", _, "documents"] => Reply::json(json!([{"title": "Appraisal"}])),

        ["boards", "meals"] if has("meals fails") => Reply::new(503, "busy"),
        ["boards", "meals"] if has("meals has two more posts") => posts(5),
        ["boards", _] => posts(3),
        _ => Reply::new(404, "not found"),
    }
}
