//! Text in URLs.

use anyhow::{Result, ensure};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use secrets::escape_url;
use url::Url;

/// Adds a value to the start of a URL as RFC 6570 does for `{+name}`, but keeps it within that URL's origin. A value
/// that is itself a URL takes the place of a path.
pub fn extend_url(start: &str, value: &str) -> Result<String> {
    const UNSAFE: &AsciiSet = &CONTROLS
        .add(b' ')
        .add(b'"')
        .add(b'#')
        .add(b'<')
        .add(b'>')
        .add(b'\\')
        .add(b'^')
        .add(b'`')
        .add(b'{')
        .add(b'|')
        .add(b'}');
    let escaped = utf8_percent_encode(value, UNSAFE).to_string();
    let Ok(before) = Url::parse(start) else {
        return Ok(if start.is_empty() { escaped } else { format!("{start}{}", escape_url(value)) });
    };
    if before.query().is_some() {
        return Ok(format!("{start}{escaped}"));
    }
    let path = percent_decode_str(value.split('?').next().unwrap_or_default()).decode_utf8_lossy();
    ensure!(!path.split('/').any(|part| part == "." || part == ".."), "\"{value}\" cannot be part of a URL's path");
    let url = match start.ends_with('/') {
        true if ["http://", "https://"].iter().any(|scheme| value.starts_with(scheme)) => escaped,
        true => format!("{start}{}", escaped.trim_start_matches('/')),
        false => format!("{start}{escaped}"),
    };
    let origin = before.origin();
    ensure!(
        Url::parse(&url).is_ok_and(|url| url.origin() == origin),
        "\"{value}\" would lead away from {}",
        origin.ascii_serialization()
    );
    Ok(url)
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
