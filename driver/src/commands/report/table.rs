//! A table that shows its first rows and folds the rest away. On a narrow screen each row is a card.

use maud::{Markup, html};
use serde_json::Value;

use super::cells::{Cell, Kind, grouped};

/// Gives a row's cells, each with its heading.
pub type Layout<'a> = &'a dyn Fn(&Value) -> Vec<(&'static str, Cell)>;

fn class(kind: Kind) -> &'static str {
    match kind {
        Kind::Title => "title",
        Kind::Short => "short",
        Kind::Number => "number",
        Kind::Text => "text",
        Kind::Below => "below",
    }
}

fn body(cells: Vec<(&str, Cell)>) -> Markup {
    let (below, beside): (Vec<_>, Vec<_>) = cells.into_iter().partition(|(_, cell)| cell.kind == Kind::Below);
    html! {
        tbody {
            tr { @for (heading, cell) in &beside {
                @if cell.kind == Kind::Title {
                    th.title scope="row" { (cell.content) }
                } @else {
                    td.(class(cell.kind)) data-label=[Some(heading).filter(|heading| !heading.is_empty())] { (cell.content) }
                }
            } }
            @for (_, cell) in below.iter().filter(|(_, cell)| !cell.content.0.is_empty()) {
                tr { td.below colspan=(beside.len()) { (cell.content) } }
            }
        }
    }
}

/// Gives nothing if there are no rows, and neither do the functions below.
pub fn all(rows: &[&Value], layout: Layout) -> Markup {
    let Some(first) = rows.first() else { return html! {} };
    let headings: Vec<_> = layout(first).into_iter().filter(|(_, cell)| cell.kind != Kind::Below).collect();
    html! {
        div.card { table {
            @if headings.iter().any(|(heading, _)| !heading.is_empty()) {
                thead { tr { @for (heading, cell) in &headings { th.(class(cell.kind)) scope="col" { (heading) } } } }
            }
            @for row in rows { (body(layout(row))) }
        } }
    }
}

/// The rows folded away, under a line with their count and then `what`.
pub fn folded(what: &str, rows: &[&Value], layout: Layout) -> Markup {
    html! { @if !rows.is_empty() { details { summary { (grouped(rows.len() as u64)) " " (what) } (all(rows, layout)) } } }
}

pub fn first(most: usize, rows: &[&Value], layout: Layout) -> Markup {
    let (shown, rest) = rows.split_at(rows.len().min(most));
    html! { (all(shown, layout)) (folded("more", rest, layout)) }
}

/// A note of how many rows the query's limit left out. Each row has the full count in `total`.
pub fn left_out(rows: &[Value], view: &str) -> Markup {
    let more = rows.first().and_then(|first| first["total"].as_u64()).unwrap_or(0).saturating_sub(rows.len() as u64);
    html! { @if more > 0 { p.note { "And " (grouped(more)) " more, in the view " (view) "." } } }
}

/// The first rows of a list under a heading of its own.
pub fn part(title: &str, rows: &[Value], view: &str, layout: Layout) -> Markup {
    html! { @if !rows.is_empty() { h3 { (title) } (first(5, &Vec::from_iter(rows), layout)) (left_out(rows, view)) } }
}
