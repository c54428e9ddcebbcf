//! GraphQL's errors, which come with HTTP 200.

use intake_tests::database::Database;
use intake_tests::sites::items;
use serde_json::{Value, json};

use super::{run, saying};

const JOB: &str = "replace = []\nreply.records = '/data/shop/items/edges/*/node'\nreply.envelope = '/data'";
const QUERY: &str = "request.body.query = 'query Items { shop { items { edges { node { id v } } } } }'";

fn reply(node: Value, path: Value) -> Value {
    json!({"data": {"shop": {"items": {"edges": [{"node": node}]}}}, "errors": [{"message": "timed out", "path": path}]})
}

#[test]
fn an_error_that_touches_the_records_or_has_no_path_is_a_failure() {
    let mut db = Database::new(&format!("{} INSERT INTO t VALUES (1, 'good'), (2, 'good')", items::TABLE));
    let nulled = json!({"id": 1, "v": null});
    for body in [
        reply(nulled.clone(), Value::Null),
        reply(nulled.clone(), json!(["shop", "items", "edges", 0, "node", "v"])),
        reply(Value::Null, json!(["shop", "items", "edges", 0, "cursor"])),
        json!({"data": {"shop": null}, "errors": [{"message": "timed out", "path": ["shop"]}]}),
        json!({"data": {"shop": null}, "errors": [{"message": "timed out", "path": ["shop", "owner"]}]}),
        json!({"errors": [{"message": "timed out"}]}),
    ] {
        run(&db, &saying(body), &format!("{JOB}\n{QUERY}")).exits(1).says("GraphQL reports an error").says("timed out");
    }
    let site = saying(reply(nulled, Value::Null));
    for query in [
        "request.query.query = '{ shop { items { id v } } }'",
        r#"request.body = '{"query": "\n# all\nquery { shop { id v } }"}'"#,
        r#"request.body = '{"query": "{\r\n\tshop { id v } }"}'"#,
        "request.body.extensions.persistedQuery = { version = 1, sha256Hash = 'abc' }",
    ] {
        run(&db, &site, &format!("{JOB}\n{query}")).exits(1).says("timed out");
    }
    assert_eq!(db.run("TABLE t ORDER BY id"), "1|good\n2|good");

    let accepted = "reply.rules = [{ at = '/errors', exists = true, then = 'ok' }]";
    run(&db, &site, &format!("{JOB}\n{QUERY}\n{accepted}")).exits(0).says("1 updated").says("warning: GraphQL reports");
}

#[test]
fn an_error_elsewhere_is_a_warning_and_another_api_may_have_errors_of_its_own() {
    let db = Database::new(items::TABLE);
    let site = saying(reply(json!({"id": 1}), json!(["shop", "owner"])));
    run(&db, &site, &format!("{JOB}\n{QUERY}")).exits(0).says("warning: GraphQL reports an error at shop/owner");
    let site = saying(reply(json!({"id": 1}), Value::Null));
    for query in
        ["request.query.query = 'shoes'", "request.body.query.match_all = {}", r#"request.query.query = '{"a": 1}'"#]
    {
        run(&db, &site, &format!("{JOB}\n{query}")).exits(0).says("1 fetched");
    }
}
