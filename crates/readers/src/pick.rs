//! A place in HTML.

use scraper::Selector;

/// `selector`, `selector@attribute`, or `@attribute` of the record's own element.
pub struct Pick {
    pub selector: Option<Selector>,
    pub attribute: Option<String>,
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
}
