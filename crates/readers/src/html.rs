//! Values and records from HTML, by CSS selector, as a browser without scripts would show them.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::LazyLock;

use ego_tree::NodeId;
use ego_tree::iter::Edge;
use encoding_rs::Encoding;
use html5ever::tendril::{StrTendril, TendrilSink};
use html5ever::tree_builder::{Tracer, TreeBuilderOpts};
use html5ever::{ParseOpts, Parser, TokenizerResult};
use regex::Regex;
use scraper::node::Element;
use scraper::{ElementRef, HtmlTreeSink, Node};
use serde_json::Value;

use super::json::too_deep;
use crate::pick::Pick;
use crate::{DEFAULT_MAX_SIZE, charset};

/// The name of each field, and where it is in its record.
pub type Fields = indexmap::IndexMap<String, String>;

/// Elements whose edges part two words.
const BREAKS: &str = "address article aside blockquote br caption center dd details dialog div dl dt fieldset \
    figcaption figure footer form h1 h2 h3 h4 h5 h6 header hgroup hr legend li main menu nav ol option p pre section \
    summary table td th tr ul";
const UNSHOWN: [&str; 7] = ["script", "style", "iframe", "noembed", "noframes", "datalist", "title"];
/// Elements that a whole document may leave open.
const END_IS_OPTIONAL: [&str; 14] =
    ["html", "head", "body", "p", "li", "dd", "dt", "option", "optgroup", "tbody", "thead", "tfoot", "tr", "td"];

/// The most text that caches and visitor counters are expected to add after a page's last tag.
const LONGEST_TRAILER: usize = 16 << 10;

/// The memory that an element, attribute or text takes, however short it is.
const BYTES_A_PART: usize = 128;
/// The reply, the parser's copy of it, and its records.
const COPIES: usize = 3;

pub struct Html {
    document: scraper::Html,
    /// The elements that were open where the text broke off. There are none if it is whole.
    open: HashSet<NodeId>,
}

#[derive(Default)]
struct OpenElements(RefCell<HashSet<NodeId>>);

impl Tracer for OpenElements {
    type Handle = NodeId;

    fn trace_handle(&self, node: &NodeId) {
        self.0.borrow_mut().insert(*node);
    }
}

fn parser() -> Parser<HtmlTreeSink> {
    let tree_builder = TreeBuilderOpts { scripting_enabled: false, ..Default::default() };
    let sink = HtmlTreeSink::new(scraper::Html::new_document());
    html5ever::parse_document(sink, ParseOpts { tree_builder, ..Default::default() })
}

/// By the first `<meta>` that the parser takes for a declaration.
pub fn declared_charset(head: &str) -> Option<&'static Encoding> {
    let parser = parser();
    parser.input_buffer.push_back(head.into());
    loop {
        match parser.tokenizer.feed(&parser.input_buffer) {
            TokenizerResult::EncodingIndicator(label) if let Some(charset) = charset::named(&label) => {
                return Some(charset);
            }
            TokenizerResult::Done => return None,
            _ => {}
        }
    }
}

fn is_shown(element: &Element) -> bool {
    static HIDING: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?i)(^|;)\s*display\s*:\s*none\b").unwrap());
    !UNSHOWN.contains(&element.name())
        && element.attr("hidden").is_none()
        && element.attr("style").is_none_or(|style| !HIDING.is_match(style))
}

/// An element that is asked for by itself gives its text even if it is not shown.
fn text(element: ElementRef) -> String {
    static BREAKING: LazyLock<HashSet<&str>> = LazyLock::new(|| BREAKS.split_whitespace().collect());
    let (mut text, mut hiding) = (String::new(), None);
    for edge in element.children().flat_map(|child| child.traverse()) {
        let (Edge::Open(node) | Edge::Close(node)) = edge;
        match (node.value(), hiding) {
            (_, Some(hidden)) => hiding = (node.id() != hidden).then_some(hidden),
            (Node::Element(inner), _) if !is_shown(inner) => hiding = Some(node.id()),
            (Node::Element(inner), _) if BREAKING.contains(inner.name()) => text.push(' '),
            (Node::Text(words), _) if matches!(edge, Edge::Open(_)) => text += words,
            _ => {}
        }
    }
    let mut words = text.split_whitespace();
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |joined, word| joined + " " + word)
}

impl Pick {
    fn known(text: &str) -> Self {
        Self::parse(text).expect("checked with the configuration")
    }

    fn element<'a>(&self, within: ElementRef<'a>) -> Option<ElementRef<'a>> {
        self.selector.as_ref().map_or(Some(within), |selector| within.select(selector).next())
    }

    fn value(&self, within: ElementRef) -> Option<String> {
        let element = self.element(within)?;
        match &self.attribute {
            Some(name) => element.attr(name).map(str::to_owned),
            None => Some(text(element)),
        }
    }
}

impl Html {
    /// Fed in pieces, because the parser's time grows with the square of the depth.
    pub fn parse(text: &str, max_depth: usize, max_size: usize) -> Result<Self, String> {
        let allowed = max_size.max(DEFAULT_MAX_SIZE).saturating_mul(4);
        let (most_parts, mut nodes, mut attributes) =
            (allowed.saturating_sub(text.len() * COPIES) / BYTES_A_PART, 0, 0);
        // The tree's texts are slices of it.
        let (mut parser, shared, mut fed) = (parser(), StrTendril::from(text), 0);
        while fed < text.len() {
            let end = text.floor_char_boundary(fed + 256);
            parser.process(shared.subtendril(fed as u32, (end - fed) as u32));
            fed = end;
            let html = parser.tokenizer.sink.sink.0.borrow();
            if html.tree.nodes().next_back().is_some_and(|newest| newest.ancestors().count() > max_depth + 1) {
                return Err(too_deep(max_depth));
            }
            let new = html.tree.values().rev().take(html.tree.values().len() - nodes);
            attributes += new.filter_map(Node::as_element).map(|element| element.attrs.len()).sum::<usize>();
            nodes = html.tree.values().len();
            if nodes + attributes > most_parts {
                return Err(format!(
                    "its tree would take over {} of memory (raise reply.max_size)",
                    bytesize::ByteSize(allowed as u64)
                ));
            }
        }
        let open = OpenElements::default();
        parser.tokenizer.sink.trace_handles(&open);
        let mut html = Self { document: parser.finish(), open: open.0.into_inner() };
        html.drop_templates();
        if html.is_whole(text) {
            html.open.clear();
        }
        Ok(html)
    }

    fn drop_templates(&mut self) {
        let tree = &mut self.document.tree;
        let is_inert = |template: ElementRef| template.attr("shadowrootmode").is_none();
        let contents = tree.nodes().filter(|node| node.value().is_fragment());
        let inert = contents.filter(|node| node.parent().and_then(ElementRef::wrap).is_some_and(is_inert));
        for id in inert.map(|node| node.id()).collect::<Vec<_>>() {
            tree.get_mut(id).expect("just found").detach();
        }
    }

    /// Whether the page came in full. Many that did leave an element open, but then have `</body>` or `</html>`.
    fn is_whole(&self, text: &str) -> bool {
        static LAST_TAG: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?i)</(body|html)\s*>").unwrap());
        static HALF_TAG: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"</?([a-zA-Z][^<>]*)?$").unwrap());
        let tail = &text[text.floor_char_boundary(text.len().saturating_sub(LONGEST_TRAILER))..];
        let mut open = self.open.iter().filter_map(|&id| self.document.tree.get(id)?.value().as_element());
        LAST_TAG.is_match(tail)
            || open.all(|element| END_IS_OPTIONAL.contains(&element.name())) && !HALF_TAG.is_match(tail)
    }

    fn select(&self, selector: &str) -> Vec<ElementRef<'_>> {
        let root = self.document.root_element();
        let Some(selector) = Pick::known(selector).selector else { return Vec::new() };
        Some(root).filter(|root| selector.matches(root)).into_iter().chain(root.select(&selector)).collect()
    }

    /// Whether the text broke off inside an envelope, or around a record that no closed envelope holds.
    pub fn is_cut(&self, envelopes: &[String], records: &[String]) -> bool {
        if self.open.is_empty() {
            return false;
        }
        let envelopes: HashSet<_> =
            envelopes.iter().flat_map(|place| self.select(place)).map(|found| found.id()).collect();
        let is_in_open_list = |record: ElementRef| {
            let outers = std::iter::once(record).chain(record.ancestors().filter_map(ElementRef::wrap));
            let mut outers =
                outers.take_while(|outer| !envelopes.contains(&outer.id()) && outer.value().name() != "body");
            outers.any(|outer| self.open.contains(&outer.id()))
        };
        !self.open.is_disjoint(&envelopes) || records.iter().flat_map(|place| self.select(place)).any(is_in_open_list)
    }

    /// Whether `value` would find something, without building its text, which could be all of the page.
    pub fn has(&self, pick: &str) -> bool {
        let pick = Pick::known(pick);
        let element = pick.element(self.document.root_element());
        element.is_some_and(|element| pick.attribute.is_none_or(|name| element.attr(&name).is_some()))
    }

    pub fn value(&self, pick: &str) -> Option<String> {
        Pick::known(pick).value(self.document.root_element())
    }

    /// A field that is not found is absent. An element with no field, such as a "no posts" row, is no record.
    pub fn records(&self, selector: &str, fields: &Fields) -> impl Iterator<Item = Value> {
        let picks: Vec<_> = fields.iter().map(|(name, pick)| (name, Pick::known(pick))).collect();
        let record = move |element| {
            let found = picks.iter().filter_map(|(name, pick)| Some((name.to_string(), pick.value(element)?.into())));
            Some(serde_json::Map::from_iter(found)).filter(|record| !record.is_empty()).map(Value::from)
        };
        self.select(selector).into_iter().filter_map(record)
    }
}
