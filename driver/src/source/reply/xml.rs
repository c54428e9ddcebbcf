//! XML as JSON: an element is a member, a repeated one an array, and text a string.

use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};
use serde_json::{Map, Value};

use super::json::too_deep;

#[derive(Default)]
struct Element {
    name: String,
    attributes: Vec<(String, String)>,
    children: Map<String, Value>,
    text: String,
}

impl Element {
    fn open(tag: &BytesStart) -> anyhow::Result<Self> {
        let mut attributes = Vec::new();
        for attribute in tag.attributes() {
            let attribute = attribute?;
            if attribute.key.as_namespace_binding().is_none() && attribute.key.into_inner() != "xsi:type" {
                let value = attribute.normalized_value(XmlVersion::Implicit1_0)?;
                attributes.push((attribute.key.local_name().into_inner().to_owned(), value.into_owned()));
            }
        }
        Ok(Self { name: tag.local_name().into_inner().to_owned(), attributes, ..Self::default() })
    }

    fn add(&mut self, name: String, value: Value) {
        match self.children.get_mut(&name) {
            None => drop(self.children.insert(name, value)),
            Some(Value::Array(items)) => items.push(value),
            Some(first) => *first = vec![first.take(), value].into(),
        }
    }

    fn close(mut self, parent: &mut Self) {
        let text = self.text.trim();
        let value = if self.attributes.iter().any(|(name, value)| name == "nil" && value == "true") {
            Value::Null
        } else if self.children.is_empty() && (!text.is_empty() || self.attributes.is_empty()) {
            // Text stays a plain value whatever attributes it has; they go beside it.
            self.attributes
                .into_iter()
                .for_each(|(name, value)| parent.add(format!("{}@{name}", self.name), value.into()));
            text.into()
        } else {
            for (name, value) in self.attributes {
                let name = if self.children.contains_key(&name) { format!("@{name}") } else { name };
                self.children.insert(name, value.into());
            }
            self.children.extend((!text.is_empty()).then(|| ("#text".to_owned(), text.into())));
            self.children.into()
        };
        parent.add(self.name, value);
    }
}

fn convert(text: &str, max_depth: usize) -> anyhow::Result<Option<Value>> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let (mut ancestors, mut current) = (Vec::new(), Element::default());
    loop {
        match reader.read_event()? {
            Event::Start(_) if ancestors.len() == max_depth => return Ok(None),
            Event::Start(tag) => ancestors.push(std::mem::replace(&mut current, Element::open(&tag)?)),
            Event::End(_) => {
                let parent = ancestors.pop().expect("the reader matches each end with a start");
                std::mem::replace(&mut current, parent).close(&mut current);
            }
            Event::Text(text) => current.text += &text.xml10_content(),
            Event::CData(text) => current.text += &text.xml10_content(),
            // Only the predefined entities: a document's own could expand without bound.
            Event::GeneralRef(name) => current.text += &unescape(&format!("&{};", &*name))?,
            Event::Eof if ancestors.is_empty() && current.children.len() == 1 => {
                return Ok(Some(current.children.into()));
            }
            Event::Eof => anyhow::bail!("it is not one complete element"),
            _ => {}
        }
    }
}

pub fn to_json(text: &str, max_depth: usize) -> Result<String, String> {
    let value = convert(text, max_depth).map_err(|error| format!("it is not valid XML ({error})"))?;
    value.map(|value| value.to_string()).ok_or_else(|| too_deep(max_depth))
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
            assert_eq!(serde_json::from_str::<Value>(&to_json(&xml, 3).unwrap()).unwrap(), expected);
            assert!(to_json(&xml, 2).is_err());
            assert!(to_json(&xml[..xml.floor_char_boundary(random.usize(..xml.len()))], 3).is_err());
        }
    }
}
