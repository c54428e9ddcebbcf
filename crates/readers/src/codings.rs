//! Undoes content codings (RFC 9110, section 8.4).

use std::io::{self, Read};

pub const ACCEPTED: &str = "gzip, deflate, br, zstd";
pub const MOST_CODINGS: usize = 4;

pub fn is_known(coding: &str) -> bool {
    coding == "x-gzip" || ACCEPTED.split(", ").any(|known| known == coding)
}

/// What may be the real cause where a body is no text.
pub fn complaint(unknown: &[String]) -> String {
    format!("its Content-Encoding ({}) is not one of: {ACCEPTED}", unknown.join(", "))
}

/// Leaves what is in an unknown coding as it is.
pub fn decoder<'a>(coding: &str, encoded: Box<dyn Read + 'a>) -> io::Result<Box<dyn Read + 'a>> {
    Ok(match coding {
        "gzip" | "x-gzip" => Box::new(flate2::read::MultiGzDecoder::new(encoded)),
        "deflate" => Box::new(flate2::read::ZlibDecoder::new(encoded)),
        "br" => Box::new(brotli_decompressor::Decompressor::new(encoded, 1 << 16)),
        "zstd" => Box::new(zstd::Decoder::new(encoded)?),
        _ => encoded,
    })
}
