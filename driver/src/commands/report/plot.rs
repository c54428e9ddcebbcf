//! A run's pages and probes over its time, as SVG.

use maud::{Markup, html};
use serde_json::Value;

const WIDTH: f64 = 360.0;
const LEFT: f64 = 52.0;
const TOP: f64 = 8.0;
const BOTTOM: f64 = 78.0;

#[derive(Clone, Copy)]
enum Mark {
    Line,
    Bars,
    /// A point's third element says whether it is bad.
    Dots,
}

pub fn seconds(seconds: f64) -> String {
    match seconds {
        0.0 => "0".into(),
        ..1.0 => format!("{:.0} ms", (seconds * 1e3).ceil()),
        ..120.0 => format!("{seconds:.1} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

fn element(point: &Value, index: usize) -> f64 {
    point[index].as_f64().unwrap_or(0.0)
}

/// Each point begins with its time. A page goes on with its batch size and pause, a probe with its latency.
pub fn run(pages: &[Value], probes: &[Value]) -> Markup {
    let times = || pages.iter().chain(probes).map(|point| element(point, 0));
    let span = (times().fold(f64::MAX, f64::min), times().fold(0.0, f64::max));
    html! {
        div.charts {
            (chart("Batch size", pages, 1, span, Mark::Line, |size| size.to_string()))
            (chart("Pause after each page", pages, 2, span, Mark::Bars, seconds))
            (chart("Probe latency", probes, 1, span, Mark::Dots, seconds))
        }
    }
}

fn chart(
    title: &str,
    points: &[Value],
    index: usize,
    (start, end): (f64, f64),
    mark: Mark,
    label: fn(f64) -> String,
) -> Markup {
    let highest = points.iter().map(|point| element(point, index)).fold(0.0, f64::max);
    let share = |part: f64, whole: f64| if whole > 0.0 { part / whole } else { 0.0 };
    let place = |point: &Value| {
        let x = LEFT + 4.0 + share(element(point, 0) - start, end - start) * (WIDTH - LEFT - 8.0);
        format!("{x:.1} {:.1}", BOTTOM - share(element(point, index), highest) * (BOTTOM - TOP))
    };
    let path = |is_bad: bool| -> String {
        let step = |(number, point): (usize, &Value)| match mark {
            Mark::Line if number > 0 => format!("L{}", place(point)),
            Mark::Line | Mark::Dots => format!("M{}h0", place(point)),
            Mark::Bars => format!("M{}V{BOTTOM}", place(point)),
        };
        points.iter().filter(|point| (point[2] == true) == is_bad).enumerate().map(step).collect()
    };
    html! {
        figure {
            figcaption { (title) @if points.is_empty() { ": nothing recorded" } }
            @if !points.is_empty() {
                svg viewBox={ "0 0 " (WIDTH) " 96" } role="img" aria-label={ (title) ", at most " (label(highest)) } {
                    path.axis d={ "M" (LEFT) " " (TOP) "H" (WIDTH) "M" (LEFT) " " (BOTTOM) "H" (WIDTH) } {}
                    @if highest > 0.0 { text x=(LEFT - 6.0) y=(TOP + 4.0) text-anchor="end" { (label(highest)) } }
                    text x=(LEFT - 6.0) y=(BOTTOM + 4.0) text-anchor="end" { "0" }
                    text x=(LEFT) y="94" { (seconds(start)) }
                    text x=(WIDTH) y="94" text-anchor="end" { (seconds(end)) }
                    path.data.dots[matches!(mark, Mark::Dots)] d=(path(false)) {}
                    path.data.dots.bad d=(path(true)) {}
                }
            }
        }
    }
}
