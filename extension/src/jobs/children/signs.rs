//! A sign of more beside a child's list. What stands there may as well be data, so it has to be plainly about the list.

use std::collections::HashMap;

use envelope::{Leaf, Read, Role, loosely};
use json_scanner::pointer;

use crate::upsert::read::columns::Place;
use crate::upsert::read::records::Records;

/// The names that a list has in an object which is only its wrapper.
const IN_WRAPPER: [&str; 8] = ["data", "nodes", "edges", "results", "records", "values", "value", "entries"];
const OF_PAGING: [&str; 6] = ["limit", "offset", "startat", "maxresults", "perpage", "pageinfo"];

pub struct Beside<'a> {
    records: &'a Records<'a>,
    ignored: &'a [String],
    /// The list's own name, and that as `loosely` gives it.
    list: (&'a str, String),
    /// The object that holds the list, with its fields, unless that is the record.
    outer: Option<(Place, Vec<usize>)>,
    /// In that case: the record's fields that are named after the list.
    named_after: Vec<usize>,
    /// Whether a member's name could be a sign's. Most are met in every parent.
    may_be_sign: HashMap<String, bool>,
}

impl<'a> Beside<'a> {
    pub fn new(place: &'a Place, records: &'a Records<'a>, ignored: &'a [String]) -> Self {
        let name = place.path.last().unwrap_or(&place.field);
        let outer = place.path.split_last().map(|(_, path)| Place { field: place.field.clone(), path: path.into() });
        let outer = outer.map(|outer| (outer, place.fields_in(records)));
        let mut beside = Self {
            records,
            ignored,
            list: (name, loosely(name)),
            outer,
            named_after: Vec::new(),
            may_be_sign: HashMap::new(),
        };
        beside.named_after =
            (0..records.fields.len()).filter(|&at| beside.as_about_list(&records.fields[at]).is_some()).collect();
        beside
    }

    /// `lines_has_more` as `hasmore`. A `lines_total` is more likely a sum of money.
    fn as_about_list(&self, name: &str) -> Option<String> {
        let (name, list) = (loosely(name), &self.list.1);
        let rest = name.strip_prefix(list).filter(|rest| *rest != "total").or(name.strip_suffix(list))?;
        (!rest.is_empty()).then(|| rest.into())
    }

    /// The sign, and its place in the parent's record.
    pub fn sign(&mut self, parent: usize, lines: usize) -> Option<(String, String)> {
        let (path, members): (_, Vec<(String, &str)>) = match &self.outer {
            Some((outer, fields)) => (
                pointer::through(std::iter::once(&outer.field).chain(&outer.path)),
                envelope::members(outer.find(self.records, fields, parent)?.source()),
            ),
            None if self.named_after.is_empty() => return None,
            None => {
                let named = self.records.members(parent)?.iter().filter(|(field, _)| self.named_after.contains(field));
                (
                    String::new(),
                    named.map(|(field, value)| (self.records.fields[*field].to_string(), value.source())).collect(),
                )
            }
        };
        let is_of_paging = |(name, source): &(String, &str)| {
            let leaf = Leaf { place: name.clone(), source };
            OF_PAGING.contains(&&*loosely(name)) || leaf.has_role(Role::HasMore) || name == "next"
        };
        let is_wrapper =
            self.outer.is_some() && (IN_WRAPPER.contains(&self.list.0) || members.iter().any(is_of_paging));
        let (list, mut leaves, mut places) = (self.list.0, Vec::new(), Vec::new());
        for (name, source) in members.into_iter().filter(|(name, _)| name != list) {
            let is_counted = loosely(&name) == "totalcount";
            let Some(meant) = self.as_about_list(&name).or((is_wrapper || is_counted).then(|| name.clone())) else {
                continue;
            };
            for Leaf { place: inner, source } in envelope::leaves(source, &[], envelope::members) {
                let (leaf, place) =
                    (Leaf { place: format!("/{meant}{inner}"), source }, pointer::join(&path, &name) + &inner);
                if self.could_be_sign(&leaf.place) && !envelope::is_ignored(&place, self.ignored) {
                    leaves.push(leaf);
                    places.push(place);
                }
            }
        }
        let sign = envelope::signs(&leaves, Read { records: lines as u64, pages: 1 }, &[]).into_iter().next()?;
        let place = places.swap_remove(leaves.iter().position(|leaf| leaf.place == sign.leaf.place)?);
        Some((envelope::Sign { leaf: &Leaf { place: place.clone(), ..*sign.leaf }, ..sign }.to_string(), place))
    }

    fn could_be_sign(&mut self, place: &str) -> bool {
        let has_role =
            || ["true", "\"next\""].iter().any(|source| Leaf { place: place.into(), source }.role().is_some());
        *self.may_be_sign.entry(place.into()).or_insert_with(has_role)
    }
}
