//! Values and records from HTML, by CSS selector.

use html5ever::tendril::TendrilSink;
use scraper::{ElementRef, Html, HtmlTreeSink};
use serde_json::Value;

use super::json::too_deep;
use crate::config::pick::Pick;
use crate::config::reply::Fields;

impl Pick {
    fn known(text: &str) -> Self {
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
    Pick::known(pick).value(html.root_element())
}

/// An element in which no field is found, such as a heading or a "no posts" row, is no record.
pub fn records(html: &Html, selector: &str, fields: &Fields) -> Vec<Value> {
    let picks: Vec<_> = fields.iter().map(|(name, pick)| (name, Pick::known(pick))).collect();
    let record = |element| {
        let values: Vec<_> = picks.iter().map(|(name, pick)| (*name, pick.value(element))).collect();
        values.iter().any(|(_, value)| value.is_some()).then(|| values.into_iter().collect())
    };
    Pick::known(selector).selector.iter().flat_map(|selector| html.select(selector)).filter_map(record).collect()
}
