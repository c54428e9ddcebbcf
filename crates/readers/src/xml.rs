//! XML as JSON: an element is a member, a repeated one an array, and text a string. Each becomes JSON text as it ends,
//! since a tree would take twenty times the document's size.

use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};
use quick_xml::name::{QName, ResolveResult};
use quick_xml::{NsReader, XmlVersion};
use serde_json::Value;

use super::json::too_deep;
use super::shapes::{Shape, Shapes};

const LONGEST_IN_STEP: usize = 100;
const MOST_FIELDS: usize = 100_000;
const MOST_NAMESPACES: usize = 100;
/// A name or a namespace is written once, and then goes into the names of many fields.
const LONGEST_NAME: usize = 1000;
/// Elements that mark words up, so that one which holds only these is a text too.
const EMPHASES: [&str; 9] = ["i", "b", "em", "strong", "it", "italic", "bold", "sub", "sup"];

#[derive(Default)]
struct Name {
    /// As it is written.
    qualified: String,
    namespace: Rc<str>,
}

impl Name {
    fn new(name: QName, namespace: ResolveResult, known: &mut BTreeSet<Rc<str>>) -> Result<Self> {
        let (qualified, namespace) = match &namespace {
            ResolveResult::Bound(namespace) => (name.into_inner(), namespace.into_inner()),
            ResolveResult::Unbound => (name.into_inner(), ""),
            ResolveResult::Unknown(prefix) => (name.into_inner(), &**prefix),
        };
        ensure!(qualified.len().max(namespace.len()) <= LONGEST_NAME, "a name is over {LONGEST_NAME} bytes");
        let namespace = known.get(namespace).cloned().unwrap_or_else(|| {
            let new = Rc::from(namespace);
            known.insert(Rc::clone(&new));
            new
        });
        Ok(Self { qualified: qualified.to_owned(), namespace })
    }

    /// As the job spells it.
    fn given(&self, shapes: &Shapes) -> &str {
        if shapes.wants_prefix(&self.qualified) { &self.qualified } else { self.local() }
    }

    fn local(&self) -> &str {
        self.qualified.split_once(':').map_or(&self.qualified, |(_, local)| local)
    }
}

type Attributes = Vec<(String, String)>;

/// Each name with the JSON text of its value.
type Members = IndexMap<String, String>;

fn string(text: &str) -> String {
    Value::from(text).to_string()
}

fn object(members: Members) -> String {
    let mut object = String::with_capacity(members.iter().map(|(name, value)| name.len() + value.len() + 4).sum());
    for (name, value) in members {
        object.extend([if object.is_empty() { "{" } else { "," }, &string(&name), ":", &value]);
    }
    if object.is_empty() { "{}".into() } else { object + "}" }
}

/// JSON values with commas between them.
#[derive(Default)]
struct Run {
    text: String,
    count: usize,
}

impl Run {
    fn push(&mut self, value: String) {
        if self.count == 0 {
            self.text = value;
        } else {
            self.text.extend([",", &value]);
        }
        self.count += 1;
    }

    fn into_array(mut self) -> String {
        self.text.insert(0, '[');
        self.text + "]"
    }
}

#[derive(Default)]
struct Beside {
    values: Run,
    /// The attribute's values with a null for each sibling that lacks it, up to `LONGEST_IN_STEP` siblings.
    in_step: Run,
}

/// The children of one element that have one name.
struct Siblings {
    name: Name,
    values: Run,
    /// Their attributes, each of which becomes a member `name@attribute` beside `name`.
    beside: IndexMap<String, Beside>,
}

#[derive(Default)]
struct Element {
    name: Name,
    attributes: Attributes,
    /// By local name, and then by namespace.
    children: IndexMap<String, Vec<Siblings>>,
    /// Without that of its children.
    text: String,
    /// Where its text begins in that of the whole document.
    start: usize,
    keeps_space: bool,
    is_nil: bool,
}

/// A prefix is kept only where two attributes would otherwise be one.
fn attributes(tag: &BytesStart) -> Result<Attributes> {
    let mut all = tag.attributes().collect::<Result<Vec<_>, _>>()?;
    all.retain(|attribute| attribute.key.as_namespace_binding().is_none() && attribute.key.into_inner() != "xsi:type");
    let mut counts = IndexMap::<&str, usize>::new();
    all.iter().for_each(|attribute| *counts.entry(attribute.key.local_name().into_inner()).or_default() += 1);
    let read = |attribute: &quick_xml::events::attributes::Attribute| {
        let local = attribute.key.local_name().into_inner();
        let name = if counts[local] == 1 { local } else { attribute.key.into_inner() };
        Ok((name.to_owned(), attribute.normalized_value(XmlVersion::Implicit1_0)?.into_owned()))
    };
    all.iter().map(read).collect()
}

impl Siblings {
    fn push(&mut self, value: String, attributes: Attributes) {
        for (attribute, text) in attributes {
            let (beside, text) = (self.beside.entry(attribute).or_default(), string(&text));
            // Each gap takes room, so a long list with ever new attributes would grow with its square.
            if self.values.count < LONGEST_IN_STEP {
                (beside.in_step.count..self.values.count).for_each(|_| beside.in_step.push("null".into()));
                beside.in_step.push(text.clone());
            }
            beside.values.push(text);
        }
        self.values.push(value);
    }

    /// Of a repeated element, each attribute is an array that is in step with the values.
    fn add_to(self, members: &mut Members, name: String) {
        let count = self.values.count;
        let spell = |run: Run| if count == 1 { run.text } else { run.into_array() };
        for (attribute, beside) in self.beside {
            let run = if count <= LONGEST_IN_STEP { beside.in_step } else { beside.values };
            members.insert(format!("{name}@{attribute}"), spell(run));
        }
        members.insert(name, spell(self.values));
    }
}

impl Element {
    fn open(tag: &BytesStart, name: Name, parent: &Self, start: usize) -> Result<Self> {
        let (attributes, mut keeps_space, mut is_nil) = (attributes(tag)?, parent.keeps_space, false);
        for attribute in tag.attributes().flatten() {
            match (attribute.key.into_inner(), attribute.value.trim()) {
                ("xml:space", value) => keeps_space = value == "preserve",
                ("nil", "true") => is_nil = true,
                (key, "true" | "1") if key.ends_with(":nil") => is_nil = true,
                _ => {}
            }
        }
        Ok(Self { name, attributes, start, keeps_space, is_nil, ..Self::default() })
    }

    /// A prefix is kept where the job names it, or where two namespaces share a name. Of those two, the child in its
    /// parent's namespace goes without.
    fn members(&mut self, shapes: &Shapes) -> Members {
        let mut members = Members::with_capacity(self.children.len());
        for (local, namespaces) in std::mem::take(&mut self.children) {
            let is_alone = namespaces.len() == 1;
            let home = namespaces.iter().position(|siblings| siblings.name.namespace == self.name.namespace);
            let home = home.or_else(|| namespaces.iter().position(|siblings| siblings.name.qualified == local));
            for (place, siblings) in namespaces.into_iter().enumerate() {
                let Name { qualified, namespace } = &siblings.name;
                let name = match is_alone || home == Some(place) {
                    true if !shapes.wants_prefix(qualified) => local.clone(),
                    _ if *qualified != local && !members.contains_key(qualified) => qualified.clone(),
                    _ => format!("{{{namespace}}}{local}"),
                };
                siblings.add_to(&mut members, name);
            }
        }
        members
    }

    /// Gives its value, and the attributes that go beside that. `whole` is its text with that of its children.
    fn value(&mut self, parent: &Name, whole: &str, shapes: &Shapes) -> (String, Attributes) {
        let (attributes, has_words) = (std::mem::take(&mut self.attributes), !self.text.trim().is_empty());
        let wanted = || shapes.wanted(parent.given(shapes), self.name.given(shapes));
        let wants_text = || matches!(wanted(), Some(Shape::Text | Shape::Cursor));
        let is_text = match (self.children.is_empty(), has_words) {
            (true, _) => has_words || attributes.is_empty() || wants_text(),
            (false, true) => wants_text() || shapes.is_open && wanted().is_none(),
            (false, false) => self.children.keys().all(|name| EMPHASES.contains(&&**name)) && wants_text(),
        };
        if self.is_nil {
            return ("null".into(), Vec::new());
        } else if is_text {
            return (string(if self.keeps_space { whole } else { whole.trim() }), attributes);
        }
        let mut members = self.members(shapes);
        for (name, value) in attributes {
            let name = if members.contains_key(&name) { format!("@{name}") } else { name };
            members.insert(name, string(&value));
        }
        members.extend(has_words.then(|| ("#text".to_owned(), string(self.text.trim()))));
        (object(members), Vec::new())
    }

    fn adopt(&mut self, name: Name, (value, attributes): (String, Attributes), shapes: &Shapes) -> Result<()> {
        let namespaces = self.children.entry(name.local().to_owned()).or_insert_with(|| Vec::with_capacity(1));
        // Records of one name form one list, even if their namespaces differ.
        let is_record = || shapes.wanted(self.name.given(shapes), name.given(shapes)) == Some(Shape::Record);
        let place = namespaces.iter().position(|siblings| Rc::ptr_eq(&siblings.name.namespace, &name.namespace));
        let place = place.or_else(|| (!namespaces.is_empty() && is_record()).then_some(0)).unwrap_or_else(|| {
            namespaces.push(Siblings { name, values: Run::default(), beside: IndexMap::new() });
            namespaces.len() - 1
        });
        namespaces[place].push(value, attributes);
        let attributes = namespaces[place].beside.len();
        ensure!(namespaces.len() <= MOST_NAMESPACES, "one name is in over {MOST_NAMESPACES} namespaces");
        ensure!(
            self.children.len().max(attributes) <= MOST_FIELDS,
            "an element has over {MOST_FIELDS} different fields"
        );
        Ok(())
    }
}

/// `None` if it nests too deep.
fn convert(reader: &mut NsReader<&[u8]>, max_depth: usize, shapes: &Shapes) -> Result<Option<String>> {
    let (mut ancestors, mut current, mut all_text) = (Vec::new(), Element::default(), String::new());
    let mut namespaces = BTreeSet::new();
    loop {
        let before = all_text.len();
        match reader.read_event()? {
            Event::Start(_) if ancestors.len() == max_depth => return Ok(None),
            Event::Start(tag) => {
                let name = Name::new(tag.name(), reader.resolver().resolve_element(tag.name()).0, &mut namespaces)?;
                let element = Element::open(&tag, name, &current, before)?;
                ancestors.push(std::mem::replace(&mut current, element));
            }
            Event::End(_) => {
                let parent = ancestors.pop().expect("the reader matches each end with a start");
                let mut element = std::mem::replace(&mut current, parent);
                let value = element.value(&current.name, &all_text[element.start..], shapes);
                current.adopt(element.name, value, shapes)?;
            }
            Event::Text(text) => all_text += &text.xml10_content(),
            Event::CData(text) => all_text += &text.xml10_content(),
            // Only the predefined entities: a document's own could expand without bound.
            Event::GeneralRef(name) => all_text += &unescape(&format!("&{};", &*name))?,
            Event::Eof if ancestors.is_empty() && current.children.len() == 1 => {
                return Ok(Some(object(current.members(shapes))));
            }
            Event::Eof => anyhow::bail!("it is not one complete element"),
            _ => {}
        }
        // The spacing between a list's records is no text.
        if !current.text.is_empty() || !all_text[before..].trim().is_empty() {
            current.text += &all_text[before..];
        }
    }
}

pub fn to_json(text: &str, max_depth: usize, shapes: &Shapes) -> Result<String, String> {
    let mut reader = NsReader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let value = convert(&mut reader, max_depth, shapes).map_err(|error| {
        let offset = if reader.error_position() > 0 { reader.error_position() } else { reader.buffer_position() };
        let before = &text[..text.floor_char_boundary(offset as usize)];
        let (line, column) = (before.split('\n').count(), before.chars().rev().take_while(|&c| c != '\n').count() + 1);
        format!("it is not valid XML at line {line}, column {column} ({error})")
    })?;
    value.ok_or_else(|| too_deep(max_depth))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_text_survives_and_a_cut_document_is_refused() {
        let mut random = fastrand::Rng::with_seed(14);
        let alphabet: Vec<char> = "a <>&\"'가😀;".chars().collect();
        for _ in 0..1000 {
            let text = format!("x{}y", (0..6).map(|_| alphabet[random.usize(..alphabet.len())]).collect::<String>());
            let (escaped, gap) = (quick_xml::escape::escape(&text), ["", "\r\n  "][random.usize(..2)]);
            let xml = format!(
                r#"<?xml version="1.0"?>{gap}<n:r xmlns:n="u">{gap}<i id="{escaped}"><a u="m">{escaped}</a><b/></i>{gap}<i><a><![CDATA[{text}]]></a></i></n:r>"#
            );
            let expected = json!({"r": {"i": [{"a@u": "m", "a": text, "b": "", "id": text}, {"a": text}]}});
            assert_eq!(
                serde_json::from_str::<Value>(&to_json(&xml, 3, &Shapes::default()).unwrap()).unwrap(),
                expected
            );
            assert!(to_json(&xml, 2, &Shapes::default()).is_err());
            assert!(
                to_json(&xml[..xml.floor_char_boundary(random.usize(..xml.len()))], 3, &Shapes::default()).is_err()
            );
        }
    }
}
