//! The progress bar, drawn only on a terminal's stderr.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::base::console::printable;

pub struct Progress(ProgressBar);

fn style(middle: &str) -> ProgressStyle {
    let template = format!("{{spinner}} {{prefix}} {middle} {{elapsed}} {{wide_msg}}");
    ProgressStyle::with_template(&template).expect("a fixed template").progress_chars("=> ")
}

impl Progress {
    pub fn new(job: &str, is_shown: bool) -> Self {
        let bar = if is_shown { ProgressBar::no_length() } else { ProgressBar::hidden() }
            .with_style(style(""))
            .with_prefix(printable(job))
            .with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(120));
        }
        Self(bar)
    }

    pub fn show(&self, partition: &str, (records, total): (u64, Option<u64>)) {
        if !self.0.is_hidden() {
            self.0.set_style(style(if total.is_some() {
                "[{bar:30}] {human_pos}/{human_len} records"
            } else {
                "{human_pos} records"
            }));
            self.0.set_length(total.unwrap_or(0));
            self.0.set_position(records);
            self.note(if partition == "default" { "" } else { partition });
        }
    }

    pub fn note(&self, text: &str) {
        if !self.0.is_hidden() {
            self.0.set_message(printable(text));
        }
    }
}
