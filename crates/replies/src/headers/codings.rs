//! A reply's content codings. Their names have any case, and one may be applied on top of another.

use std::borrow::Cow;
use std::io::{self, Read};

use http::header::{CONTENT_ENCODING, HeaderMap};
use readers::codings::{MOST_CODINGS, decoder, is_known};

/// The codings of a reply, outermost first.
pub fn named(headers: &HeaderMap) -> Vec<String> {
    let lists = headers.get_all(CONTENT_ENCODING).iter().filter_map(|value| value.to_str().ok());
    let names = lists.flat_map(|list| list.split(',')).map(|name| name.trim().to_ascii_lowercase());
    names.filter(|name| !["", "identity"].contains(&&**name)).rev().collect()
}

/// `None` if the decoded body is larger than `max_size`. The `Content-Encoding` header is removed, unless it names an
/// unknown coding.
pub fn decode<'a>(headers: &mut HeaderMap, body: &'a [u8], max_size: usize) -> io::Result<Option<Cow<'a, [u8]>>> {
    let (codings, mut body) = (if body.is_empty() { Vec::new() } else { named(headers) }, Cow::from(body));
    if codings.len() > MOST_CODINGS {
        return Err(io::Error::other(format!("it has more than {MOST_CODINGS}")));
    }
    for coding in codings {
        // Some servers put their charset here. A body that is really encoded fails as text.
        if !is_known(&coding) {
            return Ok(Some(body));
        }
        let decoder = decoder(&coding, Box::new(&body[..]))?;
        let (mut decoded, mut decoder) = (Vec::new(), decoder.take(max_size as u64));
        // Growing by doubling would pass the limit. Capacity that is never filled takes address space, but no memory.
        let _ = decoded.try_reserve_exact(max_size);
        decoder.read_to_end(&mut decoded)?;
        decoded.shrink_to_fit();
        if decoder.into_inner().read(&mut [0])? > 0 {
            return Ok(None);
        }
        body = decoded.into();
    }
    headers.remove(CONTENT_ENCODING);
    Ok(Some(body))
}
