//! Names that people spell in several ways.

pub use envelope::loosely;

/// Whether one may have been meant for the other. A letter too many, too few or out of place is a typo. Another
/// letter makes another word, as in `notes` and `votes`, and so does another digit.
pub fn are_alike(one: &str, other: &str) -> bool {
    let (one, other) = (loosely(one), loosely(other));
    let digits = |name: &str| name.replace(|c: char| !c.is_ascii_digit(), "");
    let is_typo = || {
        digits(&one) == digits(&other)
            && strsim::osa_distance(&one, &other) == 1
            && strsim::hamming(&one, &other) != Ok(1)
    };
    one == other
        || one.len().max(other.len()) >= 4 && one.is_ascii() && one.len().abs_diff(other.len()) < 2 && is_typo()
}
