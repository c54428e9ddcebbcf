//! Which character set a text is in, by the rule of each format.

use std::io::{self, Read};

pub use encoding_rs::{Encoding, UTF_8};
use encoding_rs::{WINDOWS_1252, X_USER_DEFINED};
use quick_xml::encoding::{DetectedEncoding, detect_encoding};
use quick_xml::events::Event;

use crate::html;

/// As far as a declaration is looked for.
const HEAD: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Expects {
    Html,
    Xml,
    Other,
}

/// The Encoding Standard's labels, and those that Java and Python servers send for the same sets.
pub fn named(label: &str) -> Option<&'static Encoding> {
    match &*label.trim().to_ascii_lowercase() {
        "ms949" | "cp949" | "x-windows-949" | "uhc" | "euckr" | "euc_kr" => Some(encoding_rs::EUC_KR),
        "cp932" => Some(encoding_rs::SHIFT_JIS),
        "ms936" | "cp936" => Some(encoding_rs::GBK),
        "ms950" | "cp950" => Some(encoding_rs::BIG5),
        label => Encoding::for_label(label.as_bytes()),
    }
}

fn in_xml_declaration(head: &str) -> Option<&'static Encoding> {
    let Ok(Event::Decl(declaration)) = quick_xml::Reader::from_str(head.trim_start()).read_event() else { return None };
    named(&declaration.encoding()?.ok()?)
}

fn in_markup(expects: Expects, body: &[u8]) -> Option<&'static Encoding> {
    let head = String::from_utf8_lossy(&body[..body.len().min(HEAD)]);
    let declared = match (detect_encoding(body), expects) {
        (Some(DetectedEncoding::Utf16LeLike), _) => return Some(encoding_rs::UTF_16LE),
        (Some(DetectedEncoding::Utf16BeLike), _) => return Some(encoding_rs::UTF_16BE),
        _ if body.is_ascii() => return None,
        (_, Expects::Html) => html::declared_charset(&head).or_else(|| in_xml_declaration(&head)),
        (_, Expects::Xml) => in_xml_declaration(&head),
        // Markup in a job of another format is no page, but a rule or a probe may still search its text.
        _ => in_xml_declaration(&head).or_else(|| html::declared_charset(&head)),
    }?;
    // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    Some(if declared == X_USER_DEFINED { WINDOWS_1252 } else { declared.output_encoding() })
}

/// What the job and the source say that a text is in.
#[derive(Clone, Copy)]
pub struct Named {
    pub given: Option<&'static Encoding>,
    pub labelled: Option<&'static Encoding>,
}

/// The charset that is named, or that the markup declares. A byte-order mark overrules it in the decoding.
pub fn choose(named: Named, expects: Expects, body: &[u8]) -> &'static Encoding {
    if expects == Expects::Html || body.trim_ascii_start().starts_with(b"<") || body.starts_with(b"\0<") {
        return named.given.or(named.labelled).or_else(|| in_markup(expects, body)).unwrap_or(UTF_8);
    }
    of_data(named, || str::from_utf8(body).is_ok())
}

/// JSON is UTF-8 under any label (RFC 8259), and servers label CSV no better. The label counts for a text that is not.
/// So does a given charset of single bytes: any text is valid in it, so nothing would show that one file was UTF-8.
pub(crate) fn of_data(Named { given, labelled }: Named, is_utf8: impl FnOnce() -> bool) -> &'static Encoding {
    let holds = |&named: &&'static Encoding| named == UTF_8 || !named.is_ascii_compatible() || !is_utf8();
    given.filter(|given| !given.is_single_byte()).or_else(|| given.or(labelled).filter(holds)).unwrap_or(UTF_8)
}

pub(crate) fn is_utf8(text: &mut dyn Read) -> io::Result<bool> {
    let (mut bytes, mut unfinished) = (vec![0; 1 << 16], 0);
    loop {
        let end = match text.read(&mut bytes[unfinished..])? {
            0 => return Ok(unfinished == 0),
            count => unfinished + count,
        };
        let valid = match simdutf8::compat::from_utf8(&bytes[..end]) {
            Ok(_) => end,
            Err(error) if error.error_len().is_none() => error.valid_up_to(),
            Err(_) => return Ok(false),
        };
        bytes.copy_within(valid..end, 0);
        unfinished = end - valid;
    }
}

/// For bytes that are not of a charset.
pub fn complaint(charset: &'static Encoding) -> String {
    let example = if charset == UTF_8 { r#", as in reply.charset = "windows-1252""# } else { " in reply.charset" };
    format!("it is not valid {}; name its character set{example}", charset.name())
}
