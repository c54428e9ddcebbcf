//! Guesses at a mark of the source's own, by which later runs ask only for the changes.

use config::amendment::Amendment;
use config::job::Job;
use envelope::{Leaf, loosely};

use super::paging::{Evidence, parameter};

fn named<'a>(evidence: &'a Evidence, ending: &str) -> Option<&'a Leaf<'a>> {
    evidence.leaves.iter().find(|leaf| loosely(leaf.name()).ends_with(ending) && leaf.source != "null")
}

/// A delta link, or a sync token. Either comes only with the last page.
pub fn guess(job: &Job, evidence: &Evidence) -> Option<Amendment> {
    if job.has_since() {
        return None;
    } else if let Some(token) = named(evidence, "synctoken") {
        let name = if token.name().contains('_') { "sync_token" } else { "syncToken" };
        return Some(parameter(job, name, "{since}").with("since.next", &*token.place));
    }
    let is_delta = job.request.url.as_ref().is_some_and(|url| url.source.contains("/delta"));
    let to_come = named(evidence, "odatanextlink").filter(|_| is_delta).map(|_| "/@odata.deltaLink");
    Some(Amendment::default().with("since.next", named(evidence, "deltalink").map(|link| &*link.place).or(to_come)?))
}

/// A feed such as CouchDB's, in which one value is both the cursor and the mark.
pub fn by_sequence(job: &Job, evidence: &Evidence) -> Option<Amendment> {
    let place = &*named(evidence, "lastseq").filter(|_| !job.has_since())?.place;
    let keys = parameter(job, "since", "{cursor}").with("since.next", place).with("since.start", "0");
    let keys = keys.with("paging.style", "cursor").with("paging.next", place).with("paging.first", "{since}");
    Some(
        named(evidence, "pending")
            .into_iter()
            .fold(keys, |keys, pending| keys.with("paging.has_more", &*pending.place)),
    )
}
