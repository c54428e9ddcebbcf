//! Readers for text that comes in lines.

use std::io::{self, Read};

/// Gives every line end as LF, so that a file has the same values and line numbers from any system.
pub struct UnixLines<R> {
    inner: R,
    follows_return: bool,
}

impl<R> UnixLines<R> {
    pub fn new(inner: R) -> Self {
        Self { inner, follows_return: false }
    }
}

impl<R: Read> Read for UnixLines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (count, mut kept) = (self.inner.read(buffer)?, 0);
            if !self.follows_return && memchr::memchr(b'\r', &buffer[..count]).is_none() {
                return Ok(count);
            }
            for place in 0..count {
                let byte = buffer[place];
                buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                kept += usize::from(!(self.follows_return && byte == b'\n'));
                self.follows_return = byte == b'\r';
            }
            if kept > 0 || count == 0 {
                return Ok(kept);
            }
        }
    }
}

pub fn too_long(longest: usize) -> io::Error {
    let limit = bytesize::ByteSize(longest as u64);
    io::Error::new(io::ErrorKind::FileTooLarge, format!("a record is longer than reply.max_size ({limit})"))
}
