//! Values and records from HTML, by CSS selector.

use html5ever::tendril::TendrilSink;
use scraper::{ElementRef, Html, HtmlTreeSink, Selector};
use serde_json::Value;

use super::json::too_deep;
use crate::config::reply::Fields;

/// `selector`, `selector@attribute`, or `@attribute` of the record's own element.
pub struct Pick {
    selector: Option<Selector>,
    attribute: Option<String>,
}

impl Pick {
    pub fn parse(text: &str) -> Result<Self, String> {
        let split =
            text.rsplit_once('@').filter(|(_, name)| name.chars().all(|c| c.is_alphanumeric() || "-_:".contains(c)));
        let (selector, attribute) =
            split.map_or((text, None), |(selector, name)| (selector, Some(name.to_lowercase())));
        let selector = (!selector.trim().is_empty()).then(|| Selector::parse(selector)).transpose();
        Ok(Self { selector: selector.map_err(|_| format!("\"{text}\" is not a valid CSS selector"))?, attribute })
    }

    fn checked(text: &str) -> Self {
        Self::parse(text).expect("checked with the configuration")
    }

    fn value(&self, within: ElementRef) -> Option<String> {
        let element = self.selector.as_ref().map_or(Some(within), |selector| within.select(selector).next())?;
        match &self.attribute {
            Some(name) => element.attr(name).map(str::to_owned),
            None => Some(element.text().collect::<String>().split_whitespace().collect::<Vec<_>>().join(" ")),
        }
    }
}

/// Fed in pieces, because the parser's time grows with the square of the depth.
pub fn parse(mut text: &str, max_depth: usize) -> Result<Html, String> {
    let mut parser = html5ever::parse_document(HtmlTreeSink::new(Html::new_document()), Default::default());
    while !text.is_empty() {
        let (piece, rest) = text.split_at(text.floor_char_boundary(256));
        parser.process(piece.into());
        let html = parser.tokenizer.sink.sink.0.borrow();
        if html.tree.nodes().next_back().is_some_and(|newest| newest.ancestors().count() > max_depth + 1) {
            return Err(too_deep(max_depth));
        }
        text = rest;
    }
    Ok(parser.finish())
}

pub fn value(html: &Html, pick: &str) -> Option<String> {
    Pick::checked(pick).value(html.root_element())
}

/// An element in which no field is found, such as a heading or a "no posts" row, is no record.
pub fn records(html: &Html, selector: &str, fields: &Fields) -> Vec<Value> {
    let picks: Vec<_> = fields.iter().map(|(name, pick)| (name, Pick::checked(pick))).collect();
    let record = |element| {
        let values: Vec<_> = picks.iter().map(|(name, pick)| (*name, pick.value(element))).collect();
        values.iter().any(|(_, value)| value.is_some()).then(|| values.into_iter().collect())
    };
    Pick::checked(selector).selector.iter().flat_map(|selector| html.select(selector)).filter_map(record).collect()
}
