//! Finds values in JSON text without converting them, so records reach the database as they came.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use indexmap::IndexMap;
use json_scanner::path::{Path, is_path};
use json_scanner::{self as scanner, place, pointer};
use serde_json::value::RawValue;

/// Where an array's or an object's values lie. A scalar is like an empty object.
enum Members {
    Array(Vec<Range<usize>>),
    Object(IndexMap<String, Range<usize>>),
}

pub struct Json {
    text: Rc<String>,
    /// Without the spacing around it.
    whole: Range<usize>,
    /// The members of each object or array that has been entered, by where it starts.
    entered: RefCell<HashMap<usize, Members>>,
}

pub fn too_deep(max_depth: usize) -> String {
    format!("it nests deeper than reply.max_depth ({max_depth})")
}

/// The array of these values, in one allocation.
pub fn array<S: AsRef<str>>(values: &[S]) -> String {
    let mut array = String::with_capacity(values.iter().map(|value| value.as_ref().len() + 1).sum::<usize>() + 2);
    array.push('[');
    for (place, value) in values.iter().enumerate() {
        array += if place == 0 { "" } else { "," };
        array += value.as_ref();
    }
    array + "]"
}

pub fn nests_deeper(text: &str, max_depth: usize) -> bool {
    if memchr::memchr2_iter(b'[', b'{', text.as_bytes()).nth(max_depth).is_none() {
        return false;
    }
    let (mut depth, mut bytes) = (0usize, text.as_bytes().iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'[' | b'{' if depth == max_depth => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            b'"' => {
                while memchr::memchr2(b'"', b'\\', bytes.as_slice()).and_then(|at| bytes.nth(at)) == Some(&b'\\') {
                    bytes.next();
                }
            }
            _ => {}
        }
    }
    false
}

impl Members {
    /// `None` if the value, a slice of `text`, is not JSON.
    fn of(text: &str, value: &str) -> Option<Self> {
        // A name with an unpaired surrogate gets a placeholder, since no pointer could spell it anyway.
        let named = |(name, value)| (serde_json::from_str(name).unwrap_or("\u{FFFD}".to_owned()), place(text, value));
        Some(match value.bytes().next()? {
            b'[' => Self::Array(scanner::elements(value)?.into_iter().map(|element| place(text, element)).collect()),
            b'{' => Self::Object(scanner::members(value)?.into_iter().map(named).collect()),
            _ => scanner::fault(value).is_none().then(|| Self::Object(IndexMap::new()))?,
        })
    }
}

impl Json {
    pub fn parse(shared: impl Into<Rc<String>>, max_depth: usize) -> Result<Self, String> {
        let shared = shared.into();
        let text = shared.as_str();
        if nests_deeper(text, max_depth) {
            return Err(too_deep(max_depth));
        }
        let whole = text.trim_matches([' ', '\t', '\r', '\n']);
        // Finding the outermost members also checks the syntax of the whole text.
        let members = Members::of(text, whole).ok_or_else(|| {
            format!("it is not valid JSON ({})", scanner::fault(text).map_or(String::new(), |error| error.to_string()))
        })?;
        let whole = place(text, whole);
        Ok(Self { text: shared, entered: HashMap::from([(whole.start, members)]).into(), whole })
    }

    /// JSON Lines, as one array.
    pub fn parse_lines(text: &str, max_depth: usize) -> Result<Self, String> {
        let values =
            serde_json::Deserializer::from_str(text).into_iter::<&RawValue>().map(|value| value.map(RawValue::get));
        let values: Vec<_> =
            values.collect::<Result<_, _>>().map_err(|error| format!("it is not valid JSON Lines ({error})"))?;
        Self::parse(array(&values), max_depth + 1)
    }

    pub fn whole(&self) -> &str {
        &self.text[self.whole.clone()]
    }

    /// What a JSONPath or a JSON Pointer finds. In the latter, in an array, `-1` is the last element and `*` is each; `~*` is each value of an object.
    pub fn find(&self, pointer: &str) -> Vec<&str> {
        self.find_keyed(pointer).into_iter().map(|(value, _)| value).collect()
    }

    /// Each with the name that the last `~*` on its way stood for.
    pub fn find_keyed(&self, pointer: &str) -> Vec<(&str, Option<Rc<str>>)> {
        if is_path(pointer) {
            return self.query(pointer).into_iter().map(|value| (value, None)).collect();
        }
        let mut found = vec![(self.whole.clone(), None)];
        for step in pointer::steps(pointer) {
            for (value, key) in std::mem::take(&mut found) {
                let keyed = |inner: &Range<usize>| (inner.clone(), key.clone());
                self.enter(&value, |members| match (members, &*step) {
                    (Members::Array(elements), "*" | "~*") => found.extend(elements.iter().map(keyed)),
                    (Members::Array(elements), "-1") => found.extend(elements.last().map(keyed)),
                    (Members::Array(elements), number) => {
                        found.extend(number.parse().ok().and_then(|number: usize| elements.get(number)).map(keyed));
                    }
                    (Members::Object(members), "~*") => {
                        found.extend(members.iter().map(|(name, inner)| (inner.clone(), Some(name.as_str().into()))));
                    }
                    // XML has no array for a list of one.
                    (Members::Object(members), "*" | "-1") if !members.is_empty() && !members.contains_key(&step) => {
                        found.push(keyed(&value));
                    }
                    (Members::Object(members), name) => found.extend(members.get(name).map(keyed)),
                });
            }
        }
        found.into_iter().map(|(value, key)| (&self.text[value], key)).collect()
    }

    fn query(&self, path: &str) -> Vec<&str> {
        let Some((path, root)) = Path::of(path).ok().and_then(|it| Some((it.clone(), *self.find(&it.root()).first()?)))
        else {
            return Vec::new();
        };
        let step = |value: Range<usize>, step: &String| {
            self.enter(&value, |members| match members {
                Members::Array(elements) => elements.get(step.parse::<usize>().ok()?).cloned(),
                Members::Object(members) => members.get(step).cloned(),
            })
        };
        let located =
            path.locate(root).into_iter().filter_map(|steps| steps.iter().try_fold(place(&self.text, root), step));
        located.map(|value| &self.text[value]).collect()
    }

    /// Of an array that `find` gave.
    pub fn elements(&self, array: &str) -> Vec<&str> {
        self.enter(&place(&self.text, array), |members| match members {
            Members::Array(elements) => elements.iter().map(|element| &self.text[element.clone()]).collect(),
            Members::Object(_) => Vec::new(),
        })
    }

    /// Of an object that `find` gave.
    pub fn members(&self, object: &str) -> Vec<(String, &str)> {
        self.enter(&place(&self.text, object), |members| match members {
            Members::Object(members) => {
                members.iter().map(|(name, at)| (name.clone(), &self.text[at.clone()])).collect()
            }
            Members::Array(_) => Vec::new(),
        })
    }

    fn enter<T>(&self, value: &Range<usize>, read: impl FnOnce(&Members) -> T) -> T {
        let scan = || Members::of(&self.text, &self.text[value.clone()]).expect("checked with the whole");
        read(self.entered.borrow_mut().entry(value.start).or_insert_with(scan))
    }
}

/// Whether an array or an object has nothing in it.
pub fn is_hollow(source: &str) -> bool {
    source.starts_with(['[', '{']) && source[1..].trim_start().len() == 1
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn random_value(random: &mut fastrand::Rng, depth: usize) -> (Value, usize) {
        if depth == 0 || random.u8(..4) == 0 {
            return ([json!(null), json!(1.5), json!("[{\"\\"), json!("}\\\\")][random.usize(..4)].clone(), 0);
        }
        let (items, depths): (Vec<_>, Vec<_>) = (0..random.usize(..4)).map(|_| random_value(random, depth - 1)).unzip();
        let value = if random.bool() { items.into() } else { ["0", "a/b", "~"].into_iter().zip(items).collect() };
        (value, 1 + depths.into_iter().max().unwrap_or(0))
    }

    #[test]
    fn agrees_with_a_whole_parse_on_pointers_and_depth() {
        let mut random = fastrand::Rng::with_seed(13);
        for _ in 0..2000 {
            let (value, depth) = random_value(&mut random, 4);
            let text = format!(" {value:#}\r\n");
            assert_eq!(Json::parse(text.clone(), 2).is_ok(), depth <= 2, "{text}");
            let json = Json::parse(text.clone(), 4).unwrap();
            for _ in 0..10 {
                let pointer: String =
                    (0..random.usize(..4)).map(|_| ["/0", "/1", "/a~1b", "/~0"][random.usize(..4)]).collect();
                let found = json.find(&pointer).first().map(|source| serde_json::from_str::<Value>(source).unwrap());
                assert_eq!(found.as_ref(), value.pointer(&pointer), "{pointer} in {text}");
            }
        }
    }
}
