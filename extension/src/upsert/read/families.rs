//! A family is a run of records from one parent's list or from one page. It carries that parent's or page's values.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::columns::{Rule, Source};
use crate::base::error::{Error, Result};

/// In a child table, these columns need no rule.
pub const POSITION_COLUMN: &str = "list_position";
pub const VALUE_COLUMN: &str = "list_value";

/// A run of records with one parent, or from one page.
#[derive(Deserialize)]
pub struct Family<'a> {
    /// The parent's value for each column of the link, that is, each column that a child takes from its parent.
    #[serde(borrow, default)]
    pub link: Vec<&'a RawValue>,
    pub count: usize,
    /// How many of its list's records came before these.
    #[serde(default)]
    pub before: usize,
    /// The variables of the family's page, where several pages are written as one list.
    #[serde(borrow, default)]
    pub variables: Option<BTreeMap<String, &'a RawValue>>,
}

#[derive(Default, Deserialize)]
pub struct Families<'a> {
    #[serde(borrow)]
    pub families: Vec<Family<'a>>,
    /// The places in a link that tell one parent from another. With none, the lists are not known to be whole.
    #[serde(default)]
    pub identity: Vec<usize>,
}

impl<'a> Families<'a> {
    pub fn parse(text: Option<&'a str>) -> Result<Option<Self>> {
        text.map(serde_json::from_str).transpose().map_err(|error| Error::invalid(format!("invalid families: {error}")))
    }

    /// Each family with its records.
    pub fn spans(&self) -> impl Iterator<Item = (&Family<'a>, Range<usize>)> {
        self.families.iter().scan(0, |end, family| {
            *end += family.count;
            Some((family, *end - family.count..*end))
        })
    }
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
