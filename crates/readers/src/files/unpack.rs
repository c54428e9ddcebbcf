//! A file's contents, out of its gzip or zip. A name in a zip is only compared, and never opened as a path.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};

use encoding_rs::Encoding;
use zip::ZipArchive;

use crate::codings;

/// Up to here, any ratio is harmless.
const FREE_BYTES: u64 = 8 << 20;

/// How Office's files began before they were zips.
pub(crate) const COMPOUND_FILE: &[u8] = b"\xd0\xcf\x11\xe0";
const IS_WORKBOOK: &str = r#"it is a workbook or another document of an office suite; set reply.format = "xlsx""#;

#[derive(Clone)]
pub struct Limits {
    pub member: Option<String>,
    /// It holds for the names in a zip too.
    pub charset: Option<&'static Encoding>,
    /// A workbook is a zip that is read as a whole.
    pub is_workbook: bool,
    pub max_expansion: u64,
    pub max_size: usize,
    pub max_download: u64,
}

impl Limits {
    pub(crate) fn check_disk(&self, size: u64) -> io::Result<()> {
        if size <= self.max_download {
            return Ok(());
        }
        let problem = format!("it is larger than reply.max_download ({})", bytesize::ByteSize(self.max_download));
        Err(io::Error::new(io::ErrorKind::QuotaExceeded, problem))
    }

    /// For a reader that goes back and forth.
    pub(crate) fn keep(&self, contents: impl Read) -> io::Result<File> {
        let mut file = tempfile::tempfile()?;
        io::copy(&mut Counted(contents, 0, |size| self.check_disk(size)), &mut file)?;
        file.rewind().map(|()| file)
    }

    pub(crate) fn check(&self, packed: u64, unpacked: u64) -> io::Result<()> {
        if unpacked <= FREE_BYTES.max(packed.saturating_mul(self.max_expansion)) {
            return Ok(());
        }
        let problem = format!("it unpacks to over {} times its size (see reply.max_expansion)", self.max_expansion);
        Err(io::Error::new(io::ErrorKind::QuotaExceeded, problem))
    }
}

/// A file, with the codings that it was sent in.
pub struct Packed {
    pub file: File,
    pub codings: Vec<String>,
}

/// Tells how many bytes it has passed on in all, after each read.
struct Counted<R, F>(R, u64, F);

impl<R: Read, F: FnMut(u64) -> io::Result<()>> Read for Counted<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1 += count as u64;
        self.2(self.1).map(|()| count)
    }
}

/// Keeps a decoder's error from passing for a fault in the records.
struct Decoded<R>(R);

impl<R: Read> Read for Decoded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| io::Error::other(format!("its compression cannot be undone: {error}")))
    }
}

impl Packed {
    /// Hands the contents to `read`. The first bytes say how they are packed, since names and labels are often wrong.
    pub fn unpack<T>(&self, limits: &Limits, read: impl FnOnce(&mut dyn Read) -> io::Result<T>) -> io::Result<T> {
        (&self.file).rewind()?;
        unpack(&self.file, Some(&self.file), &self.codings, limits, read)
    }
}

/// Like `Packed::unpack`, for bytes that can be read only once.
pub fn unpack_stream<T>(
    bytes: impl Read,
    limits: &Limits,
    read: impl FnOnce(&mut dyn Read) -> io::Result<T>,
) -> io::Result<T> {
    unpack(bytes, None, &[], limits, read)
}

/// `file` has the same bytes, and saves a zip from being copied.
fn unpack<T>(
    bytes: impl Read,
    file: Option<&File>,
    codings: &[String],
    limits: &Limits,
    read: impl FnOnce(&mut dyn Read) -> io::Result<T>,
) -> io::Result<T> {
    let packed = Cell::new(0);
    let note = |count| {
        packed.set(count);
        Ok(())
    };
    let mut text: Box<dyn Read> = Box::new(Counted(bytes, 0, note));
    if codings.len() > codings::MOST_CODINGS {
        return Err(io::Error::other(format!("it has more than {} codings", codings::MOST_CODINGS)));
    }
    for coding in codings {
        text = Box::new(Decoded(codings::decoder(coding, text)?));
    }
    let mut text = BufReader::new(text);
    let start = text.fill_buf()?;
    if start.starts_with(COMPOUND_FILE) && !limits.is_workbook {
        return Err(io::Error::other(IS_WORKBOOK));
    }
    let is_gzip = start.starts_with(b"\x1f\x8b");
    let is_zip = (start.starts_with(b"PK\x03\x04") || start.starts_with(b"PK\x05\x06"))
        && (!limits.is_workbook || limits.member.is_some());
    let text: Box<dyn Read> =
        if is_gzip { Box::new(Decoded(codings::decoder("gzip", Box::new(text))?)) } else { Box::new(text) };
    let mut text = Counted(text, 0, |unpacked| limits.check(packed.get(), unpacked));
    let unknown: Vec<_> = codings.iter().filter(|coding| !codings::is_known(coding)).cloned().collect();
    if !is_zip && !unknown.is_empty() {
        return read(&mut text).map_err(|error| io::Error::other(format!("{error}; {}", codings::complaint(&unknown))));
    } else if !is_zip {
        return read(&mut text);
    } else if let Some(file) = file.filter(|_| codings.is_empty()) {
        return unzip(file, limits, read);
    }
    unzip(&limits.keep(text)?, limits, read)
}

fn unzip<T>(file: &File, limits: &Limits, read: impl FnOnce(&mut dyn Read) -> io::Result<T>) -> io::Result<T> {
    let unreadable = |error| io::Error::other(format!("the zip cannot be read: {error}"));
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(unreadable)?;
    let mut names = Vec::new();
    for place in 0..archive.len() {
        let member = archive.by_index_raw(place).map_err(unreadable)?;
        let name = match limits.charset.filter(|_| str::from_utf8(member.name_raw()).is_err()) {
            Some(charset) => charset.decode_without_bom_handling(member.name_raw()).0,
            None => str::from_utf8(member.name_raw()).map(Into::into).or_else(|_| member.name()).unwrap_or_default(),
        };
        names.push(name.replace('\\', "/"));
    }
    let place = choose_member(&names, limits).map_err(io::Error::other)?;
    let member = archive.by_index(place).map_err(unreadable)?;
    // What a zip says of its sizes may be false.
    let packed = member.compressed_size().min(file.metadata()?.len());
    limits.check(packed, member.size())?;
    read(&mut Counted(Decoded(member), 0, |unpacked| limits.check(packed, unpacked)))
}

fn choose_member(names: &[String], limits: &Limits) -> Result<usize, String> {
    let wanted = limits.member.as_deref();
    let last = |name: &'_ str| name.rsplit('/').next().unwrap_or_default().to_owned();
    // Leaves out folders, and the dot files that macOS adds.
    let files: Vec<_> =
        (0..names.len()).filter(|&at| !last(&names[at]).is_empty() && !last(&names[at]).starts_with('.')).collect();
    let pattern = glob::Pattern::new(wanted.unwrap_or("*")).expect("checked with the configuration");
    let options = glob::MatchOptions { case_sensitive: false, ..Default::default() };
    let fits = |&at: &usize| [&names[at], &last(&names[at])].iter().any(|name| pattern.matches_with(name, options));
    match files.iter().copied().filter(fits).collect::<Vec<_>>()[..] {
        _ if wanted.is_none() && names.iter().any(|name| ["[Content_Types].xml", "mimetype"].contains(&&**name)) => {
            Err(IS_WORKBOOK.into())
        }
        [only] => Ok(only),
        ref found => {
            let all =
                secrets::excerpt(&files.iter().take(50).map(|&at| &*names[at]).collect::<Vec<_>>().join(", "), 300);
            Err(format!("reply.member must choose one file of the zip, and finds {}; it has: {all}", found.len()))
        }
    }
}
