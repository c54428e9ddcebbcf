//! What a job asks its source, as the file spells it. Marks and final windows are answers to that and nothing else.

use std::sync::LazyLock;

use envelope::Role;
use regex::Regex;

use super::job::Job;
use super::request::Request;
use super::secrecy::is_credential;
use super::values::Tree;
use crate::digests;

/// It stays the same under another credential, page size or way of paging.
pub fn digest(job: &Job) -> String {
    static ASIDES: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"//[^/@]*@|\b(first|last)\s*:\s*\d+").unwrap());
    let mut parts = Vec::from_iter(job.list().places.iter().map(|place| (String::new(), place.clone())));
    parts.extend(job.streams().into_iter().map(|stream| ("stream".into(), stream.into())));
    job.before
        .iter()
        .map(|step| &step.request)
        .chain([&job.request])
        .for_each(|request| add_request(request, &mut parts));
    parts.retain(|(name, value)| {
        !is_of_paging(name, value) && !is_credential(name.rsplit('/').next().unwrap_or_default(), value)
    });
    parts.sort();
    let spell = |(name, value): &(String, String)| {
        let value =
            ASIDES.replace_all(value, |aside: &regex::Captures| if aside[0].starts_with('/') { "//" } else { "" });
        format!("{name}={value}\n")
    };
    digests::short(String::from_iter(parts.iter().map(spell)), 8)
}

fn add_request(request: &Request, parts: &mut Vec<(String, String)>) {
    for url in request.url.iter().chain(&request.file) {
        let (base, query) = url.source.split_once('?').unwrap_or((&url.source, ""));
        let pairs =
            query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        parts.extend(pairs.chain([("/", base)]).map(|(name, value)| (name.into(), value.into())));
    }
    for (name, values) in request.query.iter().chain(request.form.iter().flatten()) {
        parts.extend(values.0.iter().map(|value| (name.clone(), value.0.source.clone())));
    }
    request.body.iter().for_each(|body| add_body("body", body, parts));
    let command = request.command.as_deref().unwrap_or_default();
    for (place, argument) in command.iter().enumerate() {
        // An option's value has the option's name, by which a credential is known.
        let option = place.checked_sub(1).map(|before| &*command[before].source).filter(|it| it.starts_with("--"));
        let (name, value) = argument.source.split_once('=').unwrap_or((option.unwrap_or("argument"), &argument.source));
        parts.push((format!("{place}/{name}"), value.into()));
    }
}

fn is_of_paging(name: &str, value: &str) -> bool {
    ["{page}", "{offset}", "{offset_last}", "{cursor}", "{size}"].contains(&value)
        || value.parse::<u64>().is_ok() && Role::is_size(name.rsplit('/').next().unwrap_or_default())
}

fn add_body(name: &str, body: &Tree, parts: &mut Vec<(String, String)>) {
    match body {
        Tree::Text(template) => parts.push((name.into(), template.source.clone())),
        Tree::Other(value) => parts.push((name.into(), value.to_string())),
        Tree::Array(items) => items.iter().for_each(|item| add_body(name, item, parts)),
        Tree::Object(members) => members.iter().for_each(|(key, item)| add_body(&format!("{name}/{key}"), item, parts)),
    }
}
