//! Names that people spell in several ways.

/// Without its case and its punctuation, so that `next_page` and `nextPage` are the same.
pub fn loosely(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Whether one may have been meant for the other. `list1` and `list2` are two things.
pub fn are_alike(one: &str, other: &str) -> bool {
    let (one, other) = (loosely(one), loosely(other));
    let digits = |name: &str| name.replace(|c: char| !c.is_ascii_digit(), "");
    let is_typo = || digits(&one) == digits(&other) && strsim::osa_distance(&one, &other) == 1;
    one == other
        || one.len().max(other.len()) >= 4 && one.is_ascii() && one.len().abs_diff(other.len()) < 2 && is_typo()
}
