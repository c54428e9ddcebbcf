//! What a reply holds beside what the job names: its lists, and the values that say how to page them.

use std::sync::LazyLock;

use envelope::{Leaf, Role, loosely, scalar};
use indexmap::IndexSet;
use json_scanner::pointer;
use regex::Regex;

use super::json::{Json, is_hollow};
use crate::names::are_alike;

/// A larger object holds data.
const MOST_MEMBERS: usize = 100;

pub fn is_url(source: &str) -> bool {
    static URL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?i)^(https?://|/\S*[/?]|\S*\?\S+=)").unwrap());
    scalar(source).is_some_and(|text| URL.is_match(&text))
}

/// Whether it is a list with records, or one record.
pub fn has_records(source: &str) -> bool {
    !is_hollow(source) && source.trim_start_matches(['[', ' ', '\t', '\r', '\n']).starts_with('{')
}

/// Whether this id shows the whole reply to be one record. `id` and `order_id` do; `request_id` does not.
fn identifies_the_whole(leaf: &Leaf) -> bool {
    static ID: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^/((?i:_?id)|\w+(_id|Id|ID))$").unwrap());
    let of_exchange = ["request", "trace", "correlation", "query", "response", "scroll", "next", "first", "last"];
    ID.is_match(&leaf.place) && !of_exchange.iter().any(|word| loosely(leaf.name()).starts_with(word))
}

/// The part of a place that is the same for every record.
pub fn fixed_part(place: &str) -> String {
    let place = json_scanner::path::outer(place);
    let wildcards = ["/*", "/~*", "/-1"].into_iter().filter_map(|step| place.find(step));
    place[..wildcards.min().unwrap_or(place.len())].into()
}

impl Json {
    /// The values that lie in none of the `records`, shallowest first.
    pub fn leaves(&self, records: &[String]) -> Vec<Leaf<'_>> {
        let members = |value: &str| match self.elements(value) {
            elements if elements.is_empty() => self.members(value),
            elements => elements.into_iter().enumerate().map(|(at, element)| (at.to_string(), element)).collect(),
        };
        let records = Vec::from_iter(records.iter().map(|place| fixed_part(place)));
        envelope::leaves(self.whole(), &Vec::from_iter(records.iter().map(String::as_str)), members)
    }

    /// Where the records seem to be, if the whole is neither their list nor a record itself.
    pub fn likely_records(&self) -> Option<String> {
        const USUAL: &str = "results data items item value records edges nodes rows hits entries entry content list";
        const NEVER: &str = "errors warnings messages links link included facets columns fields";
        let is_one_of = |names: &str, leaf: &Leaf| names.split(' ').any(|name| name == loosely(leaf.name()));
        let leaves = self.leaves(&[]);
        let outermost = || leaves.iter().filter(|leaf| leaf.place.rfind('/') == Some(0));
        let is_paged = outermost().any(|leaf| leaf.has_role(Role::Next) || leaf.has_role(Role::HasMore))
            && outermost().any(|leaf| is_one_of(USUAL, leaf));
        if self.whole().starts_with('[') || leaves.iter().any(identifies_the_whole) && !is_paged {
            return None;
        }
        let is_list = |leaf: &&Leaf| has_records(leaf.source) || leaf.source.starts_with('[') && is_one_of(USUAL, leaf);
        let lists = leaves.iter().filter(is_list).filter(|leaf| !is_one_of(NEVER, leaf));
        let Some(best) = lists.max_by_key(|leaf| (!is_hollow(leaf.source), is_one_of(USUAL, leaf), leaf.source.len()))
        else {
            return self.likely_keyed();
        };
        Some(if best.name() == "edges" { format!("{}/*/node", best.place) } else { best.place.clone() })
    }

    /// An object, the whole or one of its members, whose values are all records with the same first field.
    fn likely_keyed(&self) -> Option<String> {
        let first_field = |record: &str| Some(self.members(record).into_iter().next()?.0);
        let is_keyed = |object: &str| {
            let fields: Vec<_> =
                self.members(object).into_iter().take(10).map(|(_, value)| first_field(value)).collect();
            fields.len() > 2 && fields.iter().all(|field| field.is_some() && *field == fields[0])
        };
        let inner = self.members(self.whole()).into_iter().map(|(name, source)| (pointer::join("", &name), source));
        let mut objects = std::iter::once((String::new(), self.whole())).chain(inner.take(MOST_MEMBERS));
        objects.find(|(_, source)| is_keyed(source)).map(|(place, _)| place + "/~*")
    }

    /// The place with each missing name replaced by a similar one from the reply, if that leads to a value that `fits`.
    pub fn respelled(&self, place: &str, fits: &dyn Fn(&str) -> bool) -> Option<String> {
        place.starts_with('/').then(|| self.walk(String::new(), &pointer::steps(place), &are_alike, fits))?
    }

    /// A place that differs from this one in its last name only, and holds records.
    pub fn neighbour(&self, place: &str) -> Option<String> {
        let (outer, last) = place.rsplit_once('/')?;
        let is_list = |source: &str| source.starts_with('[') && has_records(source);
        self.walk(outer.into(), &[last.into()], &|_, _| true, &is_list)
    }

    fn walk(
        &self,
        place: String,
        steps: &[String],
        may_mean: &dyn Fn(&str, &str) -> bool,
        fits: &dyn Fn(&str) -> bool,
    ) -> Option<String> {
        let found = self.find(&place);
        let Some((step, rest)) = steps.split_first().filter(|_| !found.is_empty()) else {
            return found.into_iter().any(fits).then_some(place);
        };
        let further: Vec<_> = match &**step {
            "*" if found.iter().any(|value| value.starts_with('{')) => {
                vec![format!("{place}/*"), format!("{place}/~*")]
            }
            step if ["*", "~*"].contains(&step) || step.parse::<i64>().is_ok() => vec![format!("{place}/{step}")],
            step => {
                let objects = found.into_iter().filter(|value| value.starts_with('{'));
                let names: IndexSet<_> =
                    objects.flat_map(|object| self.members(object)).map(|(name, _)| name).collect();
                let meant = names.iter().filter(|name| may_mean(step, name)).take(10);
                meant.map(|name| pointer::join(&place, name)).collect()
            }
        };
        further.into_iter().find_map(|place| self.walk(place, rest, may_mean, fits))
    }
}
