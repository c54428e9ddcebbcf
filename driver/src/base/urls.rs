//! Text in URLs.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub fn escape_url(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// The HTTP client would pass over a proxy of any other scheme, and go direct.
pub fn check_proxy(url: &str) -> Result<(), String> {
    const SCHEMES: [&str; 6] = ["http", "https", "socks5", "socks5h", "socks4", "socks4a"];
    match url.trim().split_once("://") {
        Some((scheme, _)) if !SCHEMES.contains(&&*scheme.to_lowercase()) => {
            Err(format!("a proxy cannot be {scheme}://; choose from {}", SCHEMES.join(", ")))
        }
        _ => Ok(()),
    }
}
