//! The values of an envelope, each with its place.

use json_scanner::pointer;

/// An envelope is small. A larger or deeper object holds data.
const MOST_MEMBERS: usize = 100;
const DEEPEST: usize = 6;

/// A value that is not an object.
#[derive(Clone, Debug)]
pub struct Leaf<'a> {
    /// A JSON Pointer, or such as `header:Link` and `request:limit`.
    pub place: String,
    pub source: &'a str,
}

impl Leaf<'_> {
    pub fn name(&self) -> &str {
        self.place.rsplit('/').next().unwrap_or_default()
    }
}

/// Those of an object. An array's are named by their positions.
pub fn members(source: &str) -> Vec<(String, &str)> {
    let named = |(name, value)| (serde_json::from_str(name).unwrap_or_default(), value);
    match json_scanner::elements(source) {
        Some(elements) => elements.into_iter().enumerate().map(|(at, value)| (at.to_string(), value)).collect(),
        None => json_scanner::members(source).into_iter().flatten().map(named).collect(),
    }
}

/// The values that lie in none of the places `records`, shallowest first. An array is one value, unless the records are
/// inside it. An outermost name may be a whole place.
pub fn leaves<'a>(
    whole: &'a str,
    records: &[&str],
    members: impl Fn(&'a str) -> Vec<(String, &'a str)>,
) -> Vec<Leaf<'a>> {
    let (mut leaves, mut layer) = (Vec::new(), vec![Leaf { place: String::new(), source: whole.trim() }]);
    for _ in 0..=DEEPEST {
        for leaf in std::mem::take(&mut layer).into_iter().filter(|leaf| !records.contains(&&*leaf.place)) {
            let is_inside = |place: &&str| place.strip_prefix(&leaf.place).is_some_and(|rest| rest.starts_with('/'));
            if !(leaf.source.starts_with('{') || leaf.source.starts_with('[') && records.iter().any(is_inside)) {
                leaves.push(leaf);
            } else if let members = members(leaf.source)
                && members.len() <= MOST_MEMBERS
            {
                layer.extend(
                    members.into_iter().map(|(name, source)| Leaf { place: within(&leaf.place, name), source }),
                );
            }
        }
    }
    leaves
}

fn within(outer: &str, name: String) -> String {
    let is_place = ["/", "header:", "request:", "html:"].iter().any(|start| name.starts_with(start));
    if outer.is_empty() && is_place { name } else { pointer::join(outer, &name) }
}
