//! A reply's bytes as text.

use config::reply::Format;
use http::header::CONTENT_TYPE;
use readers::charset::{self, Encoding, Expects};

use crate::Response;
use crate::headers::codings;

pub struct Decoded {
    pub text: String,
    /// Why the text cannot be trusted.
    pub damage: Option<String>,
    /// A charset that the source declared and that any bytes are valid in, for bytes that are also valid UTF-8.
    pub unlikely: Option<&'static str>,
}

pub fn in_header(response: &Response) -> Option<&'static Encoding> {
    let values = response.headers.get_all(CONTENT_TYPE).iter().filter_map(|value| value.to_str().ok());
    let types = values.filter_map(|value| value.parse::<data_url::mime::Mime>().ok());
    types.filter_map(|media_type| charset::named(media_type.get_parameter("charset")?)).next_back()
}

/// Whether the body contains `text`. For probes and checks, which have no `reply` settings to decode it by.
pub fn says(response: &Response, text: &str) -> bool {
    decode(&config::reply::Reply::default(), response).text.contains(text)
}

pub fn decode(config: &config::reply::Reply, response: &Response) -> Decoded {
    let expects = match config.format() {
        Format::Html => Expects::Html,
        Format::Xml | Format::Auto => Expects::Xml,
        _ => Expects::Other,
    };
    let named = charset::Named { given: config.charset(), labelled: in_header(response) };
    let (text, charset, is_damaged) = charset::choose(named, expects, &response.body).decode(&response.body);
    let damage = is_damaged.then(|| match &codings::named(&response.headers)[..] {
        [] => charset::complaint(charset),
        unknown => readers::codings::complaint(unknown),
    });
    let is_unlikely = named.given.is_none()
        && charset.is_single_byte()
        && str::from_utf8(&response.body).is_ok_and(|text| !text.is_ascii());
    Decoded { text: text.into(), damage, unlikely: is_unlikely.then(|| charset.name()) }
}
