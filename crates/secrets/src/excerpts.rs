//! A source's text, cut short for a message.

use crate::known::scrub;

/// The start of a text, on one line. Secrets go first, since half of one would not be recognised.
pub fn excerpt(text: &str, longest: usize) -> String {
    shorten(&scrub(&text[..text.floor_char_boundary(65_536)]), longest)
}

/// Like `excerpt`, for text that has no secrets left.
pub fn shorten(text: &str, longest: usize) -> String {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    match text.char_indices().nth(longest) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}
