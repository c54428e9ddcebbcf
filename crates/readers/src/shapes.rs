//! What a job wants of each XML element. `<v lang="ko"/>` is an empty text to one column, and an object to another, and
//! the document cannot tell which.

use std::collections::{HashMap, HashSet};

use envelope::loosely;
use json_scanner::pointer;

use crate::names::Expected;

/// Where a job wants two shapes of one element, the variant that is declared later wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shape {
    Text,
    Object,
    Record,
    /// Text, even if another place reads its attributes.
    Cursor,
}

/// In place of a parent's name, matches any parent.
pub const ANY: &str = "";

#[derive(Default)]
pub struct Shapes {
    /// By the element's name and then its parent's, both loosely.
    wanted: HashMap<String, HashMap<String, Shape>>,
    /// Names as they were given with a prefix, such as `media:title`.
    prefixed: HashSet<String>,
    /// An element that has no column may yet get one.
    pub is_open: bool,
    /// For formats of rows, such as CSV, which have headings in place of elements.
    pub expected: Expected,
}

impl Shapes {
    /// `place` is a field or a pointer within `outer`. Gives the name of the element that it ends at.
    pub fn add(&mut self, outer: &str, place: &str, shape: Shape) -> String {
        let mut steps = if place.starts_with('/') { pointer::steps(place) } else { vec![place.into()] };
        steps.retain(|step| step != "*" && step.parse::<i64>().is_err());
        self.prefixed.extend(steps.iter().filter(|step| step.contains(':')).map(|step| step.to_lowercase()));
        let mut parent = outer.to_owned();
        for (at, name) in steps.iter().map(|step| loosely(step)).enumerate() {
            let shape = if at + 1 == steps.len() { shape } else { Shape::Object };
            let known = self.wanted.entry(name.clone()).or_default().entry(parent).or_insert(shape);
            (*known, parent) = (shape.max(*known), name);
        }
        parent
    }

    pub fn wanted(&self, parent: &str, name: &str) -> Option<Shape> {
        let parents = self.wanted.get(&loosely(name))?;
        parents.get(&loosely(parent)).max(parents.get(ANY)).copied()
    }

    pub fn wants_prefix(&self, qualified: &str) -> bool {
        !self.prefixed.is_empty() && self.prefixed.contains(&qualified.to_lowercase())
    }
}
