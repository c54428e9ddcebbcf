//! Which field feeds which column.

use std::borrow::Cow;
use std::cell::LazyCell;

use foldhash::HashMap;

use crate::pg::error::{Error, Result, SqlState};

/// A column that looks for a field.
pub struct Seeker<'a> {
    pub column: usize,
    pub name: &'a str,
    /// A rule named the field, so other columns may use it too.
    pub by_rule: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Feed {
    pub column: usize,
    pub is_exact: bool,
}

pub fn loosely(name: &str) -> String {
    name.chars().filter(|&c| c != '_').flat_map(char::to_lowercase).collect()
}

/// The loose name that `flatten` gives the value at the end of a path.
pub fn flattened(field: &str, path: &[String]) -> String {
    loosely(&(field.to_owned() + &path.concat()))
}

/// The place of the exact name, or else of the first that matches loosely.
pub fn position<'a>(mut names: impl Iterator<Item = &'a str> + Clone, wanted: &str) -> Option<usize> {
    let exact = names.clone().position(|name| name == wanted);
    exact.or_else(|| names.position(|name| loosely(name) == loosely(wanted)))
}

/// What PostgreSQL keeps of a long name.
pub fn truncated(name: &str) -> &str {
    &name[..name.floor_char_boundary(pgrx::pg_sys::NAMEDATALEN as usize - 1)]
}

/// The columns that each field feeds. A field's columns never depend on which other fields are present, so a record
/// means the same on any page.
pub fn feeds<S: AsRef<str>>(fields: &[S], seekers: &[Seeker]) -> Result<Vec<Vec<Feed>>> {
    let group = |spelling: fn(&str) -> Cow<str>| {
        let mut groups = HashMap::<_, Vec<&Seeker>>::with_capacity_and_hasher(seekers.len(), Default::default());
        seekers.iter().for_each(|seeker| groups.entry(spelling(seeker.name)).or_default().push(seeker));
        groups
    };
    let (same, alike) = (group(|name| name.into()), LazyCell::new(|| group(|name| loosely(name).into())));
    let feeds_of = |field: &str| {
        let mut found = same.get(field).or_else(|| alike.get(&*loosely(field))).cloned().unwrap_or_default();
        if found.is_empty() && truncated(field) != field {
            found.extend(seekers.iter().filter(|seeker| !seeker.by_rule && seeker.name == truncated(field)));
        }
        if let [one, other, ..] = found.iter().filter(|seeker| !seeker.by_rule).collect::<Vec<_>>()[..] {
            return Err(Error::new(
                SqlState::AMBIGUOUS_COLUMN,
                format!("field \"{field}\" could feed column \"{}\" or column \"{}\"", one.name, other.name),
            )
            .hint("Name the field for its column in the columns argument."));
        }
        Ok(found.iter().map(|seeker| Feed { column: seeker.column, is_exact: seeker.name == field }).collect())
    };
    fields.iter().map(|field| feeds_of(field.as_ref())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn columns_fed(field: &str, columns: &[&str]) -> Result<Vec<usize>> {
        let seekers: Vec<_> =
            columns.iter().enumerate().map(|(column, name)| Seeker { column, name, by_rule: false }).collect();
        Ok(feeds(&[field], &seekers)?[0].iter().map(|feed| feed.column).collect())
    }

    #[test]
    fn an_exact_name_wins_and_a_tie_is_refused() {
        assert_eq!(columns_fed("bidNtceNo", &["id", "bid_ntce_no"]).unwrap(), [1]);
        assert_eq!(columns_fed("userid", &["userId", "userid"]).unwrap(), [1]);
        assert!(columns_fed("other", &["userId"]).unwrap().is_empty());
        assert_eq!(columns_fed("USER_ID", &["userId", "userid"]).unwrap_err().code, SqlState::AMBIGUOUS_COLUMN);
    }
}
