//! Names that people spell in several ways, and the fields that they make of headings.

use envelope::loosely;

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

/// What a job knows of its table, to find a header by and to spell its names.
#[derive(Clone, Default)]
pub struct Expected {
    /// The fields that the key's columns take.
    pub key: Vec<String>,
    /// Every name that a column or a rule has for a field.
    pub names: Vec<String>,
}

/// A heading such as `Unit price (EUR)` as `Unit_price_EUR`.
fn as_field(heading: &str) -> String {
    let words = heading.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_")
}

impl Expected {
    /// Each heading as the start of a JSON member. An empty one is named by its place.
    pub fn members<S: AsRef<str>>(&self, headings: &[S]) -> Result<Vec<String>, String> {
        let headings: Vec<_> = headings.iter().map(|heading| heading.as_ref().trim()).collect();
        let mut alike = std::collections::HashMap::<_, usize>::new();
        headings.iter().for_each(|heading| *alike.entry(loosely(heading)).or_default() += 1);
        let (mut members, mut taken) = (Vec::new(), std::collections::HashSet::new());
        for (place, &heading) in headings.iter().enumerate() {
            let loose = loosely(heading);
            let alike_names = Vec::from_iter(self.names.iter().filter(|name| loosely(name) == loose));
            // Of `close` and `close %`, the heading `Close` means the first.
            let is_meant = |name: &&&String| {
                alike_names.iter().all(|other| other == *name) || name.to_lowercase() == heading.to_lowercase()
            };
            let known =
                alike_names.iter().find(is_meant).filter(|name| as_field(name) != ***name || alike_names.len() > 1);
            let name = match known {
                _ if heading.is_empty() => format!("column_{}", place + 1),
                // Such headings are kept as written, since only punctuation tells `growth` from `growth %`.
                _ if loose.is_empty() || alike[&loose] > 1 => heading.to_owned(),
                Some(name) => name.to_string(),
                None => as_field(heading),
            };
            if !taken.insert(name.clone()) {
                return Err(format!("two columns are named \"{name}\" (see reply.names)"));
            }
            members.push(format!("{}:", serde_json::json!(name)));
        }
        Ok(members)
    }
}
