//! Names for the values of rows, as fields that columns can find.

use crate::base::names::loosely;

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
            let known = self.names.iter().find(|name| as_field(name) != **name && loosely(name) == loose);
            let name = match known {
                _ if heading.is_empty() => format!("column_{}", place + 1),
                // Such headings are kept as written, since only punctuation tells `growth` from `growth %`.
                _ if loose.is_empty() || alike[&loose] > 1 => heading.to_owned(),
                Some(name) => name.clone(),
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
