//! A download, kept in a file with no name. Its digest is known before any of it is loaded, and a source that is
//! slow or cuts a reply short leaves no half of a pass.

use std::io::{self, BufWriter, Read, Seek, Write};

use sha2::{Digest, Sha256};

use super::unpack::{Limits, Packed};
use crate::lines::too_long;

/// How much of a download's start the reply's rules are tested on.
const START_BYTES: u64 = 64 << 10;
/// At this size, what has come so far is unpacked as a trial, so that an endless compression bomb is refused.
const TRIAL_BYTES: u64 = 256 << 10;

pub struct Download {
    pub packed: Packed,
    pub digest: String,
    pub size: u64,
}

pub struct Spool {
    packed: Packed,
    writer: BufWriter<std::fs::File>,
    limits: Limits,
    hasher: Sha256,
    size: u64,
    line_length: usize,
}

fn hex(hasher: Sha256) -> String {
    hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn digest_of(mut file: &std::fs::File) -> io::Result<String> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 1 << 18]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex(hasher)),
            count => hasher.update(&buffer[..count]),
        }
    }
}

/// The start of the contents, cut after an ASCII byte so as not to split a character. Errors are ignored here, since
/// reading the whole file meets them again.
fn start_of(packed: &Packed, limits: &Limits) -> Vec<u8> {
    let mut start = Vec::new();
    let _ = packed.unpack(limits, |text| text.take(START_BYTES).read_to_end(&mut start));
    if start.len() as u64 == START_BYTES {
        start.truncate(start.iter().rposition(u8::is_ascii).map_or(0, |last| last + 1));
    }
    start
}

fn not_stored(error: io::Error) -> io::Error {
    io::Error::other(format!("it cannot be kept in {} (see TMPDIR): {error}", std::env::temp_dir().display()))
}

impl Spool {
    pub fn new(codings: Vec<String>, announced_size: Option<u64>, limits: Limits) -> io::Result<Self> {
        limits.check_disk(announced_size.unwrap_or(0))?;
        let file = tempfile::tempfile().map_err(not_stored)?;
        let writer = BufWriter::with_capacity(1 << 18, file.try_clone()?);
        Ok(Self { packed: Packed { file, codings }, writer, limits, hasher: Sha256::new(), size: 0, line_length: 0 })
    }

    pub fn write(&mut self, chunk: &[u8]) -> io::Result<()> {
        self.line_length =
            memchr::memrchr2(b'\n', b'\r', chunk).map_or(self.line_length + chunk.len(), |end| chunk.len() - end);
        if self.line_length > self.limits.max_size {
            return Err(too_long(self.limits.max_size));
        }
        self.limits.check_disk(self.size + chunk.len() as u64)?;
        self.hasher.update(chunk);
        self.writer.write_all(chunk).map_err(not_stored)?;
        let before = self.size;
        self.size += chunk.len() as u64;
        if before < TRIAL_BYTES && self.size >= TRIAL_BYTES {
            self.writer.flush().map_err(not_stored)?;
            match self.packed.unpack(&self.limits, |text| io::copy(text, &mut io::sink())) {
                Err(error) if error.kind() == io::ErrorKind::QuotaExceeded => return Err(error),
                _ => self.writer.seek(io::SeekFrom::End(0))?,
            };
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<(Download, Vec<u8>)> {
        self.writer.flush().map_err(not_stored)?;
        let start = start_of(&self.packed, &self.limits);
        Ok((Download { packed: self.packed, digest: hex(self.hasher), size: self.size }, start))
    }
}
