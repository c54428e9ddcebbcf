//! Bytes to text, by the rule of each format.

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252, X_USER_DEFINED};
use quick_xml::encoding::{DetectedEncoding, detect_encoding};
use quick_xml::events::Event;
use reqwest::header::CONTENT_TYPE;

use super::html;
use crate::base::charsets;
use crate::config::reply::{self as config, Format};
use crate::source::http::{Response, codings};

/// As far as a declaration is looked for.
const HEAD: usize = 16 << 10;

pub struct Decoded {
    pub text: String,
    /// Why the text cannot be trusted.
    pub damage: Option<String>,
    /// A charset that the source declared and that any bytes are valid in, for bytes that are also valid UTF-8.
    pub unlikely: Option<&'static str>,
}

fn in_header(response: &Response) -> Option<&'static Encoding> {
    let values = response.headers.get_all(CONTENT_TYPE).iter().filter_map(|value| value.to_str().ok());
    let types = values.filter_map(|value| value.parse::<data_url::mime::Mime>().ok());
    types.filter_map(|media_type| charsets::named(media_type.get_parameter("charset")?)).next_back()
}

fn in_xml_declaration(head: &str) -> Option<&'static Encoding> {
    let Ok(Event::Decl(declaration)) = quick_xml::Reader::from_str(head.trim_start()).read_event() else { return None };
    charsets::named(&declaration.encoding()?.ok()?)
}

fn in_markup(format: Format, body: &[u8]) -> Option<&'static Encoding> {
    let head = String::from_utf8_lossy(&body[..body.len().min(HEAD)]);
    let declared = match (detect_encoding(body), format) {
        (Some(DetectedEncoding::Utf16LeLike), _) => return Some(encoding_rs::UTF_16LE),
        (Some(DetectedEncoding::Utf16BeLike), _) => return Some(encoding_rs::UTF_16BE),
        _ if body.is_ascii() => return None,
        (_, Format::Html) => html::declared_charset(&head).or_else(|| in_xml_declaration(&head)),
        (_, Format::Xml | Format::Auto) => in_xml_declaration(&head),
        // Markup in a job of another format is no page, but a rule or a probe may still search its text.
        _ => in_xml_declaration(&head).or_else(|| html::declared_charset(&head)),
    }?;
    // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    Some(if declared == X_USER_DEFINED { WINDOWS_1252 } else { declared.output_encoding() })
}

/// The charset that the reply's headers or markup declare. A byte-order mark overrules it in the decoding.
pub fn choose(config: &config::Reply, response: &Response) -> &'static Encoding {
    let (body, labelled) = (&response.body[..], in_header(response));
    if config.format() == Format::Html || body.trim_ascii_start().starts_with(b"<") || body.starts_with(b"\0<") {
        return labelled.or_else(|| in_markup(config.format(), body)).unwrap_or(UTF_8);
    }
    // JSON is UTF-8 under any label (RFC 8259). The label counts only for a body that is not.
    labelled.filter(|labelled| !labelled.is_ascii_compatible() || str::from_utf8(body).is_err()).unwrap_or(UTF_8)
}

/// Whether the body contains `text`. For probes and checks, which have no `reply` settings to decode it by.
pub fn says(response: &Response, text: &str) -> bool {
    decode(&config::Reply::default(), response).text.contains(text)
}

pub fn decode(config: &config::Reply, response: &Response) -> Decoded {
    let given = config.charset.as_deref().and_then(charsets::named);
    let (text, charset, is_damaged) = given.unwrap_or_else(|| choose(config, response)).decode(&response.body);
    let damage = is_damaged.then(|| match &codings::named(&response.headers)[..] {
        [] => format!("it is not valid {} (see reply.charset)", charset.name()),
        unknown => codings::complaint(unknown),
    });
    let is_unlikely = given.is_none()
        && charset.is_single_byte()
        && str::from_utf8(&response.body).is_ok_and(|text| !text.is_ascii());
    Decoded { text: text.into(), damage, unlikely: is_unlikely.then(|| charset.name()) }
}
