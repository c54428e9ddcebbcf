//! Paging for a Relay connection, whose GraphQL query may first need a place for the cursor.

use config::amendment::Amendment;
use config::job::Job;
use config::values::Tree;
use regex::Regex;
use serde_json::Value;

use super::paging::{Evidence, url_parameters, without_parameters};
use crate::graphql::is_document;

pub fn guess(job: &Job, evidence: &Evidence) -> Option<Amendment> {
    let cursor = evidence.leaves.iter().find(|leaf| leaf.place.ends_with("/pageInfo/endCursor"))?;
    let connection = cursor.place.strip_suffix("/pageInfo/endCursor")?;
    if evidence.leaves.iter().any(|leaf| leaf.name() == "hasPreviousPage" && leaf.source == "true") {
        return None;
    }
    let mut keys = Amendment::default().with("paging.style", "cursor").with("paging.next", &*cursor.place);
    let flag = format!("{connection}/pageInfo/hasNextPage");
    if evidence.leaves.iter().any(|leaf| leaf.place == flag) {
        keys = keys.with("paging.has_more", flag);
    }
    Some(keys.and(&request(job, connection.rsplit('/').next()?)?))
}

/// The keys that send the cursor.
fn request(job: &Job, field: &str) -> Option<Amendment> {
    let mut keys = Amendment::default();
    let templates = job.request.templates();
    let named = |wanted: &str| templates.iter().find(|(name, _)| *name == wanted).map(|(_, text)| text.source.clone());
    let in_url = |wanted: &str| url_parameters(job).into_iter().find(|(name, _)| name == wanted).map(|(_, text)| text);
    let mut given = named("query");
    if let Some(Tree::Text(text)) = &job.request.body {
        let body: Value = serde_json::from_str(&text.source).ok()?;
        given = body["query"].as_str().map(String::from);
        keys = keys.with("request.body", toml::Value::try_from(body).ok()?);
    }
    // With spaces, `{id}` is not taken for a variable.
    let from_url = || Some(Regex::new(r"\{([\w.]+)\}").unwrap().replace_all(&in_url("query")?, "{ $1 }").into());
    let Some(given) = given.or_else(from_url).filter(|query| is_document(query)) else {
        return Some(without_parameters(job, &["after"]).with("request.query.after", "{cursor}"));
    };
    let (query, variable) = with_cursor(&given, field)?;
    if job.request.body.is_some() {
        let keys = if query == given { keys } else { keys.with("request.body.query", query) };
        return Some(keys.with(&format!("request.body.variables.{variable}"), "{cursor}"));
    } else if named("variables").or(in_url("variables")).is_some() {
        // The cursor would share one parameter with the job's own variables, and the first request, which has no
        // cursor, would leave that parameter out.
        return None;
    }
    let keys = without_parameters(job, &["query"]).with("request.query.query", query);
    Some(keys.with("request.query.variables", format!("{{\"{variable}\": \"{{cursor}}\"}}")))
}

/// The query with a variable for the `after` of that field, and the variable's name.
fn with_cursor(query: &str, field: &str) -> Option<(String, String)> {
    let pattern = |text: &str| Regex::new(text).expect("the name is escaped");
    if let Some(found) = pattern(r"\bafter\s*:\s*\$(\w+)").captures(query) {
        return Some((query.into(), found[1].into()));
    }
    let operation = pattern(r"(?m)^\s*(?:query\b\s*(?<name>\w*))?\s*(?<open>[({])").captures(query)?;
    let (head, rest) = (&query[..operation.get_match().start()], &query[operation.get_match().end()..]);
    let name = operation.name("name").map_or("", |name| name.as_str());
    let declared = if &operation["open"] == "(" { "($after: String, " } else { "($after: String) {" };
    // The reply has the field's alias, if it has one.
    let call = pattern(&format!(r"(?:^|[^$\w]){}(?:\s*:\s*\w+)?\s*[({{]", regex::escape(field))).find(rest)?;
    let argument = if call.as_str().ends_with('(') { "(after: $after, " } else { "(after: $after) {" };
    let (before, after) = (rest[..call.end() - 1].trim_end(), &rest[call.end()..]);
    Some((format!("{head}query {name}{declared}{before}{argument}{after}"), "after".into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_gets_a_variable_for_the_cursor() {
        for (given, expected) in [
            ("{ items { id } }", "query ($after: String) { items(after: $after) { id } }"),
            ("query Q { items(first: 5) { id } }", "query Q($after: String) { items(after: $after, first: 5) { id } }"),
            (
                "query Q($n: Int) { shop { items: products(first: $n) { id } } }",
                "query Q($after: String, $n: Int) { shop { items: products(after: $after, first: $n) { id } } }",
            ),
        ] {
            assert_eq!(with_cursor(given, "items"), Some((expected.into(), "after".into())));
        }
        assert_eq!(with_cursor("query ($c: String) { items(after: $c) { id } }", "items").unwrap().1, "c");
    }
}
