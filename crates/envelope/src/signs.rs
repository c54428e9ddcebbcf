//! What speaks against a page being the last.

use std::fmt;

use crate::leaves::Leaf;
use crate::roles::{Role, flag, loosely};

/// How much of the list has been read, this page included.
#[derive(Clone, Copy)]
pub struct Read {
    pub records: u64,
    pub pages: u64,
}

pub struct Sign<'a> {
    pub leaf: &'a Leaf<'a>,
    pub role: Role,
}

/// A place is ignored with all that lies below it.
pub fn is_ignored(place: &str, ignored: &[String]) -> bool {
    let is_below = |outer: &String| place.strip_prefix(outer).is_some_and(|rest| rest.starts_with('/'));
    ignored.iter().any(|outer| outer.eq_ignore_ascii_case(place) || !outer.is_empty() && is_below(outer))
}

/// There are none if a flag says that this is the last page, and no other says the opposite.
pub fn signs<'a>(leaves: &'a [Leaf<'a>], read: Read, ignored: &[String]) -> Vec<Sign<'a>> {
    let heeded = leaves.iter().filter(|leaf| !is_ignored(&leaf.place, ignored));
    let mut signs = Vec::from_iter(heeded.filter_map(|leaf| Some(Sign { leaf, role: leaf.role()? })));
    let says_more = |sign: &Sign| match sign.role {
        Role::HasMore => flag(sign.leaf.source),
        Role::IsLast => flag(sign.leaf.source).map(|is_last| !is_last),
        _ => None,
    };
    if signs.iter().filter_map(says_more).max() == Some(false) {
        return Vec::new();
    }
    let has_total = leaves.iter().any(|leaf| leaf.gives(Role::Total));
    signs.retain(|Sign { leaf, role }| match role {
        Role::Count if has_total => false,
        Role::Total | Role::Count => leaf.count() > Some(read.records),
        // To some sources a page's count is that of its records.
        Role::Pages if loosely(leaf.name()) == "pagecount" && leaf.count() == Some(read.records) => false,
        Role::Pages => leaf.count() > Some(read.pages),
        Role::Size => leaf.count() == Some(read.records),
        role => role.can_use(leaf.source),
    });
    signs
}

/// What to say of a last page that has signs of more.
pub fn objection(leaves: &[Leaf], read: Read, ignored: &[String]) -> Option<String> {
    let signs = signs(leaves, read, ignored);
    let Sign { leaf, role } = signs.first()?;
    let mend = match role {
        Role::Next if leaf.place == "header:Link" => r#"write paging = { style = "link" }"#.into(),
        Role::Next => format!("follow it with paging.next = \"{}\" and a paging.style", leaf.place),
        Role::Total | Role::Count => format!("write reply.total = \"{}\" and a paging.style", leaf.place),
        _ => "set paging.style to the way to the next page".into(),
    };
    let places = serde_json::json!(Vec::from_iter(signs.iter().map(|sign| &sign.leaf.place)));
    Some(format!(
        "the list may go on, as its last page has {}; {mend}, or if that means something else write paging.ignore = {places}",
        signs[0]
    ))
}

impl fmt::Display for Sign<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (place, count) = (&self.leaf.place, self.leaf.count().unwrap_or_default());
        match self.role {
            Role::Next => write!(f, "a cursor or a next link at {place}"),
            Role::Total | Role::Count => write!(f, "a total of {count} at {place}"),
            Role::Pages => write!(f, "a count of {count} pages at {place}"),
            Role::Size => write!(f, "just the {count} records of {place}"),
            Role::HasMore | Role::IsLast | Role::IsCut | Role::IsDone => write!(f, "a flag for more at {place}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::leaves::{leaves, members};

    /// Of a page of 40 records at /data.
    fn places(reply: &Value, ignored: &[String]) -> Vec<String> {
        let text = reply.to_string();
        let leaves = leaves(&text, &["/data"], members);
        signs(&leaves, Read { records: 40, pages: 1 }, ignored).iter().map(|sign| sign.leaf.place.clone()).collect()
    }

    fn signs_of_more() -> Vec<(&'static str, Value)> {
        let cursors = "nextPageToken next_cursor bookmark last_seq offset after @odata.nextLink nextRecordsUrl \
            NextContinuationToken continuationToken _scroll_id NextMarker endCursor hydra:next __next next_page_url \
            resumptionToken nextCursorMark pagingState next_batch PaginationToken cursor";
        let totals = "total totalCount total_results estimatedTotalHits nbHits numFound @odata.count count totalSize \
            totalElements recordsTotal numberMatched total_rows matchCount totalResults total_users hitCount totCnt";
        let pages = "total_pages totalPages pages page_count pageCount last_page nbPages num_pages totalPage";
        let flags = "has_more hasNextPage more IsTruncated incomplete_results exceededTransferLimit has-more \
            more_items_in_collection timed_out hasNext";
        let named = |names: &'static str, value: Value| names.split_whitespace().map(move |name| (name, value.clone()));
        let simple = named(cursors, json!("g1AAAAB")).chain(named(totals, json!(60))).chain(named(pages, json!(2)));
        let simple =
            simple.chain(named(flags, json!(true))).chain(named("last isLast done end_of_stream", json!(false)));
        let nested = [
            ("links", json!([{"rel": "self"}, {"rel": "next", "href": "/2"}])),
            ("link", json!([{"relation": "next", "url": "/2"}])),
            ("link", json!({"rel": "next"})),
            ("_links", json!({"next": {"href": "/2"}})),
            ("LastEvaluatedKey", json!({"id": {"S": "7"}})),
            ("continue", json!({"cmcontinue": "page|41"})),
            ("hits", json!({"total": {"value": 60}})),
            ("totalCount", json!("1,200")),
            ("next_page", json!(2)),
        ];
        simple.chain(nested).collect()
    }

    #[test]
    fn a_sign_is_found_at_any_depth_outside_the_records_unless_it_is_ignored_or_overruled() {
        let mut random = fastrand::Rng::with_seed(51);
        for (name, value) in signs_of_more() {
            let mut reply = json!({name: value});
            assert!(places(&json!({"data": reply}), &[]).is_empty(), "{reply}");
            for _ in 0..random.usize(..4) {
                reply = json!({random.choice(["meta", "paging", "response", "pageInfo"]).unwrap(): reply, "ok": true});
            }
            let found = places(&reply, &[]);
            assert!(found.len() == 1 && places(&reply, &found).is_empty(), "{reply} {found:?}");
            let is_flag = found[0].contains("ore") || found[0].contains("hasNext") || value == false && name != "done";
            reply["list"] = json!({"has_more": false});
            assert_eq!(places(&reply, &[]).is_empty(), !is_flag, "{reply}");
        }
    }

    #[test]
    fn what_only_looks_like_a_sign_is_none() {
        for reply in [
            json!({"next": null, "next_cursor": "", "next_page": 0, "nextLink": false, "links": {"next": {}}}),
            json!({"total": 40, "count": 100, "pages": 1, "page": 1, "per_page": 100, "limit": 500, "offset": "0"}),
            json!({"nextSyncToken": "a", "@odata.deltaLink": "b", "prevPageToken": "c", "startCursor": "d"}),
            json!({"paging": {"cursors": {"before": "a", "after": "b"}}, "hasPreviousPage": true}),
            json!({"_shards": {"total": 50}, "rate_limit": {"total": 5000}, "usage": {"total_tokens": 900}}),
            json!({"total_amount": 900, "total": 99.5, "total_seconds": 800, "next_update_time": "2026-01-01"}),
            json!({"links": [{"rel": "last", "href": "/1"}, {"rel": "next", "href": null}], "last": "/1"}),
            json!({"included": [{"next": "a", "total": 900}], "truncated": false, "done": true, "page_count": 40}),
            json!({"resumptionToken": {"cursor": "20", "completeListSize": "40"}, "account": 77, "discount": 50}),
        ] {
            assert_eq!(places(&reply, &[]), [""; 0], "{reply}");
        }
        assert_eq!(places(&json!({"total_count": 500, "incomplete_results": false}), &[]), ["/total_count"]);
    }
}
