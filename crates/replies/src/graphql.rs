//! GraphQL reports a failure with HTTP 200, and puts null where it happened.

use std::sync::LazyLock;

use config::job::Job;
use config::reply::header_of;
use config::request::Request;
use config::template::Place;
use config::values::plain;
use json_scanner::pointer;
use readers::survey::fixed_part;
use regex::Regex;
use secrets::excerpt;
use serde_json::Value;

use super::reply::Reply;

const DOCUMENT: &str = r"\s*(#.*\n\s*)*(\{\s*[\w.#]|(query|mutation|subscription|fragment)\b[^{]*\{)";

pub fn is_document(text: &str) -> bool {
    static START: LazyLock<Regex> = LazyLock::new(|| Regex::new(&format!("^{DOCUMENT}")).unwrap());
    START.is_match(text)
}

fn asks(request: &Request) -> bool {
    static IN_JSON: LazyLock<Regex> = LazyLock::new(|| Regex::new(&format!(r#""query"\s*:\s*"{DOCUMENT}"#)).unwrap());
    request.templates().into_iter().any(|(name, template)| {
        let text = template.expand(Place::Value).unwrap_or_else(|_| template.source.clone());
        let in_url = || url::form_urlencoded::parse(text.split_once('?').unwrap_or_default().1.as_bytes());
        match name {
            "query" => is_document(&text),
            "body" => {
                is_document(&text)
                    || IN_JSON.is_match(&text.replace("\\n", "\n").replace("\\r", " ").replace("\\t", " "))
            }
            "url" => in_url().any(|(name, value)| name == "query" && is_document(&value)),
            // A persisted query, of which the request has only the hash.
            name => name == "sha256Hash" || text.contains("persistedQuery"),
        }
    })
}

pub enum Errors {
    /// One of them concerns the whole request, or something that the job reads.
    Fatal(String),
    Elsewhere(String),
}

pub fn errors(job: &Job, reply: &Reply) -> Option<Errors> {
    let json = reply.json().filter(|json| json.whole().starts_with('{'))?;
    let errors = json.find("/errors/*");
    if errors.is_empty() || !asks(&job.request) {
        return None;
    }
    let values = [&job.reply.total, &job.paging.next, &job.paging.has_more].into_iter().flatten();
    let lists = job.list().places.iter().chain(job.also.iter().flat_map(|also| &also.records.0));
    let places: Vec<_> = lists
        .chain(values.flat_map(|places| &places.0))
        .filter(|place| header_of(place).is_none())
        .map(|place| pointer::steps(&fixed_part(place)))
        .collect();
    let is_fatal = |error: &&Value| {
        let Some(path) = error["path"].as_array() else { return true };
        let path: Vec<_> = std::iter::once("data".into()).chain(path.iter().map(plain)).collect();
        // The null goes up to the nearest field that may be null, so it may have taken a place of ours with it.
        let is_lost = |steps: &[String]| json.find(&pointer::through(steps)) == ["null"];
        places.iter().any(|place| {
            let shared = place.iter().zip(&path).take_while(|(ours, theirs)| ours == theirs).count();
            shared == place.len().min(path.len()) || (1..=shared).any(|end| is_lost(&place[..end]))
        })
    };
    let errors: Vec<Value> = errors.into_iter().map(|error| serde_json::from_str(error).unwrap_or_default()).collect();
    let describe = |error: &Value| {
        let path = error["path"].as_array().map(|path| path.iter().map(plain).collect::<Vec<_>>().join("/"));
        let message = excerpt(&plain(error.get("message").unwrap_or(error)), 200);
        format!("GraphQL reports an error{}: {message}", path.map_or(String::new(), |path| format!(" at {path}")))
    };
    Some(
        errors
            .iter()
            .find(is_fatal)
            .map_or_else(|| Errors::Elsewhere(describe(&errors[0])), |error| Errors::Fatal(describe(error))),
    )
}
