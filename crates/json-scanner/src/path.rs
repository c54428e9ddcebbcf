//! JSONPath (RFC 9535). It says where values lie, and they are then taken as the source spelled them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use serde_json_path::{JsonPath, PathElement};

use crate::pointer;

const LONGEST: usize = 500;
/// The parser recurses, and tries nested filters many times over.
const DEEPEST: i32 = 6;
const MOST_KEPT: usize = 1000;

pub fn is_path(place: &str) -> bool {
    place.starts_with("$.") || place.starts_with("$[")
}

pub struct Path {
    /// The names that it begins with.
    pub lead: Vec<String>,
    /// Its root is the whole if a filter speaks of that, and otherwise what `lead` finds, so that less is parsed.
    query: JsonPath,
    pub needs_the_whole: bool,
}

thread_local! {
    static PARSED: RefCell<HashMap<String, Rc<Path>>> = RefCell::default();
}

fn first_name(path: &str) -> Option<(&str, &str)> {
    let quoted = |quote: char| {
        let (name, rest) = path.strip_prefix('[')?.strip_prefix(quote)?.split_once(quote)?;
        Some((name, rest.strip_prefix(']')?)).filter(|_| !name.contains('\\'))
    };
    let bare = path.strip_prefix('.').map(|rest| rest.split_at(rest.find(['.', '[', ' ']).unwrap_or(rest.len())));
    bare.filter(|(name, _)| !["", "*"].contains(name)).or_else(|| quoted('\'')).or_else(|| quoted('"'))
}

impl Path {
    pub fn of(text: &str) -> Result<Rc<Self>, String> {
        if let Some(known) = PARSED.with_borrow(|parsed| parsed.get(text).cloned()) {
            return Ok(known);
        }
        let path = Rc::new(Self::parse(text).map_err(|why| format!("\"{text:.100}\" is no valid JSONPath: {why}"))?);
        PARSED.with_borrow_mut(|parsed| {
            if parsed.len() >= MOST_KEPT {
                parsed.clear();
            }
            parsed.insert(text.into(), path.clone());
        });
        Ok(path)
    }

    fn parse(text: &str) -> Result<Self, String> {
        let openings = text.matches(['[', '(']).count();
        let depths = text.chars().scan(0, |depth, character| {
            *depth += i32::from("[(".contains(character)) - i32::from(")]".contains(character));
            Some(*depth)
        });
        if text.len() > LONGEST || openings > 20 || depths.max() > Some(DEEPEST) || text.matches('?').count() > 4 {
            return Err("it is too long, or nests too deep".into());
        } else if text.matches("..").count() > 1 {
            return Err("it may have .. only once".into());
        }
        let parse = |text: &str| JsonPath::parse(text).map_err(|error| error.to_string());
        let (whole, mut lead, mut rest) = (parse(text)?, Vec::new(), &text[1..]);
        while let Some((name, after)) = first_name(rest) {
            lead.push(name.to_owned());
            rest = after;
        }
        let needs_the_whole = rest.contains('$');
        Ok(Self { lead, query: if needs_the_whole { whole } else { parse(&format!("${rest}"))? }, needs_the_whole })
    }

    /// The pointer to the value that `locate` is to be given.
    pub fn root(&self) -> String {
        if self.needs_the_whole { String::new() } else { pointer::through(&self.lead) }
    }

    /// The steps from the root to each match.
    pub fn locate(&self, root: &str) -> Vec<Vec<String>> {
        let Ok(root) = serde_json::from_str(root) else { return Vec::new() };
        let step = |element: &PathElement| match element {
            PathElement::Name(name) => (*name).to_owned(),
            PathElement::Index(index) => index.to_string(),
        };
        self.query.query_located(&root).locations().map(|location| location.iter().map(step).collect()).collect()
    }
}

/// The pointer to what holds all that a place finds. A pointer is its own.
pub fn outer(place: &str) -> String {
    match is_path(place).then(|| Path::of(place)) {
        Some(Ok(path)) => pointer::through(&path.lead),
        _ => place.into(),
    }
}

/// A path that picks records from a list by a filter, with the filter left out. `None` for any other place.
pub fn unfiltered(place: &str) -> Option<String> {
    let (start, _) = place
        .match_indices("[?")
        .filter(|_| is_path(place))
        .find(|(at, _)| Path::of(&place[..*at]).is_ok() || *at == 1)?;
    // Brackets may be quoted or nested, so the parser says which one ends it.
    let (end, _) = place.match_indices(']').find(|(at, _)| *at > start && Path::of(&place[..=*at]).is_ok())?;
    let rest = &place[end + 1..];
    (!rest.contains(['[', '*'])).then(|| format!("{}[*]{rest}", &place[..start]))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_a_filter_that_picks_records_is_left_out() {
        for (place, expected) in [
            ("$[?@.a==']']", Some("$[*]")),
            ("$.edges[?@.tags[?@=='x']].node", Some("$.edges[*].node")),
            ("$.tabs[?@.main].items[*]", None),
            ("$['[?']", None),
            ("/a[?b]", None),
        ] {
            assert_eq!(unfiltered(place).as_deref(), expected);
        }
    }

    #[test]
    fn a_path_finds_from_its_lead_what_it_would_from_the_whole() {
        let whole =
            json!({"n": 2, "a b": {"l": [{"n": 1, "l": [3]}, {"n": 2, "*": 4}], "n": null}, "l": [[5], {"n": 2}]});
        let pieces = [
            ".l",
            ".n",
            "['a b']",
            "[\"l\"]",
            "[*]",
            ".*",
            "[0]",
            "[-1]",
            "[?@.n==2]",
            "[?@.n==$.n]",
            "..n",
            "[",
            "['n','l']",
        ];
        let (mut random, mut found) = (fastrand::Rng::with_seed(81), 0);
        for _ in 0..4000 {
            let text = format!(
                "${}",
                String::from_iter((0..random.usize(1..5)).map(|_| pieces[random.usize(..pieces.len())]))
            );
            let Ok(path) = Path::of(&text) else { continue };
            let root = whole.pointer(&path.root());
            let steps = root.map_or(Vec::new(), |root| path.locate(&root.to_string()));
            let ours: Vec<&Value> = steps.iter().filter_map(|steps| root?.pointer(&pointer::through(steps))).collect();
            assert_eq!(ours, JsonPath::parse(&text).unwrap().query(&whole).all(), "{text}");
            found += ours.len();
        }
        assert!(found > 1000, "{found}");
    }
}
