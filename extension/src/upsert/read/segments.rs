//! A segment is a run of records from one page, or from one parent's list. It carries that page's or parent's values.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use serde_json::value::RawValue;

use super::columns::{Rule, Source};
use crate::pg::error::{Error, Result};

/// In a child table, these columns need no rule.
pub const POSITION_COLUMN: &str = "list_position";
pub const VALUE_COLUMN: &str = "list_value";

pub type Variables = BTreeMap<String, Box<RawValue>>;

/// How often each digest has been seen.
pub type Occurrences = Rc<RefCell<HashMap<u64, u32>>>;

/// The equal records that came before a segment's, after which `"$digest"` numbers its own.
#[derive(Clone, Default)]
pub struct Earlier {
    /// It is the same for the segments of one list.
    pub list: usize,
    /// The contents of those that earlier calls had of that list.
    pub listed: Option<Occurrences>,
    /// Given if the list goes on from what is stored: the rows that do not count, as the list itself has brought them.
    pub unsettled: Option<Occurrences>,
}

/// It ends where the next begins.
#[derive(Clone, Default)]
pub struct Segment {
    /// The position of its first record among all that are written together.
    pub first: usize,
    /// How many of its list's records came before these, which `$ordinal` counts too.
    pub before: usize,
    pub earlier: Earlier,
    /// Which of the pages that are written together it comes from.
    pub page: usize,
    pub variables: Rc<Variables>,
    /// The parent's value for each column that a child takes from its parent.
    pub link: Vec<Box<RawValue>>,
    /// Of a reject that is tried again: the columns and lists that later records have given.
    pub superseded: BTreeSet<String>,
}

/// The members of a JSON object. Anything else has none.
pub fn variables(object: Option<&str>) -> Variables {
    object.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// Such a CSV file mostly comes from where the decimal mark is a comma.
pub fn has_semicolons(variables: &Variables) -> bool {
    variables.get("delimiter").is_some_and(|delimiter| delimiter.get() == r#"";""#)
}

/// Adds a child table's implicit rules. `link` names the columns that its parent feeds, and is empty for other tables.
pub fn add_rules(link: &[&str], has_column: impl Fn(&str) -> bool, rules: &mut Vec<(String, Rule)>) -> Result<()> {
    for (place, &name) in link.iter().enumerate() {
        if rules.iter().any(|(ruled, _)| ruled == name) {
            return Err(Error::invalid(format!("column \"{name}\" is in both parent and columns"))
                .hint("Take it out of one of them."));
        }
        rules.push((name.to_owned(), Rule { source: Source::Parent(place), ..Rule::default() }));
    }
    for (name, source) in [(POSITION_COLUMN, Source::Ordinal), (VALUE_COLUMN, Source::Record)] {
        if !link.is_empty() && has_column(name) && rules.iter().all(|(ruled, _)| ruled != name) {
            rules.push((name.to_owned(), Rule { source, ..Rule::default() }));
        }
    }
    Ok(())
}
